"""Kueue's kinds and Volcano's Queue, through REST."""

import pytest

from muster.inputs.documents import load_documents
from tests.apiserver_stub.served import Served
from tests.queues import cluster_queue, kueue, quota
from tests.support import GPU, shared_data

NEW, OLD = "/apis/kueue.x-k8s.io/v1beta2", "/apis/kueue.x-k8s.io/v1beta1"
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("queues")) as served:
        yield served.rest


def test_a_cluster_queue_gets_the_defaults_of_its_definition(rest):
    spec = rest.ok("POST", f"{NEW}/clusterqueues", kueue("ClusterQueue", "bare"))["spec"]
    assert spec == {
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {
            "reclaimWithinCohort": "Never",
            "withinClusterQueue": "Never",
            "borrowWithinCohort": {"policy": "Never"},
        },
    }


def test_one_queue_is_served_in_both_versions(rest):
    given = {"cohort": "all", "admissionChecks": ["a"], "flavorFungibility": {"whenCanPreempt": "Preempt"}}
    old = kueue("ClusterQueue", "old", "v1beta1", spec=given)
    assert rest.ok("POST", f"{OLD}/clusterqueues?fieldValidation=Strict", old)["spec"]["cohort"] == "all"
    spec = rest.get(f"{NEW}/clusterqueues/old")["spec"]
    assert (spec["cohortName"], spec["flavorFungibility"]["whenCanPreempt"]) == ("all", "MayStopSearch")
    assert spec["admissionChecksStrategy"] == {"admissionChecks": [{"name": "a"}]}
    assert rest.get("/apis/kueue.x-k8s.io")["preferredVersion"]["version"] == "v1beta2"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"cohort": "all"}, "it is called cohortName"),
        ({"resourceGroups": quota(-1)}, "greater than or equal to 0"),
        ({"resourceGroups": quota(2, lendingLimit=3)}, "less than or equal to the nominalQuota"),
        ({"resourceGroups": quota(2) + quota(2, "other")}, f'Duplicate value: "{GPU}"'),
        ({"resourceGroups": [quota(2)[0] | {"coveredResources": ["cpu"]}]}, "must match the covered"),
        ({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}, "must be Never"),
        ({"queueingStrategy": "FIFO"}, "supported values"),
    ],
)
def test_a_queue_that_contradicts_itself_is_refused(rest, spec, cause):
    answer = rest.call("POST", f"{NEW}/clusterqueues", cluster_queue("bad", 1, **spec))
    assert (answer.code, cause in answer.body["message"]) == (422, True), answer


def test_kubectl_shows_use_against_quota(rest):
    rest.ok("POST", f"{NEW}/clusterqueues", cluster_queue("shown", 8, cohortName="all"))
    table = rest.ok("GET", f"{NEW}/clusterqueues/shown", Accept=TABLE)
    row = dict(
        zip((one["name"] for one in table["columnDefinitions"]), table["rows"][0]["cells"], strict=True)
    )
    assert (row["Cohort"], row["Pending Workloads"], row["Used/Quota"]) == ("all", "0", f"{GPU}: 0/8")


def test_a_volcano_queue_gets_its_defaults(rest):
    given = {"metadata": {"name": "v"}, "spec": {"capability": {GPU: 4}}}
    made = rest.ok("POST", "/apis/scheduling.volcano.sh/v1beta1/queues?fieldValidation=Strict", given)
    assert made["spec"] == {"capability": {GPU: "4"}, "weight": 1, "reclaimable": True}


def test_applying_and_deleting_the_real_definitions_changes_nothing(rest):
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    rest.ok("POST", f"{NEW}/clusterqueues", cluster_queue("kept", 8))
    before = rest.get(NEW), rest.get(f"{NEW}/clusterqueues/kept")["spec"]
    for path in sorted(shared_data("kueue/crds").iterdir()):
        name = rest.ok("POST", definitions, load_documents(path)[0])["metadata"]["name"]
        assert (rest.get(NEW), rest.get(f"{NEW}/clusterqueues/kept")["spec"]) == before
        rest.ok("DELETE", f"{definitions}/{name}")
    assert (rest.get(NEW), rest.get(f"{NEW}/clusterqueues/kept")["spec"]) == before
