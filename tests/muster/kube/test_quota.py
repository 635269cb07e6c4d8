"""Quota under `muster schedule`, on a real kube-apiserver that has Kueue's kinds and no Kueue."""

import json

import pytest

from muster_core.model.resources import BY_KIND, QUOTA_KINDS
from tests.apiserver_stub.served import eventually
from tests.muster.kube.clusters import PODS, gang, pod, pod_group_crd, until
from tests.queues import cluster_queue, flavor, kueue, queued
from tests.support import condition, node

pytestmark = pytest.mark.cluster
GROUP = "kueue.x-k8s.io"
SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}


def path_of(kind):
    scope = "/namespaces/default" if kind.namespaced else ""
    return f"/apis/{GROUP}/v1beta1{scope}/{kind.name.partition('.')[0]}"


@pytest.fixture
def teams(kube):
    """In v1beta1, a and b own two GPUs each, on a tainted flavor that supplies the toleration."""
    kinds = [kind for kind in QUOTA_KINDS.values() if kind.name.endswith(GROUP)]
    for kind in kinds:
        crd = pod_group_crd(GROUP, "v1beta1")
        crd["metadata"]["name"] = kind.name
        crd["spec"]["names"] = {"plural": kind.name.partition(".")[0], "kind": kind.kind}
        crd["spec"]["scope"] = "Namespaced" if kind.namespaced else "Cluster"
        kube.create(crd)
    for kind in kinds:
        eventually(lambda kind=kind: kube.rest.call("GET", path_of(kind)).code == 200)
    objects = [
        flavor(nodeLabels={"kind": "spot"}, tolerations=[SPOT]),
        kueue("WorkloadPriorityClass", "high", value=7),
    ]
    for name in "ab":
        objects.append(cluster_queue(name, 2, cohort="all", preemption={"reclaimWithinCohort": "Any"}))
        objects.append(kueue("LocalQueue", name, spec={"clusterQueue": name}))
    for item in objects:
        kind = BY_KIND[item["apiVersion"], item["kind"]]
        kube.rest.ok("POST", path_of(kind), item | {"apiVersion": f"{GROUP}/v1beta1"})
    kube.create(node("spot", 8, labels={"kind": "spot"}, taints=[SPOT]), node("other", 64))
    return kube


async def test_a_team_borrows_waits_for_quota_and_gives_way_to_the_owner(teams):
    def under(queue, name, size, **options):
        return [
            queued(member, queue, **{f"{GROUP}/priority-class": "high"})
            for member in gang("kueue", name, size, **options)
        ]

    def reason(name):
        return condition(teams.pods()[name], "PodScheduled").get("reason")

    teams.create(*under("b", "borrower", 3, terminationGracePeriodSeconds=600))
    async with teams.scheduling():
        await until(lambda: len(teams.bound()) == 3)
        teams.create(*under("b", "more", 2))
        await until(lambda: reason("more-0") == "WaitingForQuota")
        teams.create(*under("a", "owner", 2))
        await until(
            lambda: all(item["status"].get("nominatedNodeName") for item in teams.pods("owner").values())
        )
    assert all("deletionTimestamp" in item["metadata"] for item in teams.pods("borrower").values())
    teams.rest.ok("DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/muster")
    teams.create(queued(pod("late"), "b"))
    for index in range(3):
        teams.rest.ok("DELETE", f"{PODS}/borrower-{index}?gracePeriodSeconds=0")
    async with teams.scheduling():  # Another copy finds the owner's claim in its pods.
        await until(lambda: len(teams.bound()) == 4 and reason("late") == "WaitingForQuota")
    assert teams.bound() == dict.fromkeys(("owner-0", "owner-1", "more-0", "more-1"), "spot")
    owner = teams.pods()["owner-0"]
    assert SPOT in owner["spec"]["tolerations"]
    admission = json.loads(owner["metadata"]["annotations"]["muster/admission"])
    assert (admission["queue"], admission["priority"]) == ("a", 7)
