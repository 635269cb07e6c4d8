"""What is done with this folder's files, both to record the release and to test the current code."""

import asyncio
import gzip
import json
import shutil
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from muster.launcher import connect, launch

from .. import surface
from ..running import cluster_in, json_of, muster, settled
from .dialects import DIALECTS, native, pod, pod_spec

FOLDER = Path(__file__).parent
GANG_PODS = 2 * len(DIALECTS)


def in_phase(phase, pods):
    return {name for name, one in pods.items() if one["status"]["phase"] == phase}


def history_without_a_gang_member(scratch):
    """The released history, less the write that binds one member of a gang."""
    lines = gzip.decompress((FOLDER / "history.jsonl.gz").read_bytes()).splitlines(keepends=True)
    kept = []
    for line in lines:
        record = json.loads(line)
        if record.get("key") != "default/dialect-volcano-0" or record.get("verb") == "create":
            kept.append(line)
    (scratch / "damaged.jsonl").write_bytes(b"".join(kept))
    return scratch / "damaged.jsonl"


def check_keys(scratch):
    broken = json.loads(muster("check", history_without_a_gang_member(scratch), "--json").stdout)
    return surface.json_keys(broken, "check")


def replay_keys(scratch):
    return surface.json_keys(json_of("replay", FOLDER / "trace.csv", "--nodes", 8, "--check"), "replay")


def compare_keys(scratch):
    policies = "priority,fifo,largest-first,backfill"
    found = json_of("compare", FOLDER / "trace.csv", "--nodes", 8, "--policy", policies)
    return surface.json_keys(found, "compare")


def find_rate_keys(scratch):
    job_class = {"name": "a", "arrivals": {"kind": "steady", "rate": 1, "for": 4}, "runFor": 1}
    scenario = {
        "cluster": {"nodePools": [{"name": "one", "resources": {"cpu": 1}}]},
        "jobs": [job_class | {"requests": {"cpu": 1}}],
    }
    (scratch / "rate.json").write_text(json.dumps(scenario))
    found = json_of("run", scratch / "rate.json", "--sim", "--find-rate", "500ms")
    return surface.json_keys(found["search"], "run.search")


def fuzz_keys(scratch):
    return surface.json_keys(json_of("fuzz", "--seeds", "0:1", "--out", scratch), "fuzz")


def perf_keys(scratch):
    (scratch / "cluster.yaml").write_text("nodeAgents: 1")
    found = json_of("perf", FOLDER / "perf.yaml", "Tiny/2Pods", "--agents", "-c", scratch / "cluster.yaml")
    return surface.json_keys(found, "perf") | surface.json_keys(
        json_of("perf", FOLDER / "perf.yaml"), "listing"
    )


# By section of the record. `muster run` has results.json, and the commands that need a cluster have `reopen`.
JSON_OUTPUTS = {
    "json-check": check_keys,
    "json-replay": replay_keys,
    "json-compare": compare_keys,
    "json-find-rate": find_rate_keys,
    "json-fuzz": fuzz_keys,
}


def reopen(scratch, wanted_metrics=frozenset()):
    """Starts a cluster from the released state directory, puts it to work, and returns what was seen."""
    state, seen = scratch / "state", SimpleNamespace()
    with tarfile.open(FOLDER / "state.tar.gz") as archive:
        archive.extractall(state, filter="data")
    shutil.copy(state / "faults" / "active.json", scratch)
    with cluster_in(state) as cluster:
        seen.objects = cluster.objects()
        seen.through_the_launcher = asyncio.run(_through_the_launcher(cluster))
        seen.discovery = surface.discovery(cluster)
        seen.explained = [_explain_once_tried(cluster, name) for name in ("reserving", "waiting-v1beta1")]
        seen.metrics = surface.metrics(cluster.text("/metrics"))
        seen.before_room = cluster.pods()

        # Faults end with their cluster, so the table is read only where a running cluster has it.
        seen.faults_at_start = cluster.json_of("fault", "list")
        (state / "faults").mkdir(exist_ok=True)
        shutil.copy(scratch / "active.json", state / "faults")
        seen.faults = cluster.json_of("fault", "list")
        cluster.run("fault", "heal")
        seen.faults_after_healing = cluster.json_of("fault", "list")

        cluster.run("delete", "pods", "--selector", "in-the-way", "--grace-period", 0)
        seen.after_room = settled(cluster.pods, lambda pods: not in_phase("Pending", pods) - {"gated"})

        _preempt(cluster)
        seen.explained += [cluster.json_of("explain", target) for target in ("pod/urgent", "job/running-job")]
        seen.json = _json_keys(cluster, seen)
        seen.metrics = settled(
            lambda: seen.metrics | surface.metrics(cluster.text("/metrics")), wanted_metrics.issubset
        )
        seen.perf = _perf_keys_on(cluster, scratch)
        seen.metrics_page = cluster.text("/metrics")
    return seen


async def _through_the_launcher(cluster):
    async with connect(cluster.state) as handle:
        return {
            "same state": handle.state.path == cluster.state,
            "same address": handle.url in handle.kubeconfig.read_text(),
            "nodes": len(await handle.client.list("nodes")),
        }


def _explain_once_tried(cluster, group):
    return settled(
        lambda: cluster.json_of("explain", f"podgroup/{group}"),
        lambda found: found.get("recentAttempts") and found.get("rejectedBy"),
    )


def _preempt(cluster):
    """A pod and a gang each evict, which gives the metrics of preemption their labels."""
    spec = pod_spec("example.com/spare", 100)
    racked = {"schedulingConstraints": {"topology": [{"key": "cortex/topology-rack"}]}}
    cluster.apply([pod("urgent", spec), *native("urgent-gang", spec, **racked)])
    pods = settled(lambda: cluster.pods("urgent"), lambda pods: len(in_phase("Running", pods)) == 3)
    assert len(in_phase("Running", pods)) == 3, pods


def _perf_keys_on(cluster, scratch):
    """`muster perf` is lent this cluster in place of starting one, which would cost as much again."""
    json_of("perf", FOLDER / "perf.yaml")  # imports the command
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("muster.") and vars(module).get("launch") is launch:
                patches.enter_context(mock.patch.object(module, "launch", lambda *_: connect(cluster.state)))
        return perf_keys(scratch)


def _json_keys(cluster, seen):
    status = cluster.json_of("status")
    lines = surface.json_keys(status | {"components": []}, "status")
    for component in status["components"]:
        lines |= surface.json_keys(component, f"status.components[{component['role']}]")
    for found in seen.explained:
        lines |= surface.json_keys(found, "explain")
    listed = cluster.json_of("get", "nodes")
    return (
        lines
        | surface.json_keys(listed | {"items": []}, "get")
        | surface.json_keys(seen.faults, "fault list")
    )
