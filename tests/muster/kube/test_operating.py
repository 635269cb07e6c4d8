"""The dry run, `explain`, `record` and the Deployment, as commands on a real kube-apiserver."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.control_plane import kube_scheduler
from muster.checker.history import FaultMark, Write, load_history
from tests.apiserver_stub.samples import priority_class
from tests.apiserver_stub.served import MERGE, eventually, require
from tests.commands import muster, refusal, succeeds
from tests.muster.kube.clusters import LEASE, PODS, gang, nodes, pod
from tests.muster.kube.operating import READS, Audited, Command
from tests.support import ROOT, node

pytestmark = pytest.mark.slow

THEIRS = {"schedulerName": "default-scheduler"}
URGENT = {"priorityClassName": "urgent"}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    require("etcd", "kube-apiserver", "kube-scheduler")
    with Audited.started(tmp_path_factory.mktemp("kubernetes")) as started:
        started.create(priority_class("urgent", 100))
        yield started


def bind(kube, name, node):
    kube.rest.ok("POST", f"{PODS}/{name}/binding", {"metadata": {"name": name}, "target": {"name": node}})


@pytest.mark.parametrize("account", ["muster-reader", "muster"])
def test_the_audit_log_shows_no_write_during_a_dry_run_even_with_the_right_to_write(kube, tmp_path, account):
    def said():
        return {one["entry"].rpartition("/")[2]: one for one in dry_run.decisions()}

    kube.create(*nodes(3), pod("old", nodeName="n0", **THEIRS), pod("huge", 2), pod("lone", 0, **THEIRS))
    kube.create(*gang("coscheduling", "g", 3, **URGENT))
    kubeconfig, before = kube.kubeconfig_of(account), len(kube.audited())
    with Command("dry-run", tmp_path, "schedule", "--dry-run", "--kubeconfig", kubeconfig) as dry_run:
        eventually(lambda: len(said()) == 3)
        assert (said()["g"]["outcome"], said()["g"]["victims"]) == ("preempt", ["default/old"])
        assert (said()["huge"]["outcome"], said()["lone"]["outcome"]) == ("wait", "bind")
        kube.rest.ok("DELETE", f"{PODS}/old")
        eventually(lambda: said()["g"]["outcome"] == "bind")
        assert dry_run.get("/readyz") == (200, "ok")
        assert "muster_dry_run_pending_pods 5.0" in dry_run.get("/metrics")[1]
        dry_run.finish()
    assert all(one["dryRun"] for one in dry_run.decisions()) and " WARNING " not in dry_run.log.read_text()
    assert [one["gang"] for one in dry_run.decisions()].count("default/g") == 2
    requests = [
        one for one in kube.audited()[before:] if one["user"].get("username", "").endswith(f":{account}")
    ]
    assert requests and {one["verb"] for one in requests} <= set(READS)
    assert not [one for one in requests if "leases" in one["requestURI"]]
    assert kube.bound() == {} and kube.rest.call("GET", LEASE).code == 404


def test_explain_answers_for_kube_schedulers_pods_with_read_rights_alone(kube, tmp_path):
    def explain(target, *options):
        return succeeds("explain", target, "--kubeconfig", kube.reader_kubeconfig, *options)

    kube.create(*nodes(2), pod("old", nodeName="n0", **THEIRS), pod("huge", 2, **THEIRS))
    kube.create(*gang("coscheduling", "g", 2, schedulerName="nobody", **URGENT), *gang("kueue", "few", 3)[:1])
    found = json.loads(explain("podgroup/g", "--json"))
    assert (found["state"], found["scheduler"], found["wouldFit"]) == ("waiting", "nobody", 1)
    assert found["musterWould"]["victims"] == ["default/old"]
    assert "evict default/old, to make room on n" in explain("podgroup/g")
    assert "gated" in explain("pod/few-0") and "(1 of 3)" in explain("podgroup/few")
    assert "n0 (1)" in explain("pod/old")
    kube.create(pod("also", nodeName="n1", **URGENT), pod("urgent", **THEIRS, **URGENT))
    with kube_scheduler(tmp_path, kube.server.kubeconfig, json_client=False):
        eventually(lambda: kube.told_to_wait("huge") and "urgent" in kube.bound())
        eventually(lambda: "default/old: Preempted by" in explain("pod/urgent"))
    words = explain("pod/huge")
    assert "unschedulable" in words and "nvidia.com/gpu: needs 2 on one node, 0 free" in words
    assert "evicted" in explain("pod/old")
    assert 'did you mean "few"' in refusal("explain", "podgroup/fwe", "--kubeconfig", kube.reader_kubeconfig)
    stranger = kube.kubeconfig_with("stranger", token="wrong")
    assert "Unauthorized" in refusal("explain", "pod/huge", "--kubeconfig", stranger)


def recording(kube, directory, *options):
    arguments = ["record", directory / "history.gz", "--kubeconfig", kube.reader_kubeconfig, *options]
    recorder = Command("record", directory, *arguments)
    recorder.wait_for("recording to")
    return recorder


def verdict_of(directory):
    result = muster("check", directory / "history.gz", "--json")
    verdict = json.loads(result.stdout)
    assert result.returncode == (0 if verdict["ok"] else 1)
    return verdict


def test_a_recording_catches_wrong_binds_and_kube_schedulers_partial_gang(kube, tmp_path):
    (tmp_path / "cluster.yaml").write_text("scheduling: {partialGangTimeout: 1s}")
    secretive = pod("first", schedulerName="careless", annotations={"token": "hunter2"})
    secretive["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    with recording(kube, tmp_path, "--config", tmp_path / "cluster.yaml") as recorder:
        kube.create(*nodes(2), node("cordoned", unschedulable=True), secretive)
        kube.create(pod("second", schedulerName="careless"), pod("third", schedulerName="careless"))
        for name, where in (("first", "n0"), ("second", "n0"), ("third", "cordoned")):
            bind(kube, name, where)
        kube.create(*gang("coscheduling", "g", 2, **THEIRS))
        with kube_scheduler(tmp_path, kube.server.kubeconfig, json_client=False):
            eventually(lambda: kube.bound("g-"))
        # The gang's time, and the checker's grace, must pass on the recorder's clock.
        with pytest.raises(subprocess.TimeoutExpired):
            recorder.process.wait(7)
        recorder.finish()
    verdict = verdict_of(tmp_path)
    assert verdict["broken"] == {"room": 1, "node-rules": 1, "partial-gang": 1}
    assert "bound to n0 [careless]" in "".join(verdict["violations"][0]["story"])
    writes = [one for one in load_history(tmp_path / "history.gz") if isinstance(one, Write)]
    assert not any(b"hunter2" in bytes(write.object) for write in writes)


def test_a_recording_outlasts_a_restart_and_an_expired_watch_and_attributes_each_eviction(kube, tmp_path):
    kube.create(*nodes(4), *(pod(f"old-{index}", nodeName=f"n{index}", **THEIRS) for index in range(4)))
    kube.create(pod("unseen", schedulerName="by-hand"))
    with recording(kube, tmp_path) as recorder:
        recorder.process.send_signal(signal.SIGSTOP)
        kube.server.restart_apiserver()
        eventually(lambda: kube.rest.call("DELETE", f"{PODS}/old-0").code == 200)
        bind(kube, "unseen", "n0")
        kube.server.restart_apiserver()  # Its watches reach back only to its start.
        recorder.process.send_signal(signal.SIGCONT)
        recorder.wait_for("the watch of pods expired")
        kube.rest.ok("PATCH", "/api/v1/nodes/n0", {"spec": {"unschedulable": True}}, MERGE)
        kube.create(*gang("coscheduling", "g", 2, **URGENT))
        with Command("muster", tmp_path, "schedule", "--kubeconfig", kube.kubeconfig):
            eventually(lambda: len(kube.bound("g-")) == 2)
        kube.create(pod("urgent", **THEIRS, **URGENT))
        with kube_scheduler(tmp_path, kube.server.kubeconfig, json_client=False):
            eventually(lambda: "urgent" in kube.bound())
        recorder.finish()
    verdict, records = verdict_of(tmp_path), list(load_history(tmp_path / "history.gz"))
    assert verdict["ok"] and verdict["counts"]["evictions of another scheduler's pods"] == 2, verdict
    deletions = [
        (one.verb, one.writer) for one in records if isinstance(one, Write) and one.verb == "preempt"
    ]
    assert deletions == [("preempt", "muster")] * 2 + [("preempt", "default-scheduler")]
    assert "outage" in {one.kind for one in records if isinstance(one, FaultMark)}
    assert not (tmp_path / "history.gz.part").exists()
    again = ("record", tmp_path / "history.gz", "--kubeconfig", kube.reader_kubeconfig)
    assert "is not overwritten" in refusal(*again)


def test_the_deployments_command_schedules_under_its_service_account(tmp_path):
    require("etcd", "kube-apiserver")
    unshare = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["sh", "-c", " ".join([*unshare, "ip link set lo up"])], check=False).returncode:
        pytest.skip("this machine gives no network namespace")
    script = [sys.executable, "-m", "tests.muster.kube.as_deployed", Path(sys.executable).parent, tmp_path]
    assert subprocess.run([*unshare, *script], cwd=ROOT, check=False).returncode == 0
