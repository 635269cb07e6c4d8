"""Quota's limits, victims and progress. A pod asks for one GPU unless it says otherwise."""

import json

from muster_core.model import resources
from tests.muster.checker.pairs import pair
from tests.queues import flavor, kueue, queued, quota, team
from tests.support import GPU, gang, node, pod

RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}}


def record(queue, priority=0, flavor="any"):
    text = json.dumps({"queue": queue, "flavors": {GPU: flavor}, "priority": priority})
    return {"muster/admission": text}


def work(name, queue, gpus=1, priority=0, flavor="any", **spec):
    """With the record that a scheduler writes when it binds or nominates."""
    return queued(
        pod(name, gpus, priority=priority, annotations=record(queue, priority, flavor), **spec), queue
    )


def running(queue, count, **options):
    return [work(f"{queue}{index}", queue, nodeName="n", **options) for index in range(count)]


def two_teams(s, a=None, b=None):
    """Each owns two GPUs."""
    shared = {"cohortName": "all", **RECLAIMS}
    s.create(
        node("n", 16), flavor(), *team("a", 2, **shared | (a or {})), *team("b", 2, **shared | (b or {}))
    )


@pair("quota-limit")
def test_a_cohort_is_overspent(s, broken):
    two_teams(s)
    s.create(*running("b", 1 + broken), work("p", "a", 3))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_terminating_pod_still_holds_its_quota(s, broken):
    two_teams(s)
    s.create(*running("b", 2), work("p", "a", 3))
    s.terminate("b0", 30) if broken else s.delete("b0")
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_queue_borrows_beyond_its_limit(s, broken):
    two_teams(s, a={"resourceGroups": quota(2, borrowingLimit=1)})
    s.create(work("p", "a", 3 + broken))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_quota_that_is_not_lent_is_borrowed(s, broken):
    two_teams(s, b={"resourceGroups": quota(2, lendingLimit=1)})
    s.create(work("p", "a", 3 + broken))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_nested_cohort_borrows_beyond_its_limit(s, broken):
    two_teams(s, a={"cohortName": "inner"})
    inner = {"parentName": "all", "resourceGroups": quota(1, borrowingLimit=1)}
    s.create(kueue("Cohort", "inner", spec=inner), work("p", "a", 4 + broken))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_volcano_queue_exceeds_the_capability_of_its_parent(s, broken):
    def queue(name, **spec):
        return {
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "Queue",
            "metadata": {"name": name},
            "spec": spec,
        }

    marks = record("volcano/leaf", flavor="") | {"scheduling.volcano.sh/queue-name": "leaf"}
    s.create(node("n", 8), queue("top", capability={GPU: 2}), queue("leaf", parent="top"))
    s.create(pod("p", 2 + broken, annotations=marks))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_pod_is_charged_to_another_queue(s, broken):
    two_teams(s)
    s.create(queued(pod("p", annotations=record("b" if broken else "a")), "a"))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_stopped_queue_admits(s, broken):
    two_teams(s, a={"stopPolicy": "Hold" if broken else "None"})
    s.create(work("p", "a"))
    s.bind({"p": "n"})


@pair("quota-limit")
def test_a_pod_runs_outside_its_flavor(s, broken):
    s.create(node("n"), node("m", labels={"pool": "x"}), flavor(nodeLabels={"pool": "x"}), *team("a", 2))
    s.create(work("p", "a"))
    s.bind({"p": "n" if broken else "m"})


@pair("quota-victim")
def test_an_owner_is_evicted_for_a_borrower(s, broken):
    to_borrow = {"borrowWithinCohort": {"policy": "LowerPriority"}}
    two_teams(s, a={"preemption": RECLAIMS["preemption"] | to_borrow})
    s.create(work("theirs", "b", 3 - broken, nodeName="n"), work("p", "a", 3, priority=9))
    s.hold({"p": "n"}, ["theirs"])


@pair("quota-victim")
def test_a_borrower_loses_more_than_it_borrows(s, broken):
    two_teams(s, a={"resourceGroups": quota(1)})
    s.create(*team("c", 1, cohortName="all"), *running("b", 3), work("p", "a", 2))
    s.settings["quota"] = {"fairSharing": True}
    s.hold({"p": "n"}, ["b0", "b1"] if broken else ["b0"])


@pair("quota-victim")
def test_a_queue_reclaims_from_a_priority_that_its_policy_spares(s, broken):
    two_teams(s, a={"preemption": {"reclaimWithinCohort": "LowerPriority"}})
    s.create(*running("b", 4, priority=4 + broken), work("p", "a", priority=5))
    s.hold({"p": "n"}, ["b0"])


@pair("quota-victim")
def test_a_borrower_evicts_without_borrow_within_cohort(s, broken):
    two_teams(s)
    s.create(work("theirs", "b", 3, nodeName="n"), work("p", "a", 2 + broken, priority=9))
    s.hold({"p": "n"}, ["theirs"])


@pair("whole-disruption")
def test_a_part_of_a_queued_gang_is_evicted(s, broken):
    two_teams(s)
    group, *members = gang("g", 3, nodeName="n", annotations=record("b"))
    s.create(queued(group, "b"), *members, work("p", "a", 2))
    s.hold({"p": "n"}, ["g-0"] if broken else ["g-0", "g-1", "g-2"])


@pair("quota-in-vain")
def test_evictions_free_too_little_quota(s, broken):
    two_teams(s)
    s.create(*running("b", 4), work("p", "a", 2))
    s.hold({"p": "n"}, ["b0"] if broken else ["b0", "b1"])


@pair("quota-in-vain")
def test_a_victim_takes_its_quota_back(s, broken):
    two_teams(s)
    s.create(*running("b", 4), work("p", "a", 2))
    s.hold({"p": "n"}, ["b0", "b1"])
    s.create(work("again", "b"))
    s.bind({"again" if broken else "p": "n"})


@pair("needless-victim")
def test_more_is_reclaimed_than_is_needed(s, broken):
    two_teams(s)
    s.create(*running("b", 4), work("p", "a"))
    s.hold({"p": "n"}, ["b0", "b1"] if broken else ["b0"])


@pair("quota-livelock", quota={"fairSharing": True})
def test_two_queues_evict_each_other_for_ever(s, broken):
    two_teams(s)
    s.create(work("p0", "a", 3, nodeName="n"))
    for turn in range(1, 30 if broken else 10):
        s.create(work(f"p{turn}", "ab"[turn % 2], 3), writer="controllers")
        s.hold({f"p{turn}": "n"}, [f"p{turn - 1}"])
        s.bind({f"p{turn}": "n"})


@pair("quota-progress")
def test_idle_quota_is_not_lent(s, broken):
    two_teams(s)
    s.create(*running("b", 2 - broken), work("p", "a", 3))
    s.settle()


@pair("quota-progress")
def test_an_owner_waits_behind_borrowers(s, broken):
    two_teams(s, a={"preemption": {"reclaimWithinCohort": "Any" if broken else "Never"}})
    s.create(*running("b", 4), work("p", "a", 2))
    s.settle()


@pair("quota-progress")
def test_an_owner_waits_behind_a_borrower_that_also_has_its_node(s, broken):
    two_teams(s)
    s.patch("n", {"status": {"allocatable": {GPU: "4"}}}, resources.NODES)
    s.create(work("theirs", "b", 3, nodeName="n"), pod("other", 1 if broken else 3, nodeName="n"))
    s.create(work("p", "a", 2))
    s.settle()


@pair("quota-progress")
def test_a_later_flavor_is_not_tried(s, broken):
    groups = quota(1)
    groups[0]["flavors"] += quota(1 + broken, "spare")[0]["flavors"]
    s.create(node("n", 8), flavor(), flavor("spare"), *team("a", 0, resourceGroups=groups), work("p", "a", 2))
    s.settle()


@pair("quota-victim")
def test_a_gang_without_an_object_is_one_victim(s, broken):
    two_teams(s)
    members = running("b", 4)
    for member in [] if broken else members:
        member["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = "g"
        member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "4"
    s.create(*members, work("p", "a", 3))
    s.settings["quota"] = {"fairSharing": True}
    s.hold({"p": "n"}, ["b0", "b1", "b2", "b3"])


@pair("quota-victim")
def test_a_queue_that_lacks_a_flavor_loses_its_work(s, broken):
    groups = quota(2)
    groups[0]["flavors"] += quota(0, "missing")[0]["flavors"] if broken else []
    two_teams(s, b={"resourceGroups": groups})
    s.create(*running("b", 4), work("p", "a"))
    s.hold({"p": "n"}, ["b0"])


@pair("useful-eviction")
def test_a_nominee_counts_on_a_toleration_that_its_flavor_lacks(s, broken):
    taint = {"key": "spot", "effect": "NoSchedule"}
    s.create(node("n", 1, taints=[taint]), flavor(tolerations=[] if broken else [taint]))
    s.create(*team("a", 1, **RECLAIMS), *running("a", 1), work("p", "a", priority=9))
    s.hold({"p": "n"}, ["a0"])
