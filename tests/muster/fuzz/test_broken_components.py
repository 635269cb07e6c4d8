"""The generator and the checker together notice a real component that has been broken on purpose."""

import pytest

from apiserver_stub.storage.store import Store
from muster.fuzz.generate import generate
from muster.fuzz.trial import run_trial
from muster_core.commit import recheck
from muster_core.model.state import ClusterState
from scheduler.cache.topology import Topology
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.queue.cleanup import Cleanup
from scheduler.queue.hints import Hints, InFlightEvents
from scheduler.queue.watchdog import Watchdog


def stub(owner, name, result=None):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, lambda *args, **kwargs: result)


def skip_the_check_for_room(monkeypatch):
    others = [check for check in recheck.BIND_CHECKS if check is not recheck.check_room]
    monkeypatch.setattr(recheck, "BIND_CHECKS", others)


def answer_before_writing(monkeypatch):
    async def durable(self):
        pass

    monkeypatch.setattr(Store, "durable", durable)


def take_racks_by_name_alone(monkeypatch):
    monkeypatch.setattr(Topology, "level", lambda self, key: ((key, True),))


# name: (the invariant that must break, a seed near which to look, the damage)
SABOTAGE = {
    "commits skip the check for room": ("room", 17, skip_the_check_for_room),
    "commits ignore rivals' pod rules": ("anti-affinity", 5, stub(recheck, "shares_a_pod_rule", False)),
    "writes are acknowledged early": ("acknowledged-writes", 26, answer_before_writing),
    "taints are ignored": ("node-rules", 8, stub(TaintToleration, "filters", False)),
    "pod affinity is ignored": ("pod-affinity", 8, stub(InterPodAffinity, "filters", False)),
    "spreading is ignored": ("spreading", 0, stub(PodTopologySpread, "filters", False)),
    "racks are taken by name alone": ("topology", 13, take_racks_by_name_alone),
    "disruption modes are ignored": ("whole-disruption", 0, stub(ClusterState, "disruption_group", "")),
    "nothing is rolled back": ("partial-gang", 3, stub(Watchdog, "_unsettled", [])),
    "nominations never expire": ("held-room", 31, stub(Cleanup, "nomination_changed")),
    "no event wakes an entry": ("progress", 0, stub(Hints, "could_help", False)),
    "events during an attempt are lost": ("progress", 13, stub(InFlightEvents, "could_help", False)),
}


@pytest.mark.parametrize("name", SABOTAGE)
def test_the_fuzzer_notices(name, monkeypatch):
    invariant, first_seed, damage = SABOTAGE[name]
    damage(monkeypatch)
    assert any(run_trial(generate(seed)).failure == invariant for seed in range(first_seed, first_seed + 300))
