"""The real kube-controller-manager against Muster's API server, in place of Muster's own controllers."""

import time
from contextlib import contextmanager

import pytest

from benchmarks.control_plane import Program
from muster.checker import check
from muster.checker.history import Ending, Header, history_lines, parse_history
from tests.apiserver_stub.served import MERGE, STRATEGIC, Served, eventually, require
from tests.support import condition

pytestmark = pytest.mark.slow
PODS = "/api/v1/namespaces/default/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
CONTAINERS = [{"name": "main", "image": "one", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
WEB = {
    "replicas": 3,
    "selector": {"matchLabels": {"app": "web"}},
    "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": CONTAINERS}},
}
TRAIN = {
    "parallelism": 2,
    "completions": 4,
    "completionMode": "Indexed",
    "template": {
        "metadata": {"annotations": {"muster/run-for": "1s"}},
        "spec": {"restartPolicy": "Never", "containers": CONTAINERS},
    },
}
SETTINGS = {
    "nodeAgents": 1,
    "schedulers": 1,
    "controllers": {"disabled": ["*"]},
    "apiServer": {"history": True},
}


@contextmanager
def controller_manager(cluster):
    """With its default controllers, and its default client, which sends protobuf."""
    arguments = [f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
    arguments.append(f"--flex-volume-plugin-dir={cluster.directory}")  # Or it makes one under /usr.
    program = Program("kube-controller-manager", cluster.directory, arguments)
    try:
        yield program
    finally:
        program.stop()


def test_it_rolls_a_deployment_out_completes_a_job_and_collects_both(tmp_path):
    require("kube-controller-manager")
    with Served(tmp_path, **SETTINGS) as cluster, controller_manager(cluster) as manager:
        rest = cluster.rest

        def running():
            pods = rest.get(f"{PODS}?labelSelector=app")["items"]
            return [(pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in pods]

        room = {"capacity": {"nvidia.com/gpu": 8, "pods": 110}}
        rest.ok("POST", "/api/v1/nodes", {"metadata": {"name": "n"}, "status": room})
        rest.ok("POST", DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": WEB})
        rest.ok("POST", JOBS, {"metadata": {"name": "train"}, "spec": TRAIN})
        eventually(lambda: rest.get(f"{DEPLOYMENTS}/web")["status"].get("availableReplicas") == 3)
        update = {"template": {"spec": {"containers": [{"name": "main", "image": "two"}]}}}
        rest.ok("PATCH", f"{DEPLOYMENTS}/web", {"spec": update}, STRATEGIC)
        rest.ok("PATCH", f"{DEPLOYMENTS}/web/scale", {"spec": {"replicas": 2}}, MERGE)
        eventually(lambda: running() == [("two", "Running")] * 2)
        eventually(lambda: condition(rest.get(f"{JOBS}/train"), "Complete"))
        assert rest.get(f"{JOBS}/train")["status"]["completedIndexes"] == "0-3"
        rest.ok("DELETE", f"{DEPLOYMENTS}/web")
        rest.ok("DELETE", f"{JOBS}/train")
        eventually(lambda: not rest.get(PODS)["items"])
    lines = history_lines(
        Header(config=cluster.config), [], [], cluster.disk.history, Ending(time=time.time())
    )
    verdict = check(parse_history(lines))
    assert verdict.ok, verdict.to_plain()
    log = manager.log.read_text()
    assert "from protobuf" not in log and "Failed to watch" not in log
