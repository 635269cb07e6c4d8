"""Muster's scheduler on a real kube-apiserver."""

import asyncio
import base64
import signal
import subprocess
import sys

import pytest
import yaml

from benchmarks.control_plane import muster_scheduler
from muster.kube import reflector
from muster.kube.election import Election
from muster.kube.transport import KubeTransport
from muster_core.config import ClusterConfig
from muster_core.model.dialects.volcano import VOLCANO_ANNOTATIONS
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.pod import BINDING, ROOM_HELD
from muster_core.rpc import methods, operations
from muster_core.rpc.generated.apiserver_pb2 import FenceRequest, WriteRequest
from muster_core.rpc.plans import Plan, to_request
from muster_core.rpc.transport import APISERVER
from tests.apiserver_stub.samples import made, priority_class
from tests.apiserver_stub.served import MERGE, PATIENCE_S, eventually
from tests.muster.kube.clusters import (
    EXAMPLES,
    LEASE,
    PODS,
    Cluster,
    client_certificate,
    gang,
    nodes,
    pod,
    pod_group_crd,
    until,
)
from tests.support import condition, node

pytestmark = pytest.mark.cluster
dialects = pytest.mark.parametrize("dialect", ["coscheduling", "kueue"])


def marks(kube):
    """The muster/binding annotations as (word, number), in the order of the numbers."""
    found = [item["metadata"]["annotations"][BINDING].partition("@") for item in kube.pods("g-").values()]
    return sorted(((word, int(number or 0)) for word, _, number in found), key=lambda mark: mark[::-1])


@dialects
async def test_a_gang_is_placed_whole_or_not_at_all(kube, dialect):
    kube.create(*nodes(3), *gang(dialect, "g", 4), pod("theirs", schedulerName="default-scheduler"))
    async with kube.scheduling():
        await until(lambda: kube.told_to_wait("g-"))
        assert kube.bound() == {}
        kube.create(node("n3"))
        await until(lambda: len(kube.bound()) == 4)
        await until(lambda: kube.events("g-3") >= {"FailedScheduling", "Scheduled"})
    assert sorted(kube.bound("g-").values()) == ["n0", "n1", "n2", "n3"]
    assert [word for word, _ in marks(kube)] == ["partial", "partial", "partial", "whole"]
    assert "conditions" not in kube.pods()["theirs"]["status"]


def die_before_the_last_bind(kube):
    command = [sys.executable, "-m", "tests.muster.kube.dying_scheduler", kube.kubeconfig]
    died = subprocess.run(command, cwd=EXAMPLES.parent, timeout=PATIENCE_S, check=False)
    assert died.returncode == -signal.SIGKILL
    assert len(kube.bound()) == 3
    kube.rest.ok("DELETE", LEASE)  # as good as waiting for it to expire


@dialects
async def test_a_gang_is_completed_after_a_kill_between_two_binds(kube, dialect):
    kube.create(*nodes(4), *gang(dialect, "g", 4))
    die_before_the_last_bind(kube)
    before = kube.bound()
    async with kube.scheduling():
        await until(lambda: len(kube.bound()) == 4)
    assert before.items() < kube.bound().items()
    assert len(set(kube.bound().values())) == 4
    assert marks(kube)[-1][0] == "whole"


@dialects
async def test_a_gang_that_cannot_be_completed_after_a_kill_is_rolled_back(kube, dialect):
    kube.create(*nodes(4), *gang(dialect, "g", 4))
    die_before_the_last_bind(kube)
    free = sorted({"n0", "n1", "n2", "n3"} - set(kube.bound().values()))
    # Lone pods, because a slow machine could not bind another gang within so short a limit.
    kube.create(pod("intruder", nodeName=free[0]), *(pod(f"next-{index}") for index in range(3)))
    async with kube.scheduling(scheduling={"partialGangTimeout": 0.5}):
        await until(lambda: len(kube.bound("next-")) == 3)
    assert kube.bound("g-") == {}
    assert len(kube.pods("g-")) == 1


async def test_the_survivors_of_a_whole_gang_are_marked_as_settled(kube):
    kube.create(*nodes(2), *gang("kueue", "g", 2))
    async with kube.scheduling():
        await until(lambda: len(kube.bound()) == 2 and "Scheduled" in kube.events("g-1"))
        kube.rest.ok("DELETE", f"{PODS}/g-1")
        await until(lambda: marks(kube) == [("settled", 0)])


async def test_preemption_evicts_nominates_and_binds(kube):
    kube.create(*nodes(2), priority_class("high", 10))
    probe = pod("probe", priorityClassName="high")  # Admission reads classes from a cache, which lags.
    eventually(lambda: kube.rest.call("POST", f"{PODS}?dryRun=All", probe).code == 201)
    kube.create(*(pod(f"low-{i}", nodeName=f"n{i}", terminationGracePeriodSeconds=30) for i in range(2)))
    kube.create(*gang("kueue", "high", 2, priorityClassName="high"))
    async with kube.scheduling():
        await until(lambda: all("nominatedNodeName" in item["status"] for item in kube.pods("high").values()))
        for victim in kube.pods("low").values():
            assert "deletionTimestamp" in victim["metadata"]
            assert condition(victim, "DisruptionTarget")["reason"] == "PreemptionByScheduler"
        assert condition(kube.pods()["high-0"], ROOM_HELD)["reason"] == "Preemption"
        assert kube.bound("high") == {}
        for name in kube.pods("low"):
            kube.rest.ok("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
        await until(lambda: len(kube.bound("high")) == 2)
        await until(lambda: not any(condition(item, ROOM_HELD) for item in kube.pods().values()))


async def test_a_crd_is_found_when_it_is_installed_and_a_malformed_group_is_ignored(kube, caplog):
    odd = gang("coscheduling", "odd", 1)
    odd[0]["spec"]["minMember"] = "many"
    kube.create(*nodes(1), *odd, pod("member", annotations={VOLCANO_ANNOTATIONS[0]: "v"}))
    async with kube.scheduling():
        await until(lambda: kube.told_to_wait(""))
        kube.create(pod_group_crd("scheduling.volcano.sh", "v1beta1"))
        await until(lambda: kube.rest.call("GET", "/apis/scheduling.volcano.sh/v1beta1").code == 200)
        group = made("scheduling.volcano.sh/v1beta1", "PodGroup", "v", spec={"minMember": 1})
        await asyncio.to_thread(kube.create, group)
        assert await until(kube.bound) == {"member": "n0"}
    assert "default/odd, which Muster cannot read" in caplog.text


async def test_it_carries_on_after_a_restart_of_the_server(kube, monkeypatch):
    monkeypatch.setattr(reflector, "PAGE_SIZE", 2)
    kube.create(*nodes(5), *gang("coscheduling", "first", 5), *gang("coscheduling", "second", 5)[:-1])
    async with kube.scheduling():
        await until(lambda: len(kube.bound("first")) == 5)
        await asyncio.to_thread(kube.server.restart_apiserver)
        # The loop is blocked meanwhile, so the watches have to find these changes when they resume.
        for name in kube.pods("first"):
            kube.rest.ok("DELETE", f"{PODS}/{name}")
        kube.create(gang("coscheduling", "second", 5)[-1])
        await until(lambda: len(kube.bound("second")) == 5)


class Committing:
    """Hands plans straight to the transport."""

    def __init__(self, transport):
        self.transport, self.view = transport, transport.view

    def plan(self, name, node_name, **fields):
        key = f"default/{name}"
        uids = [self.view.state.pods[key].uid]
        return Plan(f"pods/{key}", self.view.version, [key], uids, [node_name], **fields)

    async def refusals(self, *plans):
        request = to_request("s/1", plans)
        response = await self.transport.call(APISERVER, methods.COMMIT, request, None)
        assert response.version == self.view.version
        return {refusal.index: refusal.message for refusal in response.refusals}


@pytest.fixture
async def committing(kube):
    kube.create(*nodes(3), pod("a"), pod("b"), pod("c"))
    async with kube.connect() as rest:
        transport = KubeTransport(rest, ClusterConfig())
        running = asyncio.create_task(transport.run())
        await asyncio.wait_for(transport.wait_synced(), PATIENCE_S)
        yield Committing(transport)
        running.cancel()
        await asyncio.wait([running])


def bind_behind_its_back(kube, name, node_name):
    """The loop is blocked, so the transport's watch cannot have seen it yet."""
    kube.rest.ok("POST", f"{PODS}/{name}/binding", made("v1", "Binding", name, target={"name": node_name}))


async def test_a_commit_answers_once_the_view_shows_it_and_may_be_repeated(committing):
    plan = committing.plan("a", "n0")
    assert await committing.refusals(plan) == {}
    assert committing.view.state.pods["default/a"].node == "n0"
    assert await committing.refusals(plan) == {}


async def test_a_conflict_is_a_success_only_on_the_planned_node(kube, committing):
    plans = [committing.plan("a", "n0"), committing.plan("b", "n1"), committing.plan("c", "n2")]
    bind_behind_its_back(kube, "a", "n0")
    bind_behind_its_back(kube, "b", "n0")
    kube.rest.ok("DELETE", f"{PODS}/c")
    kube.create(pod("c"))
    assert sorted(await committing.refusals(*plans)) == [1, 2]
    assert "c" not in kube.bound()


async def test_plans_are_rechecked_for_room_changed_nodes_and_fallen_predecessors(kube, committing):
    a, b, c = (
        committing.plan("a", "n0"),
        committing.plan("b", "n0"),
        committing.plan("c", "n1", dependent=True),
    )
    refusals = await committing.refusals(a, b, c)
    assert "too little nvidia.com/gpu" in refusals[1] and "earlier plan" in refusals[2]
    kube.rest.ok("PATCH", "/api/v1/nodes/n1", {"spec": {"unschedulable": True}}, MERGE)
    await until(lambda: committing.view.state.nodes["n1"].unschedulable)
    assert "node n1 was changed" in (await committing.refusals(c))[0]
    assert kube.bound() == {"a": "n0"}


@pytest.mark.parametrize("first", ["bind", "rollback"])
async def test_a_last_bind_and_a_rollback_never_both_happen(kube, committing, first):
    kube.create(*gang("kueue", "g", 2))
    await until(lambda: "default/g-1" in committing.view.state.pods)
    bind_behind_its_back(kube, "g-0", "n0")
    await until(lambda: committing.view.state.pods["default/g-0"].node)
    member = committing.view.state.pods["default/g-0"]
    rollback = WriteRequest(
        operations=[operations.delete("pods", member.key, member.uid, cause="GangRollback")]
    )
    calls = [
        committing.refusals(committing.plan("g-1", "n1", binding="whole")),
        committing.transport.call(APISERVER, methods.WRITE, rollback, None),
    ]
    await asyncio.gather(*(calls if first == "bind" else calls[::-1]))
    assert len(kube.bound("g-")) in (0, 2)


async def test_a_fenced_session_binds_nothing(kube, committing):
    await committing.transport.call(APISERVER, methods.FENCE, FenceRequest(session="s/1"), None)
    with pytest.raises(ApiError, match="presumed dead"):
        await committing.refusals(committing.plan("a", "n0"))
    assert kube.bound() == {}


async def test_one_copy_holds_the_lease_and_the_next_takes_over_when_it_expires(kube):
    async with kube.connect() as rest:
        copies = [Election(rest, "kube-system/muster", name, 600) for name in ("one", "two")]
        racing = [asyncio.create_task(copy.acquire()) for copy in copies]
        _, [standing_by] = await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        second = copies.pop(racing.index(standing_by))
        assert copies[0].is_leader() and not second.is_leader()
        kube.rest.ok("PATCH", LEASE, {"spec": {"leaseDurationSeconds": 1}}, MERGE)
        await standing_by
        assert second.is_leader()
        for copy in (second, *copies):
            await copy.release()
    assert kube.rest.get(LEASE)["spec"]["leaseTransitions"] == 1


async def test_a_copy_that_loses_the_lease_stands_by(kube, caplog):
    kube.create(*nodes(1))
    async with kube.scheduling(lease_s=3):
        await until(lambda: kube.rest.call("GET", LEASE).code == 200)
        caplog.clear()
        kube.rest.ok(
            "PATCH", LEASE, {"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 600}}, MERGE
        )
        await until(lambda: "lost the Lease" in caplog.text)
        kube.create(pod("a"))
        await asyncio.sleep(0.5)
        assert kube.bound() == {}
        kube.rest.ok("DELETE", LEASE)
        await until(kube.bound)


async def test_a_missing_right_is_named(kube):
    kube.create(
        made("v1", "ServiceAccount", "nobody") | {"metadata": {"name": "nobody", "namespace": "kube-system"}}
    )
    stranger = Cluster(kube.server)
    stranger.kubeconfig = kube.kubeconfig_of("nobody")
    with pytest.RaisesGroup(pytest.RaisesExc(BadInput, match='cannot get resource "leases"')):
        async with stranger.scheduling():
            await asyncio.sleep(PATIENCE_S)


@pytest.mark.parametrize("place", ["inline", "files"])
async def test_a_client_certificate_is_enough(kube, place):
    user = client_certificate("system:serviceaccount:kube-system:muster")
    if place == "files":  # named relative to the kubeconfig
        for field, data in user.items():
            kube.kubeconfig.with_name(field).write_bytes(base64.b64decode(data))
        user = {field.removesuffix("-data"): field for field in user}
    holder = Cluster(kube.server)
    holder.kubeconfig = kube.kubeconfig_with("certified", **user)
    kube.create(*nodes(2), *gang("kueue", "g", 2))
    async with holder.scheduling():
        await until(lambda: len(kube.bound()) == 2)


def test_the_command_places_the_example_and_gives_up_the_lease_when_told_to_stop(kube, tmp_path):
    kube.create(*nodes(1), *yaml.safe_load((EXAMPLES / "real-kubernetes/gang.yaml").read_text())["items"])
    with muster_scheduler(tmp_path, kube.kubeconfig) as program:
        eventually(lambda: len(kube.bound()) == 2)
        program.process.terminate()
        assert program.process.wait(PATIENCE_S) == 0
    assert not kube.rest.get(LEASE)["spec"]["holderIdentity"]
    assert all(" INFO " in line for line in program.log.read_text().splitlines())
