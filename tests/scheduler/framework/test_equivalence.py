"""Pods of one shape stand for each other, in the queue and in a gang, only if no plugin tells them apart."""

import asyncio

import numpy as np
import pytest

from muster.plugins import (
    Admit,
    Claim,
    ClaimObjects,
    Filter,
    Offer,
    PlacementGenerate,
    PreFilter,
    Reads,
    Rejection,
    Reserve,
    Wake,
)
from muster_core.model.resources import CONFIG_MAPS
from tests.scheduler.bench import Workbench, evicted, placed
from tests.scheduler.framework.test_plugins import enabling
from tests.support import bound, gang, node, pod, simulated, simulation

NEEDS = "example.com/licence"


def licence(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def licence_of(pod, snapshot):
    return snapshot.objects(CONFIG_MAPS).get(f"default/{pod.annotations[NEEDS]}")


class Licensed:
    """A pod needs the ConfigMap that its annotation names."""

    name = "Licensed"
    watches = (CONFIG_MAPS,)
    wake_on = Wake.OBJECTS

    def could_help(self, pod, events):
        return f"default/{pod.annotations[NEEDS]}" in events.objects[CONFIG_MAPS]


class ByPreFilter(Licensed, PreFilter):
    def pre_filter(self, pod, snapshot):
        return None if licence_of(pod, snapshot) else "no licence"


class ByFilter(Licensed, Filter):
    def filter(self, pod, nodes):
        yield Rejection(np.full(len(nodes), not licence_of(pod, nodes.snapshot)), "no licence")


class ByAdmit(Licensed, Admit):
    def governs(self, unit, snapshot):
        return True

    def offers(self, unit, snapshot, now_s):
        if all(licence_of(pod, snapshot) for pod in unit.pods):
            yield Offer(unit)

    def why_not(self, unit, snapshot, now_s):
        return "no licence"


class ByReserve(Licensed, PreFilter, Reserve):
    def may_reject(self, shape):
        return False

    def pre_filter_unit(self, unit, snapshot):
        self.snapshot = snapshot

    def reserve(self, pod, node):
        return None if licence_of(pod, self.snapshot) else "no licence"

    def unreserve(self, pod, node):
        pass


class ByClaims(Licensed, ClaimObjects):
    reads = Reads.PODS

    def claims_for(self, pod):
        return True

    def claims(self, pods, nodes, snapshot):
        found = [licence_of(pod, snapshot) for pod in pods]
        if not all(found):
            return "no licence"
        return [
            Claim(CONFIG_MAPS, f"default/{item['metadata']['name']}", item["metadata"]["uid"], {}, {})
            for item in found
        ]


class OnlyItsOwnNode(PlacementGenerate):
    name = "OnlyItsOwnNode"

    def placements(self, unit, rows, wanted, placer):
        row = placer.evaluator.snapshot.row_of.get(unit.pods[0].annotations[NEEDS])
        if row is not None:
            yield np.array([row])


WAYS = ["ByPreFilter", "ByFilter", "ByAdmit", "ByReserve", "ByClaims"]


@pytest.mark.parametrize("plugin", WAYS)
@simulated
async def test_a_pod_is_woken_although_an_older_one_of_its_shape_still_cannot_start(plugin):
    async with simulation(scheduling=enabling(f"{__name__}:{plugin}")) as sim:
        await sim.client.create(node("n", 8), *(pod(name, annotations={NEEDS: name}) for name in "ab"))
        await asyncio.sleep(2)
        await sim.client.create(licence("b"))
        await asyncio.sleep(12)
        assert await bound(sim) == {"b": "n"}


@pytest.mark.parametrize("plugin", WAYS)
@pytest.mark.parametrize("last", [0, 1])
@simulated
async def test_a_gang_is_woken_for_what_any_of_its_members_needs(plugin, last):
    group, *members = gang("g", 2)
    for index, member in enumerate(members):
        member["metadata"]["annotations"] = {NEEDS: f"l{index}"}
    async with simulation(scheduling=enabling(f"{__name__}:{plugin}")) as sim:
        await sim.client.create(node("n", 8), licence(f"l{1 - last}"), group, *members)
        await asyncio.sleep(2)
        await sim.client.create(licence(f"l{last}"))
        await asyncio.sleep(12)
        assert await bound(sim) == {"g-0": "n", "g-1": "n"}


@simulated
async def test_a_gang_is_woken_although_an_equal_one_is_kept_to_other_nodes():
    async with simulation(scheduling=enabling(f"{__name__}:OnlyItsOwnNode")) as sim:
        await sim.client.create(*(item for name in "ab" for item in gang(name, 2, annotations={NEEDS: name})))
        await asyncio.sleep(2)
        await sim.client.create(node("b", 8))
        await asyncio.sleep(12)
        assert await bound(sim) == {"b-0": "b", "b-1": "b"}


class OnlyWhereItSays(Filter):
    name = "OnlyWhereItSays"

    def filter(self, pod, nodes):
        yield Rejection(nodes.map_label("is", lambda value: value not in list(pod.annotations[NEEDS])), "no")


def bench_for(wishes, minimum, *more, **options):
    """Two nodes of one slot, and a member for each string of the nodes that it accepts."""
    group, *members = gang("g", len(wishes), min_count=minimum, **options)
    for index, (member, accepted) in enumerate(zip(members, wishes, strict=True)):
        member["metadata"] |= {"annotations": {NEEDS: accepted}, "labels": {"index": str(index)}}
    nodes = [node(name, labels={"is": name}) for name in "ab"]
    return Workbench(*nodes, *more, group, *members, scheduling=enabling(f"{__name__}:OnlyWhereItSays"))


@pytest.mark.parametrize(
    ("wishes", "nodes"),
    [
        (["z", "a", "b"], {"g-1": "a", "g-2": "b"}),
        (["a", "z", "b"], {"g-0": "a", "g-2": "b"}),
        (["ab", "a"], {"g-0": "b", "g-1": "a"}),
    ],
)
def test_a_gang_fits_although_a_filter_gives_its_members_different_nodes(wishes, nodes):
    assert placed(bench_for(wishes, 2).attempt_group("g")) == nodes


def test_such_a_gang_preempts_too():
    low = [pod(f"on-{name}", nodeName=name) for name in "ab"]
    outcome = bench_for(["ab", "a"], 2, *low, priority=10).attempt_group("g")
    assert sorted(evicted(outcome)) == ["on-a", "on-b"]
    assert dict(zip(outcome.plan.pods, outcome.plan.nodes, strict=True)) == {
        "default/g-0": "b",
        "default/g-1": "a",
    }


def test_members_that_a_filter_treats_alike_are_still_proved_not_to_fit():
    status = bench_for(["ab"] * 100, 100).attempt_group("g").status
    assert "It cannot fit." in status.message and not status.costly
