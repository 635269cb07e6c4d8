"""The verbs, the log and the disk, through the gRPC handlers."""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from random import Random

import pytest
from msgspec.structs import asdict, replace

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import MemoryDisk, SqliteDisk
from muster.client.client import Client
from muster.inputs.cluster_config import parse_config
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import NAMESPACES, NODES, POD_GROUPS, PODS, PRIORITY_CLASSES
from muster_core.rpc import methods, operations
from muster_core.rpc.generated.apiserver_pb2 import Operation, Selection, WatchRequest
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.transport import APISERVER, Context
from tests.apiserver_stub.samples import budget, everything, namespace, priority_class
from tests.support import node, pod, pod_group, simulated


@asynccontextmanager
async def running(disk=None, **settings):
    """Only the API server, so that nothing reacts to a write."""
    transport = MemoryTransport()
    server = ApiServer(
        Context(APISERVER, parse_config(settings, "test"), transport, Random(0)), disk or MemoryDisk()
    )
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(server.run())
        transport.serve(APISERVER, server.handlers())
        await asyncio.sleep(0)
        yield server, Client(transport, attempts=1)
        task.cancel()
    assert not transport.bugs


def contents(server):
    """Everything that is stored, in a form that can be compared."""
    return {
        (resource, key): (replace(stored, pod=None), stored.pod and asdict(stored.pod))
        for resource, objects in server.store.objects.items()
        for key, stored in objects.items()
    }


async def watch(client, version, *resources):
    request = WatchRequest(selection=Selection(resources=resources), after_version=version)
    page = await client.transport.call(APISERVER, methods.WATCH, request, None)
    return list(zip(page.keys, page.deleted, strict=True)), page.version


async def code_of(write):
    with pytest.raises(ApiError) as refused:
        await write
    return refused.value.code


@simulated
async def test_identity_and_versions():
    async with running() as (server, client):
        await client.create(*[pod_group("g", 1) | {"metadata": {"generateName": "g-", "uid": "mine"}}] * 2)
        first, second = (item["metadata"] for item in await client.list(POD_GROUPS))
        assert len({first["uid"], second["uid"], "mine"}) == 3
        version = server.store.version
        await client.patch(POD_GROUPS, first["name"], {"metadata": {"creationTimestamp": None}})
        assert server.store.version == version
        await client.patch(POD_GROUPS, first["name"], {"metadata": {"labels": {"a": "b"}}})
        await client.patch(
            POD_GROUPS, first["name"], {"spec": {"schedulingPolicy": {"gang": {"minCount": 2}}}}
        )
        changed = (await client.get(POD_GROUPS, first["name"]))["metadata"]
        assert (changed["generation"], changed["resourceVersion"]) == (2, str(version + 2))
        assert await code_of(client.patch(POD_GROUPS, first["name"], {"metadata": first})) == 409


@simulated
async def test_a_bound_pod_goes_when_its_grace_and_its_finalizers_are_done_with():
    async with running() as (_, client):
        held = pod("p", nodeName="n", terminationGracePeriodSeconds=20)
        held["metadata"]["finalizers"] = ["example.com/a"]
        await client.create(node("n"), held, pod("unbound"))
        await client.delete(PODS, "unbound")
        for asked, expected in ((None, 20), (60, 20), (5, 5)):
            await client.delete(PODS, "p", grace_period_s=asked)
            assert (await client.get(PODS, "p"))["metadata"]["deletionGracePeriodSeconds"] == expected
        await client.patch(PODS, "p", {"metadata": {"finalizers": None, "deletionTimestamp": None}})
        assert ["deletionTimestamp" in item["metadata"] for item in await client.list(PODS)] == [True]
        await client.delete(PODS, "p", grace_period_s=0)
        assert await client.list(PODS) == []


@simulated
async def test_a_namespace_goes_with_its_last_object_even_after_a_restart():
    disk, inside = MemoryDisk(), {"metadata": {"name": "x", "namespace": "team"}}
    async with running(disk) as (_, client):
        await client.create(namespace("team"), pod_group("x", 1) | inside, pod("x") | inside, pod("outside"))
        await client.delete(NAMESPACES, "team")
        assert [item["metadata"]["name"] for item in await client.list(PODS)] == ["outside"]
    async with running(disk) as (_, client):
        await client.patch(NAMESPACES, "team", {"metadata": {"labels": {"a": "b"}}})
        assert (await client.get(NAMESPACES, "team"))["status"]["phase"] == "Terminating"
        assert await code_of(client.create(pod("x") | inside)) == 403
        await client.patch(POD_GROUPS, "team/x", {"metadata": {"finalizers": None}})
        assert await code_of(client.get(NAMESPACES, "team")) == 404


@simulated
async def test_status_writes_are_checked():
    async with running() as (_, client):
        await client.create(pod("p"), node("n"), priority_class("c", 1))

        def write(resource, key, **status):
            return client.write([operations.set_status(resource, key, status, if_unbound=True)])

        assert await code_of(write(PODS, "default/p", startTime="yesterday")) == 400
        assert await code_of(write(NODES, "n", allocatable={"cpu": "many"})) == 400
        assert await code_of(write(PRIORITY_CLASSES, "c", phase="Odd")) == 400
        await write(PODS, "default/p", phase="Failed")
        assert await code_of(write(PODS, "default/p", phase="Running")) == 409
        assert await code_of(write(PODS, "default/p", phase=None)) == 409


@simulated
async def test_evictions_stop_at_the_budget():
    async with running() as (_, client):
        pods = [pod(f"p{index}", nodeName="n", labels={"a": "b"}) for index in range(3)]
        await client.create(node("n"), budget("b", {"a": "b"}, maxUnavailable=2), *pods)
        evictions = [
            Operation(verb=Operation.EVICT, resource=PODS, key=f"default/p{index}") for index in range(3)
        ]
        assert {index: error.code for index, error in (await client.try_write(evictions)).items()} == {2: 429}


@simulated
async def test_an_atomic_write_leaves_nothing_when_one_part_is_refused():
    async with running() as (server, client):
        version = server.store.version
        response = await client.write_atomically([operations.create(pod(name)) for name in "aba"])
        assert [refusal.index for refusal in response.refusals] == [2]
        assert (server.store.version, server.index.state.pods) == (version, {})


@simulated
async def test_a_watch_is_one_order_over_kinds_resumes_and_expires():
    async with running(apiServer={"watchWindow": 16}) as (server, client):
        start = server.store.version
        await client.create(pod("p"), node("n"), pod_group("g", 1))
        seen, version = await watch(client, start, POD_GROUPS, PODS)
        assert seen == [("default/p", False), ("default/g", False)]
        await client.delete(PODS, "p")
        assert (await watch(client, version, PODS))[0] == [("default/p", True)]
        for index in range(40):
            await client.create(pod(f"p{index}"))
        assert await code_of(watch(client, version, PODS)) == 410


class StubbornDisk(MemoryDisk):
    def __init__(self):
        super().__init__()
        self.outcomes = None

    async def write(self, batch):
        if self.outcomes is not None and (error := await self.outcomes.get()):
            raise error
        await super().write(batch)


@simulated
async def test_nobody_hears_of_a_write_before_the_disk_has_it():
    disk = StubbornDisk()
    async with running(disk) as (server, client):
        await server.store.durable()
        disk.outcomes = asyncio.Queue()
        watching = asyncio.create_task(watch(client, server.store.version, PODS))
        lost = asyncio.create_task(client.create(pod("lost")))
        await asyncio.sleep(1)
        assert not (lost.done() or watching.done())
        disk.outcomes.put_nowait(OSError("no space left"))
        assert await code_of(lost) == 500
        disk.outcomes.put_nowait(None)
        await client.create(pod("kept"))
        assert (await watching)[0] == [("default/kept", False)]


async def test_sqlite_gives_back_every_object_and_the_version(tmp_path):
    with closing(SqliteDisk(tmp_path / "db")) as disk:
        async with running(disk) as (server, client):
            await client.create(*everything(), pod("gone"))
            await client.patch(NODES, "n", {"metadata": {"labels": {"a": "b"}}})
            await client.delete(PODS, "gone")
            before, version = contents(server), server.store.version
    with closing(SqliteDisk(tmp_path / "db")) as disk:
        async with running(disk) as (server, client):
            assert (contents(server), server.store.version) == (before, version)
            assert await code_of(watch(client, version - 1, PODS)) == 410
            await client.create(pod("next"))
            assert await watch(client, version, PODS) == ([("default/next", False)], version + 1)


def test_a_foreign_or_newer_database_is_bad_input(tmp_path):
    (tmp_path / "text").write_text("not a database, though long enough to be taken for one")
    with closing(sqlite3.connect(tmp_path / "newer")) as db:
        db.execute("PRAGMA user_version = 999")
    for name in ("text", "newer"):
        with pytest.raises(BadInput, match=name):
            SqliteDisk(tmp_path / name)


@simulated
async def test_deep_nesting_is_refused_over_grpc_too():
    async with running() as (_, client):
        assert await code_of(client.create(pod("p", future=json.loads("[" * 200 + "]" * 200)))) == 400
