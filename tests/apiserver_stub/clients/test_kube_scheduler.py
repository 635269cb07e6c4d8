"""The real kube-scheduler against Muster's API server."""

import pytest

from benchmarks.control_plane import kube_scheduler
from tests.apiserver_stub.samples import path_of, priority_class
from tests.apiserver_stub.served import eventually, require
from tests.support import condition, node, pod

pytestmark = pytest.mark.cluster
PODS = "/api/v1/namespaces/default/pods"


def test_it_binds_explains_and_preempts(served):
    require("kube-scheduler")
    rest = served.rest

    def create(*manifests):
        for manifest in manifests:
            rest.ok("POST", path_of(manifest), manifest)

    def reasons():
        return {event["reason"] for event in rest.get("/api/v1/events")["items"]}

    create(node("n"), priority_class("high", 10), pod("low"))
    with kube_scheduler(
        served.directory, served.kubeconfig, json_client=False, leaderElection={"leaderElect": True}
    ) as scheduler:
        eventually(lambda: rest.get(f"{PODS}/low")["status"]["phase"] == "Running")
        create(pod("late"))
        why = eventually(lambda: condition(rest.get(f"{PODS}/late"), "PodScheduled"))
        assert why["message"].startswith("0/1 nodes are available: 1 Insufficient nvidia.com/gpu.")
        create(pod("urgent", priorityClassName="high"))
        eventually(lambda: rest.get(f"{PODS}/urgent")["spec"].get("nodeName") == "n")
        assert rest.call("GET", f"{PODS}/low").code == 404
        eventually(lambda: reasons() >= {"Scheduled", "FailedScheduling", "Preempted", "LeaderElection"})
    assert [line for line in scheduler.log.read_text().splitlines() if line.startswith("E")] == []
