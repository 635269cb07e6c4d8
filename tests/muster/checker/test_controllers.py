"""The controllers and the eviction API."""

from muster_core.model import resources
from tests.muster.checker.builders import (
    WEB,
    budget,
    nodes,
    other_group,
)
from tests.muster.checker.pairs import pair
from tests.support import node, pod

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}


def _indexed(name, index):
    manifest = pod(name, annotations={"batch.kubernetes.io/job-completion-index": str(index)})
    manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "uid": "uid-0"}]
    return manifest


def _silence(s, name):
    s.patch(name, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, resources.NODES)
    s.patch(name, {"spec": {"taints": [UNREACHABLE]}}, resources.NODES)


@pair("eviction-budget")
def test_the_eviction_api_takes_one_pod_too_many(s, broken):
    s.create(node("n0", 2), budget(minAvailable=1), *(pod(name, nodeName="n0", labels=WEB) for name in "pq"))
    s.disrupt("p", "EvictionByEvictionAPI")
    if broken:
        s.disrupt("q", "EvictionByEvictionAPI")
    else:
        s.delete("q")


@pair("eviction-budget")
def test_a_replacement_that_waits_is_unavailable(s, broken):
    s.create(
        node("n0", 2), budget(maxUnavailable=1), *(pod(name, nodeName="n0", labels=WEB) for name in "pq")
    )
    s.disrupt("p", "EvictionByEvictionAPI")
    s.create(pod("again", labels=WEB))
    if not broken:
        s.bind({"again": "n0"})
    s.disrupt("q", "EvictionByEvictionAPI")


@pair("job-index")
def test_an_index_runs_twice(s, broken):
    s.create(node("n0", 2), _indexed("p", 0), _indexed("q", int(not broken)))
    s.bind({"p": "n0", "q": "n0"})


@pair("job-index")
def test_a_terminating_pod_may_be_replaced_unless_the_job_forbids_it(s, broken):
    s.create(
        other_group("batch/v1", "Job", podReplacementPolicy="Failed" if broken else "TerminatingOrFailed")
    )
    s.create(node("n0", 2), _indexed("p", 0))
    s.bind({"p": "n0"})
    s.terminate("p", 30)
    s.create(_indexed("q", 0))
    s.bind({"q": "n0"})


@pair("job-index")
def test_a_surplus_pod_made_during_a_fault_must_be_deleted(s, broken):
    s.fault(1, target="controllers")
    s.create(node("n0", 2), _indexed("p", 0), _indexed("q", 0))
    s.bind({"p": "n0", "q": "n0"})
    s.wait(60 if broken else 2)
    s.delete("q")


@pair("silent-nodes")
def test_a_pod_is_evicted_while_every_node_is_silent(s, broken):
    s.create(*nodes("a", "a"), pod("p", nodeName="n0"))
    for name in ["n0", "n1"][: 1 + broken]:
        _silence(s, name)
    s.wait(300)
    s.disrupt("p", "DeletionByTaintManager")


@pair("silent-nodes")
def test_an_eviction_may_race_with_the_last_nodes_silence(s, broken):
    s.create(*nodes("a", "a"), pod("p", nodeName="n0"))
    _silence(s, "n0")
    s.wait(300)
    _silence(s, "n1")
    s.wait(30 if broken else 0.1)
    s.disrupt("p", "DeletionByTaintManager")


@pair("group-phase")
def test_a_group_stays_finished_while_a_pod_waits(s, broken):
    s.create(other_group("scheduling.x-k8s.io/v1alpha1", minMember=1))
    s.patch("g", {"status": {"phase": "Finished"}}, resources.COSCHEDULING_GROUPS, "status")
    s.create(pod("p", labels={"scheduling.x-k8s.io/pod-group": "g"}))
    s.wait(10 if broken else 1)
    s.patch("g", {"status": {"phase": "Pending"}}, resources.COSCHEDULING_GROUPS, "status")
    s.wait(10)


def _replica(name, ordinal):
    manifest = pod(name, labels={"apps.kubernetes.io/pod-index": str(ordinal)})
    manifest["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "uid": "uid-0", "controller": True}]
    return manifest


@pair("replicas")
def test_a_workload_keeps_a_surplus_pod(s, broken):
    s.create(other_group("apps/v1", "StatefulSet", replicas=1), _replica("p", 0), _replica("q", 1))
    if not broken:
        s.delete("q")
    s.wait(10)
    s.create(node("n0"))


@pair("replicas")
def test_an_ordered_set_keeps_a_surplus_pod_only_while_an_earlier_one_is_not_running(s, broken):
    ordered = other_group("apps/v1", "StatefulSet", replicas=1, podManagementPolicy="OrderedReady")
    s.create(ordered, node("n0"), _replica("p", 0), _replica("q", 1))
    if broken:
        s.bind({"p": "n0"})
        s.set_phase("p", "Running")
    s.wait(10)
    s.create(node("n1"))


@pair("replicas")
def test_two_pods_have_one_ordinal(s, broken):
    s.create(
        other_group("apps/v1", "StatefulSet", replicas=2), _replica("p", 0), _replica("q", int(not broken))
    )
    s.wait(10)
    s.create(node("n0"))
