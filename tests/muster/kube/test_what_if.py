"""The decisions of a dry run follow the real cluster, and are said once."""

import json
import random

import pytest

from muster.inputs.cluster_config import parse_config
from muster.kube.decisions import MAX_LISTED
from muster.kube.second_scheduler import for_real_cluster
from muster.kube.what_if import WhatIf
from muster_core.model.errors import BadInput
from muster_core.model.patch import merge_patch
from muster_core.model.resources import BY_KIND, key_of
from tests.support import gang, node, pod, slots


class Watched:
    """Plays the cluster."""

    def __init__(self, *manifests, **settings):
        self.what_if = WhatIf(for_real_cluster(parse_config(settings, "test")))
        self.objects, self.created, self.early = {}, 0, []
        self.create(*manifests)

    def create(self, *manifests):
        for manifest in manifests:
            self.created += 1
            metadata = {"uid": f"uid-{self.created}", "creationTimestamp": "2026-01-01T00:00:00Z"}
            metadata |= {} if manifest["kind"] == "Node" else {"namespace": "default"}
            self._show(merge_patch(manifest, {"metadata": metadata}))

    def bind(self, name, node):
        self._show(merge_patch(self.objects[name], {"spec": {"nodeName": node}}))

    def delete(self, name):
        self._show(self.objects[name], deleted=True)

    def _show(self, manifest, deleted=False):
        self.objects[manifest["metadata"]["name"]] = manifest
        resource = BY_KIND[manifest["apiVersion"], manifest["kind"]].name
        self.early += self.what_if.apply(
            [(resource, key_of(manifest), json.dumps(manifest).encode(), deleted)], 2e9
        )

    def round(self):
        return {news.entry.rpartition("/")[2]: news for news in self.what_if.round(2e9) if news}

    def outcomes(self):
        return {name: news.outcome for name, news in self.round().items()}


def test_pods_of_any_scheduler_compete_for_room_in_queue_order_and_each_is_said_once():
    cluster = Watched(*slots(2), pod("low", schedulerName="volcano"), *gang("g", 2, priority=1))
    news = cluster.round()
    assert (news["g"].outcome, news["g"].gang, news["g"].nodes) == ("bind", "default/g", {"n0": 1, "n1": 1})
    assert (news["low"].outcome, news["low"].scheduler) == ("wait", "volcano")
    assert "Insufficient nvidia.com/gpu" in news["low"].why
    assert cluster.round() == {}


def test_an_imagined_placement_gives_way_to_a_real_one_and_returns_when_that_ends():
    cluster = Watched(*slots(1), pod("p"))
    assert cluster.outcomes() == {"p": "bind"}
    cluster.create(pod("real", nodeName="n0"))
    assert cluster.outcomes() == {"p": "wait"}
    cluster.delete("real")
    assert cluster.outcomes() == {"p": "bind"}


def test_a_pod_that_is_really_bound_elsewhere_frees_its_imagined_room():
    cluster = Watched(*slots(1), pod("first"), pod("second"))
    assert cluster.outcomes() == {"first": "bind", "second": "wait"}
    cluster.bind("first", "elsewhere")
    assert cluster.round()["second"].nodes == {"n0": 1} and not cluster.early


def test_a_victim_is_named_once_and_keeps_its_room_while_it_really_runs():
    cluster = Watched(*slots(2), pod("a", nodeName="n0"), pod("b", nodeName="n1"), pod("urgent", priority=9))
    news = cluster.round()["urgent"]
    assert (news.outcome, news.victim_count, news.victims) == (
        "preempt",
        1,
        [f"default/{'ab'['n1' in news.nodes]}"],
    )
    assert cluster.round() == cluster.round() == {}
    cluster.delete("urgent")
    cluster.create(pod("modest"))
    assert cluster.outcomes() == {"modest": "wait"}


def test_a_node_that_was_named_stands_until_it_is_full_although_a_better_one_appears():
    cluster = Watched(node("n0", 2, cpu=4), pod("p", cpu=2))
    assert cluster.round()["p"].nodes == {"n0": 1}
    cluster.create(node("roomy", 8), pod("other", nodeName="n0"))
    assert cluster.round() == {}
    cluster.create(pod("last", nodeName="n0"))
    assert cluster.round()["p"].nodes == {"roomy": 1}


def test_a_pod_that_its_scheduler_binds_between_two_rounds_is_still_decided():
    cluster = Watched(*slots(1), pod("quick"))
    cluster.bind("quick", "n0")
    assert [(news.outcome, news.nodes) for news in cluster.early] == [("bind", {"n0": 1})]
    assert cluster.round() == {} and not cluster.what_if.pending


def test_another_schedulers_nomination_is_not_taken_for_musters_own():
    urgent = pod("urgent", priority=9) | {"status": {"nominatedNodeName": "n0"}}
    assert Watched(*slots(1), pod("old", nodeName="n0"), urgent).round()["urgent"].victims == ["default/old"]


def test_a_gang_is_said_to_wait_once_while_its_members_arrive():
    group, *members = gang("g", 3)
    cluster = Watched(*slots(3), group, members[0])
    assert "(1 of 3)" in cluster.round()["g"].why
    cluster.create(members[1])
    assert cluster.round() == {}
    cluster.create(members[2])
    assert cluster.outcomes() == {"g": "bind"}


def test_a_new_pod_with_an_old_name_is_news():
    cluster = Watched(pod("p"))
    assert cluster.outcomes() == {"p": "wait"}
    cluster.delete("p")
    cluster.create(pod("p"))
    assert cluster.outcomes() == {"p": "wait"}


def test_in_strict_order_nothing_passes_an_entry_that_waits():
    cluster = Watched(*slots(1), pod("huge", 2), pod("small"), queue={"order": "fifo"})
    assert "behind an older entry" in cluster.round()["small"].why


def test_a_decision_lists_only_the_first_nodes_and_victims():
    running = [pod(f"old-{index}", nodeName=f"n{index}") for index in range(50)]
    news = Watched(*slots(50), *running, *gang("g", 50, priority=1)).round()["g"]
    assert (len(news.nodes), len(news.victims)) == (MAX_LISTED, MAX_LISTED)
    assert (news.pods, news.node_count, news.victim_count) == (50, 50, 50)


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_it_knows_of_the_same_room_as_one_that_has_just_started(seed):
    def decided(cluster):
        cluster.create(*gang("probe", 3, priority=1))
        news = cluster.what_if.decide("podgroups.scheduling.k8s.io/default/probe", 2e9)
        return news.outcome, news.victim_count

    dice, cluster, names = random.Random(seed), Watched(*slots(4)), []
    for step in range(30):
        if not names or dice.random() < 0.5:
            made = (
                gang(f"g{step}", 2, priority=step % 3) if step % 2 else [pod(f"p{step}", priority=step % 3)]
            )
            cluster.create(*made)
            names += [one["metadata"]["name"] for one in made if one["kind"] == "Pod"]
        elif "nodeName" in cluster.objects[name := dice.choice(names)]["spec"]:
            cluster.delete(name)
            names.remove(name)
            del cluster.objects[name]
        elif free := {f"n{n}" for n in range(4)} - {
            cluster.objects[n]["spec"].get("nodeName") for n in names
        }:
            cluster.bind(name, min(free))
        cluster.round()
        assert cluster.round() == {}
    assert decided(cluster) == decided(
        Watched(*(it for key, it in cluster.objects.items() if "probe" not in key))
    )


def test_members_that_meet_only_at_permit_are_refused_by_name():
    with pytest.raises(BadInput, match="WorkloadSchedulingCycle"):
        Watched(featureGates={"WorkloadSchedulingCycle": False})
