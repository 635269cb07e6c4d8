"""A user's plugin can do what a built-in one can. A quota, in 30 lines, stands for the rest."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from muster.plugins import Filter, Reads, Rejection, TrackPods, Wake
from muster_core.model.errors import BadInput
from tests.scheduler.bench import Workbench, evicted, placed
from tests.scheduler.framework.test_plugins import enabling
from tests.support import bound, condition, gang, node, pod, pods, simulated, simulation

LEASES = "leases.coordination.k8s.io"


class TeamQuota(Filter, TrackPods):
    """A team may run as many pods as the Lease of its name has seconds."""

    name = "TeamQuota"
    watches = (LEASES,)
    wake_on = Wake.PODS | Wake.OBJECTS

    def __init__(self, args):
        self.used = Counter()

    def add_pod(self, pod, node):
        self.used[pod.labels.get("team")] += 1

    def remove_pod(self, pod, node):
        self.used[pod.labels.get("team")] -= 1

    def filters(self, pod, snapshot):
        return f"{pod.namespace}/{pod.labels.get('team')}" in snapshot.objects(LEASES)

    def filter(self, pod, nodes):
        team = pod.labels["team"]
        limit = nodes.snapshot.objects(LEASES)[f"{pod.namespace}/{team}"]["spec"]["leaseDurationSeconds"]
        yield Rejection(np.full(len(nodes), self.used[team] >= limit), "over quota", True)

    def could_block(self, other, pod):
        return other.labels.get("team") == pod.labels.get("team")

    def could_help(self, pod, events):
        team = pod.labels.get("team")
        freed = any(other.labels.get("team") == team for other in events.left)
        return freed or f"{pod.namespace}/{team}" in events.objects.get(LEASES, ())


class Misspelt(TeamQuota):
    watches = ("lease.coordination.k8s.io",)


class Picky(Filter):
    name = "Picky"
    reads = Reads.NODES

    def filter(self, pod, nodes):
        yield Rejection(nodes.map_label("ok", lambda value: value is None), "not ok")


QUOTA = enabling(f"{__name__}:TeamQuota")
A, B = {"team": "a"}, {"team": "b"}


def quota(team, limit):
    spec = {"leaseDurationSeconds": limit}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": team}, "spec": spec}


async def attempts(sim, key):
    return (await sim.client.inspect("queue", "explain", key))["attempts"]


@simulated
async def test_a_plugin_watches_its_own_objects_and_only_they_wake_what_it_rejected():
    async with simulation(scheduling=QUOTA, queue={"flushAfter": 0}) as sim:
        await sim.client.create(node("n", 8), quota("a", 2), *gang("g", 3, labels=A))
        await asyncio.sleep(20)
        assert "over quota" in condition((await pods(sim))["g-0"], "PodScheduled")["message"]
        key = "podgroups.scheduling.k8s.io/default/g"
        before = await attempts(sim, key)
        await sim.client.create(quota("b", 1), pod("other", labels=B))
        await asyncio.sleep(20)
        assert (list(await bound(sim)), await attempts(sim, key)) == (["other"], before)
        await sim.client.apply(quota("a", 3))
        await asyncio.sleep(1)
        assert len(await bound(sim, "g-")) == 3


def test_preemption_evicts_for_a_plugins_limit_and_spares_the_rest():
    running = [pod(name, labels=team, nodeName="n") for name, team in (("a1", A), ("a2", A), ("b1", B))]
    bench = Workbench(
        node("n", 8), quota("a", 2), *running, *gang("g", 2, priority=1, labels=A), scheduling=QUOTA
    )
    assert evicted(bench.attempt_group("g")) == ["a1", "a2"]


def test_a_failed_trial_leaves_a_plugins_accounts_as_they_were():
    bench = Workbench(
        node("n", 8), quota("a", 2), *gang("g", 3, labels=A), *gang("h", 2, labels=A), scheduling=QUOTA
    )
    assert placed(bench.attempt_group("g")) == {}
    assert len(placed(bench.attempt_group("h"))) == 2


def test_a_plugin_that_declares_what_it_reads_costs_preemption_no_trial():
    manifests = [node("n", labels={"ok": "1"}), pod("low", nodeName="n"), pod("high", priority=1)]
    plain, picky = Workbench(*manifests), Workbench(*manifests, scheduling=enabling(f"{__name__}:Picky"))
    assert evicted(plain.attempt_pod("high")) == evicted(picky.attempt_pod("high")) == ["low"]
    assert picky.placer.evaluator.reused == plain.placer.evaluator.reused


def test_watching_an_unknown_resource_is_refused_by_name():
    with pytest.raises(BadInput, match=f"unknown resource .*did you mean .{LEASES}"):
        Workbench(scheduling=enabling(f"{__name__}:Misspelt"))
