"""A transaction that is refused, tried dry or lost by the disk leaves nothing behind."""

import asyncio

import pytest

from apiserver_stub.storage import events
from apiserver_stub.storage.store import Origin
from muster_core.model.errors import ApiError
from muster_core.model.resources import EVENTS, NODES, PODS
from muster_core.rpc import methods, operations
from muster_core.rpc.generated.apiserver_pb2 import Victim
from muster_core.rpc.plans import Plan, to_request
from muster_core.rpc.transport import APISERVER
from tests.apiserver_stub.test_registry import StubbornDisk, code_of, running
from tests.support import node, pod, simulated

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}
REFUSED = operations.delete(PODS, "default/missing")


def event(name, message):
    about = {"kind": "Pod", "name": "p", "namespace": "default"}
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": metadata,
        "involvedObject": about,
        "message": message,
    }


def plan_for(server, nodes, **fields):
    keys = [f"default/{name}" for name in nodes]
    uids = [server.index.state.pods[key].uid for key in keys]
    return Plan(f"{PODS}/{keys[0]}", server.store.version, keys, uids, list(nodes.values()), **fields)


async def commit(client, *plans):
    """The codes of the refusals, by the plan's place."""
    response = await client.transport.call(APISERVER, methods.COMMIT, to_request("s/1", plans), None)
    return {refusal.index: refusal.code for refusal in response.refusals}


async def messages(client):
    return [item["message"] for item in await client.list(EVENTS)]


@simulated
async def test_a_refused_atomic_write_leaves_no_events():
    async with running() as (_, client):
        await client.create(pod("p"), event("e", "first"))
        response = await client.write_atomically(
            [
                operations.set_status(PODS, "default/p", UNSCHEDULABLE),
                operations.patch(EVENTS, "default/e", {"message": "second"}),
                operations.create(event("f", "third")),
                REFUSED,
            ]
        )
        assert [refusal.index for refusal in response.refusals] == [3]
        assert await messages(client) == ["first"]
        await client.create(event("f", "again"))
        await client.patch(EVENTS, "e", {"reason": "Still"})
        assert await messages(client) == ["first", "again"]


@simulated
async def test_a_plan_that_fails_halfway_leaves_no_events_and_spares_those_of_other_plans():
    def refuse_b(writer, verb, resource, key):
        if (verb, key) == ("bind", "default/b"):
            raise ApiError(500, "InternalError", "injected")

    async with running() as (server, client):
        await client.create(node("n", 4), *map(pod, "abcd"))
        server.intercept = refuse_b
        plans = [plan_for(server, nodes) for nodes in ({"c": "n"}, {"a": "n", "b": "n"}, {"d": "n"})]
        assert await commit(client, *plans) == {1: 500}
        assert await messages(client) == [f"Successfully assigned default/{name} to n" for name in "cd"]


@simulated
async def test_events_wait_for_the_disk_and_are_lost_with_its_write():
    disk = StubbornDisk()
    async with running(disk) as (server, client):
        await client.create(node("n", 2), pod("low", nodeName="n"), pod("high", priority=9), pod("p"))
        victims = [Victim(pod="default/low", uid=server.index.state.pods["default/low"].uid, node="n")]
        plans = [
            plan_for(server, {"p": "n"}),
            plan_for(server, {"high": "n"}, action=Plan.NOMINATE, victims=victims),
        ]
        disk.outcomes = asyncio.Queue()
        lost = [asyncio.create_task(commit(client, *plans))]
        await asyncio.sleep(1)
        lost.append(asyncio.create_task(client.create(event("e", "behind the lost write"))))
        await asyncio.sleep(1)
        assert server.events.changes_after(0, 10) == []
        disk.outcomes.put_nowait(OSError("no space left"))
        assert [await code_of(write) for write in lost] == [500, 500]
        assert await messages(client) == []
        assert server.index.placed_after(plans[0].snapshot_version, "") == []

        disk.outcomes.put_nowait(None)
        assert await commit(client, *plans) == {}
        assert [item["reason"] for item in server.events.manifests()] == ["Scheduled", "Preempted"]
        assert [change.version for change in server.events.changes_after(0, 10)] == [1, 2]


@simulated
async def test_events_that_are_taken_back_push_no_others_out(monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 2)
    async with running() as (_, client):
        await client.create(*(event(name, name) for name in "abc"))
        await client.write_atomically([*(operations.create(event(name, name)) for name in "xyz"), REFUSED])
        assert await messages(client) == ["b", "c"]


@simulated
async def test_a_dry_run_leaves_no_events():
    async with running() as (server, client):
        await client.create(pod("p"))
        server.store.begin(Origin("test", 0.0))
        server.registry.create(EVENTS, event("e", "dry"))
        server._perform("test", operations.set_status(PODS, "default/p", UNSCHEDULABLE))
        server.store.rollback()
        assert await messages(client) == []


@simulated
async def test_an_undone_deletion_does_not_hide_that_the_pod_changed():
    async with running() as (server, client):
        await client.create(node("n"), pod("p"))
        plan = plan_for(server, {"p": "n"})
        await client.patch(PODS, "p", {"metadata": {"labels": {"a": "b"}}})
        await client.write_atomically([operations.delete(PODS, "default/p"), REFUSED])
        assert await commit(client, plan) == {0: 409}


@pytest.mark.parametrize(("resource", "key"), [(NODES, "n"), (PODS, "default/p")])
@simulated
async def test_an_undone_change_spoils_no_plan(resource, key):
    async with running() as (server, client):
        await client.create(node("n"), pod("p"))
        plan = plan_for(server, {"p": "n"})
        await client.write(
            [operations.set_status(resource, key, {"conditions": [{"type": "A", "status": "True"}]})]
        )
        relabel = operations.patch(resource, key, {"metadata": {"labels": {"a": "b"}}})
        await client.write_atomically([relabel, REFUSED])
        assert await commit(client, plan) == {}
