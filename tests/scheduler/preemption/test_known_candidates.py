"""Keeping a node's victims for the next equal preemptor must give what looking again would give."""

from random import Random

import pytest

from muster_core.model import resources
from scheduler.preemption.for_pod import KnownCandidates
from tests.scheduler.bench import Workbench, evicted
from tests.support import node, pod, pod_group

NODES = 12


def full_cluster(random):
    """Gangs with spare members and without, and some that go whole, strewn over the nodes."""
    slots = [f"n{index}" for index in range(NODES)] * 4
    random.shuffle(slots)
    manifests = [node(f"n{index}", 4) for index in range(NODES)]
    while slots:
        name, size = f"g{len(slots)}", min(random.randint(2, 5), len(slots))
        mode = {"disruptionMode": {"all": {}}} if random.random() < 0.4 else {}
        manifests.append(pod_group(name, random.randint(1, size), **mode))
        manifests += [pod(f"{name}-{index}", group=name, nodeName=slots.pop()) for index in range(size)]
    return manifests


def victims_of_equal_preemptors(seed):
    """Between two of them, their victims leave and others take the room, or a member is lost."""
    random = Random(seed)
    bench, chosen = Workbench(*full_cluster(random)), []
    for index in range(10):
        bench.add(pod(f"high-{index}", 2, priority=10))
        outcome = bench.attempt_pod(f"high-{index}")
        chosen.append(sorted(evicted(outcome)))
        bench.remove(resources.PODS, f"default/high-{index}")
        members = sorted(key for key, item in bench.cache.state.pods.items() if item.group)
        for key in sorted({*(victim.key for victim in outcome.victims), random.choice(members)}):
            name, on = key.partition("/")[2], bench.cache.state.pods[key].node
            bench.remove(resources.PODS, key)
            bench.add(pod(f"after-{name}", nodeName=on, priority=5))
    return chosen


@pytest.mark.parametrize("seed", range(20))
def test_it_changes_no_victim_where_they_are_members_of_groups(seed, monkeypatch):
    get, found = KnownCandidates.get, []

    def spy(*arguments):
        found.append(get(*arguments))
        return found[-1]

    monkeypatch.setattr(KnownCandidates, "get", spy)
    kept = victims_of_equal_preemptors(seed)
    monkeypatch.setattr(KnownCandidates, "get", lambda *_: None)
    assert kept == victims_of_equal_preemptors(seed)
    assert sum(candidate is not None for candidate in found) >= 10
