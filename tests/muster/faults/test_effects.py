"""Each fault does what it says, and stops doing it when healed."""

import asyncio
from contextlib import suppress
from random import Random

import pytest

from muster.client.client import Client
from muster.faults.injector import Injector
from muster.faults.network import FaultyTransport
from muster.faults.server import RequestFaults
from muster.faults.table import FileFaultTable, Firing
from muster.faults.validation import check_fault
from muster_core.config import Duration
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import NODES, PODS
from muster_core.rpc import faults, methods, operations
from muster_core.rpc.faults import ActiveFault
from muster_core.rpc.generated.apiserver_pb2 import WriteRequest
from muster_core.rpc.transport import Unavailable
from tests.support import bound, node, phases, pod, pods, simulated, simulation


def cluster():
    return simulation(schedulers=0, nodeAgents=1)


def clock():
    return asyncio.get_running_loop().time()


LINK_CASES = {  # name: (fault, the caller gets an answer, pods made, seconds that the call takes)
    "delay": (faults.Delay(source="client", delay=3), True, 1, 3),
    "delay past the timeout": (faults.Delay(source="client", delay=15), False, 1, 10),
    "loss": (faults.Loss(source="client"), False, 0, 10),
    "lost reply": (faults.LoseReplies(source="client"), False, 1, 10),
    "duplicate": (faults.Duplicate(source="client"), True, 2, 0),
    "partition": (faults.Partition(source="apiserver", target="client"), False, 0, 10),
    "requests blocked": (faults.Partition(source="client", one_way=True), False, 0, 10),
    "replies blocked": (faults.Partition(source="apiserver", target="client", one_way=True), False, 1, 10),
    "another link": (faults.Loss(source="controllers"), True, 1, 0),
    "slow disk": (faults.SlowDisk(delay=2), True, 1, 2),
}


@pytest.mark.parametrize("name", LINK_CASES)
@simulated
async def test_call_under_a_fault(name):
    fault, answered, made, takes_s = LINK_CASES[name]
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        link = FaultyTransport("client", sim.transport, Random(0))
        await Injector(sim, sim.fault_table, link.set_faults).inject(fault)
        request = WriteRequest(operations=[operations.create(pod("") | {"metadata": {"generateName": "p-"}})])
        start_s = clock()
        (outcome,) = await asyncio.gather(
            link.call("apiserver", methods.WRITE, request, 10), return_exceptions=True
        )
        assert (not isinstance(outcome, Unavailable), clock() - start_s) == (answered, pytest.approx(takes_s))
        await asyncio.sleep(10)
        assert len(await pods(sim)) == made


@pytest.mark.parametrize(
    "fault",
    [
        faults.Pause(target="nodeagent"),
        faults.Kill(target="nodeagent", duration=1000),
        faults.Loss(source="nodeagent"),
        faults.Partition(source="nodeagent"),
        faults.CutWatch(target="nodeagent"),
        faults.LagWatch(target="nodeagent", delay=1000),
        faults.ApiErrors(verbs=("status",), resource="pods"),
    ],
    ids=lambda fault: fault.kind,
)
@pytest.mark.parametrize("restart", [None, "apiserver"])
@simulated
async def test_fault_holds_up_a_component_until_it_is_healed(fault, restart):
    async with cluster() as sim:
        await sim.client.create(node("n"))
        await asyncio.sleep(1)
        await sim.faults.inject(fault)
        if restart:
            sim.kill(restart)
        await sim.client.create(pod("a", nodeName="n"))
        await asyncio.sleep(20)
        assert await phases(sim) == {"a": "Pending"}
        await sim.faults.heal()
        await asyncio.sleep(2)
        assert await phases(sim) == {"a": "Running"}
        assert [(mark.kind, mark.until - mark.time >= 20) for mark in sim.faults.marks] == [
            (fault.kind, True)
        ]


@simulated
async def test_killed_api_server_loses_what_it_had_not_written():
    async with cluster() as sim:
        await sim.client.create(pod("kept"))
        await sim.faults.inject(faults.SlowDisk(delay=Duration(5)))
        write = asyncio.create_task(Client(sim.transport, attempts=1).create(pod("lost")))
        await asyncio.sleep(1)
        await sim.faults.run(faults.Restart(target="apiserver"))
        with pytest.raises(Unavailable):
            await write
        await asyncio.sleep(10)
        assert list(await pods(sim)) == ["kept"]


@simulated
async def test_full_disk_refuses_writes_and_keeps_none():
    async with cluster() as sim:
        await sim.faults.inject(faults.FullDisk())
        with pytest.raises(ApiError, match="No space left"):
            await Client(sim.transport, attempts=1).create(pod("a"))
        await sim.faults.heal()
        await sim.client.create(pod("b"))
        assert list(await pods(sim)) == ["b"]


@simulated
async def test_used_up_error_does_not_come_back_with_a_restart():
    async with cluster() as sim:
        await sim.faults.inject(faults.ApiErrors(verbs=("create",), code=403, times=2))
        refusals = await sim.client.try_write(operations.create(pod(name)) for name in "abc")
        assert {index: error.reason for index, error in refusals.items()} == {0: "Forbidden", 1: "Forbidden"}
        await sim.restart("apiserver")
        await sim.client.create(pod("d"))


@simulated
async def test_throttle_lets_its_rate_through():
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        await sim.faults.inject(faults.Throttle(per_second=10))
        start_s = clock()
        await sim.client.create(*(pod(f"p{index}") for index in range(60)))
        assert 5 <= clock() - start_s < 6


REST_CASES = {  # name: (fault, whether each of the calls below passes)
    "throttle": (faults.Throttle(per_second=1), [True, True, True, False]),
    "errors by caller": (faults.ApiErrors(source="kubectl"), [False, False, True, False]),
    "errors for a scheduler": (faults.ApiErrors(source="kube-scheduler"), [True, True, False, True]),
}


@pytest.mark.parametrize("name", REST_CASES)
@simulated
async def test_rest_calls_under_a_fault(name):
    def passes(writer, verb):
        with suppress(ApiError):
            requests.intercept(writer, verb, PODS, "default/p")
            return True
        return False

    fault, expected = REST_CASES[name]
    check_fault(fault, ["apiserver"], [])
    requests = RequestFaults(Random(0), lambda active: None)
    requests.set_faults([ActiveFault(id=1, since_s=0, fault=fault)])
    calls = [("kubectl", "get"), ("kubectl", "get"), ("kube-scheduler", "bind"), ("kubectl", "create")]
    assert [passes(*call) for call in calls] == expected


@simulated
async def test_expired_watch_makes_the_watcher_list_again():
    async with cluster() as sim:
        await sim.faults.inject(faults.ExpireWatches(target="nodeagent"))
        await sim.faults.inject(faults.ApiErrors(verbs=("list",), times=1))
        await sim.client.create(node("n"), pod("a", nodeName="n"))
        await asyncio.sleep(2)
        assert sim.fault_table.read().fired
        assert await phases(sim) == {"a": "Running"}


@simulated
async def test_drain_honours_budgets_and_uncordons_when_healed():
    async with cluster() as sim:
        budget = {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
        }
        rack = {"cortex/topology-rack": "r"}
        placed = (
            pod("db", nodeName="n", labels={"app": "db"}),
            pod("web", nodeName="n"),
            pod("far", nodeName="m"),
        )
        await sim.client.create(node("n", 2, labels=rack), node("m"), budget, *placed)
        await asyncio.sleep(1)
        drain = asyncio.create_task(sim.faults.run(faults.DrainNodes(rack="r", duration=20)))
        await asyncio.sleep(10)
        assert list(await bound(sim)) == ["db", "far"]
        assert (await sim.client.get(NODES, "n"))["spec"]["unschedulable"]
        await drain
        assert not (await sim.client.get(NODES, "n"))["spec"].get("unschedulable")
        assert len(await sim.client.list(PODS)) == 2


@simulated
async def test_bug_in_a_component_ends_the_simulation(monkeypatch):
    with pytest.raises(ZeroDivisionError):
        async with cluster() as sim:
            monkeypatch.setattr("nodeagent.kubelets.parse_node", lambda manifest: 1 / 0)
            await sim.client.create(node("n"))
            await asyncio.sleep(1)


def test_table_file_is_shared_and_versioned(tmp_path):
    fault = ActiveFault(
        id=1, since_s=5.0, fault=faults.LoseNodes(duration=Duration(3)), nodes=frozenset("ab")
    )
    with FileFaultTable(tmp_path).edit() as table:
        table.active.append(fault)
        table.fired[1] = Firing("queue", 6.0)
    assert FileFaultTable(tmp_path).read() == table
    (tmp_path / "faults" / "active.json").write_text('{"version": 2}')
    with pytest.raises(BadInput, match="version: 2"):
        FileFaultTable(tmp_path).read()


@pytest.mark.parametrize("drain_s", [5, None])
@simulated
async def test_drain_that_is_healed_during_an_outage_leaves_no_cordon(drain_s):
    async with cluster() as sim:
        await sim.client.create(node("n"))
        nodes = await sim.client.list(NODES)
        if drain_s is None:
            await sim.faults.inject(faults.FullDisk())
        drain = asyncio.create_task(sim.faults.run(faults.DrainNodes(duration=drain_s), nodes))
        await asyncio.sleep(1)
        await sim.faults.inject(faults.FullDisk())
        await asyncio.sleep(500)
        await sim.faults.heal()
        await drain
        assert not (await sim.client.get(NODES, "n"))["spec"].get("unschedulable")
