"""The released state directory opens whole, and a cluster carries on from it."""

import gzip
import json

import pytest

from .. import surface
from .dialects import DIALECTS
from .observe import FOLDER, GANG_PODS, in_phase, reopen

pytestmark = pytest.mark.cluster

STORED = json.loads(gzip.decompress((FOLDER / "objects.json.gz").read_bytes()))
STORED_PODS = {
    one["metadata"]["name"]: one for key, one in STORED.items() if key.startswith("/api/v1/pods default/")
}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return reopen(tmp_path_factory.mktemp("released"), surface.recorded(FOLDER, "metrics"))


def placed(pods, prefix):
    return {
        name: (one["metadata"]["uid"], one["spec"].get("nodeName"), one["status"]["phase"])
        for name, one in pods.items()
        if name.startswith(prefix)
    }


def without_what_a_cluster_rewrites(key, stored):
    """That is a status, or the heartbeat in a Lease."""
    rewritten = {"resourceVersion", "status", *(("generation", "spec") if "/leases " in key else ())}
    metadata = {name: value for name, value in stored["metadata"].items() if name not in rewritten}
    return {name: value for name, value in stored.items() if name not in rewritten} | {"metadata": metadata}


def test_every_object_is_there_in_every_version(seen):
    assert STORED.keys() - seen.objects.keys() == set()
    last_version = max(int(one["metadata"]["resourceVersion"]) for one in STORED.values())
    for key, stored in STORED.items():
        served = seen.objects[key]
        if served["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            assert int(served["metadata"]["resourceVersion"]) > last_version, key
            stored = without_what_a_cluster_rewrites(key, stored)
        assert surface.differences(stored, served) == [], key


def test_no_pod_is_added_moved_or_evicted_by_the_restart(seen):
    assert placed(seen.before_room, "") == placed(STORED_PODS, "")
    for name, pod in seen.before_room.items():
        assert pod["metadata"].get("deletionTimestamp") == STORED_PODS[name]["metadata"].get(
            "deletionTimestamp"
        )


def test_nominated_gangs_keep_their_nodes(seen):
    def nominations(pods):
        return {name: pods[name]["status"].get("nominatedNodeName") for name in placed(pods, "nominated")}

    assert len(nominations(STORED_PODS)) == GANG_PODS and all(nominations(STORED_PODS).values())
    assert nominations(seen.before_room) == nominations(STORED_PODS)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_running_gangs_stay_where_they_are(seen, dialect):
    stored = placed(STORED_PODS, f"running-{dialect}")
    assert [phase for _, _, phase in stored.values()] == ["Running", "Running"]
    assert placed(seen.after_room, f"running-{dialect}") == stored


@pytest.mark.parametrize(
    "gang",
    ["reserving", *(f"{state}-{dialect}" for state in ("waiting", "nominated") for dialect in DIALECTS)],
)
def test_pending_gangs_start_when_room_is_given(seen, gang):
    stored = placed(STORED_PODS, gang)
    assert [node for _, node, _ in stored.values()] == [None, None]
    assert stored.keys() <= in_phase("Running", seen.after_room)


def test_a_gated_pod_stays_gated_and_a_finished_job_does_not_run_again(seen):
    for prefix in ("gated", "finished"):
        assert placed(seen.after_room, prefix) == placed(STORED_PODS, prefix) != {}


def test_the_fault_table_is_read_whole_and_its_faults_heal(seen):
    stored = json.loads((FOLDER / "fault-list.json").read_text())
    assert [one["fired"] for one in stored["faults"]] == [False, False, True]
    assert surface.differences(stored, seen.faults) == []
    assert seen.faults_at_start["faults"] == seen.faults_after_healing["faults"] == []


def test_rest_discovery_only_grows(seen):
    assert surface.lost(FOLDER, "discovery", seen.discovery) == []


def test_metrics_and_their_labels_only_grow(seen):
    assert surface.lost(FOLDER, "metrics", seen.metrics) == []


def test_the_json_of_status_explain_get_and_fault_list_only_grows(seen):
    assert surface.lost(FOLDER, "json-cluster", seen.json) == []


def test_the_json_of_perf_only_grows(seen):
    assert surface.lost(FOLDER, "json-perf", seen.perf) == []


def test_the_launcher_gives_the_handle_that_the_released_demo_uses(seen):
    assert seen.through_the_launcher == {"same state": True, "same address": True, "nodes": 7}
