"""Makes this folder's generated files. Only the release may run it: see ../README.md."""

import gzip
import io
import json
import re
import socket
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

import muster

from .. import surface
from ..running import cluster_in, settled, succeeds
from . import observe
from .dialects import every_dialect, job, manifest, native, pod, pod_spec
from .observe import FOLDER, GANG_PODS, in_phase

RELEASE = "d72885b"
SOURCE = Path(muster.__file__).parent.parent
# Whatever is under way in the state directory takes this long, so it is still under way when a test opens it.
AGES_S = 60 * 365 * 86400

PYTHON_NAMES = {
    "muster.plugins": """
        PreEnqueue.pre_enqueue QueueSort.sort_key PreFilter.pre_filter Filter.filter PostFilter.post_filter
        Score.score Score.normalize Reserve.reserve Reserve.unreserve Permit.permit Bind.bind
        PlacementGenerate.placements PlacementScore.score_placements Filter.reads Filter.wake_on Score.reads
        Pod.key Pod.name Pod.uid Pod.labels Pod.annotations Pod.node Pod.manifest
        Nodes.allocatable Nodes.requested Nodes.map_label
        QueuedEntry.priority QueuedEntry.pods QueuedEntry.running QueuedEntry.age
        Candidates.codes Candidates.capacity Candidates.wanted
        Rejection.nodes Rejection.reason Rejection.resolvable
        Reads.CLUSTER Reads.ROOM Reads.NODES Wake.ANYTHING Wake.ROOM Ints
    """,
    "muster.launcher": """
        launch connect start_detached stop ClusterFailed StateDir
        Cluster.members Cluster.pids Cluster.memory_bytes Cluster.send_signal Cluster.statuses
        Cluster.wait_ready Cluster.wait_stopped
    """,
    "muster.cluster_config": "load_config parse_config",
    "muster.pytest_plugin": "RunningCluster.kubeconfig RunningCluster.url RunningCluster.state_dir",
}


def main():
    commit = subprocess.check_output(["git", "-C", SOURCE, "describe", "--always", "--dirty"], text=True)
    assert commit.strip() == RELEASE, f"this Python has Muster at {commit}"
    (FOLDER / "surface").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        make_run()
        make_state(scratch / "made")
        record_surface(scratch)
    refuse_traces_of_this_machine(scratch)


def make_run():
    manifests = json.loads(json.dumps(every_dialect("dialect", pod_spec("nvidia.com/gpu", 10))))
    (FOLDER / "dialects.yaml").write_text(yaml.safe_dump_all(manifests, default_flow_style=None))
    history = FOLDER / "history.jsonl.gz"
    outputs = ["--json", "--history", history, "--csv", FOLDER / "jobs.csv"]
    results = succeeds("run", FOLDER / "scenario.yaml", "--sim", *outputs)
    (FOLDER / "results.json").write_text(results.replace(f"{FOLDER}/", ""))
    (FOLDER / "verdict.json").write_text(succeeds("check", history, "--json"))


def make_state(state):
    def pool(name, count, each):
        return {"name": name, "count": count, "resources": {f"example.com/{name}": each}, "nodesPerRack": 2}

    settings = {
        "nodePools": [
            pool("running", 2, GANG_PODS // 2),
            pool("nominated", 2, GANG_PODS // 2),
            pool("waiting", 2, GANG_PODS // 2 + 1),
            pool("spare", 1, 3),
        ],
        "nodeAgents": 1,
        "scheduling": {"preemptionTimeout": AGES_S, "reserveAfter": "1s"},
        "apiServer": {"history": True},
    }
    state.with_name("settings.json").write_text(json.dumps(settings))
    with cluster_in(state, "--config", state.with_name("settings.json")) as cluster:
        fill(cluster)
        cluster.run("fault", "inject", "slow-disk", "delay=1ms")
        cluster.run("fault", "inject", "refuse-pods", "node=running-*", "name=nobody", "rate=0.5")
        cluster.run(
            "fault", "inject", "api-error", "verbs=create,apply", "resource=services", "times=1", "code=403"
        )
        with suppress(AssertionError):  # The refusal marks the fault as fired.
            cluster.apply([manifest("v1", "Service", "refused", spec={"ports": [{"port": 80}]})])
        assert cluster.json_of("fault", "list")["faults"][-1]["fired"]
        (FOLDER / "fault-list.json").write_text(cluster.run("fault", "list", "--json"))
        objects = json.dumps(cluster.objects(), indent=1, sort_keys=True).encode()
    (FOLDER / "objects.json.gz").write_bytes(gzip.compress(objects, mtime=0))
    with tarfile.open(FOLDER / "state.tar.gz", "w:gz") as archive:
        for name in ("state.json", "objects.db", "objects.db-wal", "faults/active.json"):
            if (state / name).exists():
                entry = tarfile.TarInfo(name)  # with no owner and no time
                entry.size = (state / name).stat().st_size
                archive.addfile(entry, io.BytesIO((state / name).read_bytes()))


def fill(cluster):
    def wait_for(prefix, count, holds):
        def matching():
            return [name for name, one in cluster.pods(prefix).items() if holds(one["status"])]

        assert len(settled(matching, lambda names: len(names) == count)) == count, cluster.pods(prefix)

    in_the_way = {"labels": {"in-the-way": "true"}}
    slow = {"annotations": {"muster/stop-takes": f"{AGES_S}s"}}
    victim = pod_spec("example.com/nominated", 0) | {"terminationGracePeriodSeconds": AGES_S}
    blocker = pod_spec("example.com/waiting", 1000, GANG_PODS // 2 + 1)
    (finished,) = job("finished", pod_spec("cpu", 0))
    finished["spec"]["template"]["metadata"] = {"annotations": {"muster/run-for": "1s"}}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
    cluster.apply(
        [
            manifest("v1", "Namespace", "team-b"),
            manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100),
            manifest("v1", "Service", "kept", spec={"selector": {"app": "kept"}, "ports": [{"port": 80}]}),
            manifest("policy/v1", "PodDisruptionBudget", "kept", spec=budget),
            pod("kept", pod_spec("cpu", 0), namespace="team-b", annotations={"note": "naïve 日本語"}),
            pod("kept", pod_spec("cpu", 0) | {"futureField": {"kept": True}}, labels={"app": "kept"}),
            pod("gated", pod_spec("cpu", 0) | {"schedulingGates": [{"name": "example.com/review"}]}),
            finished,
            *every_dialect("running", pod_spec("example.com/running", 10)),
            *(pod(f"victim-{index}", victim, **in_the_way, **slow) for index in range(GANG_PODS)),
            *(pod(f"blocker-{index}", blocker, **in_the_way) for index in range(2)),
            *(pod(f"spare-{index}", pod_spec("example.com/spare", 0)) for index in range(3)),
        ]
    )
    wait_for("", 2 * GANG_PODS + 6, lambda status: status["phase"] == "Running")
    wait_for("finished", 2, lambda status: status["phase"] == "Succeeded")
    cluster.apply(every_dialect("nominated", pod_spec("example.com/nominated", 100)))
    wait_for("nominated", GANG_PODS, lambda status: status.get("nominatedNodeName"))
    # Only the first blocked gang in the queue reserves.
    cluster.apply(native("reserving", pod_spec("example.com/waiting", 200)))
    wait_for("reserving", 2, lambda status: status.get("nominatedNodeName"))
    cluster.apply(every_dialect("waiting", pod_spec("example.com/waiting", 10)))
    wait_for("waiting", GANG_PODS, lambda status: status.get("conditions"))
    settled(cluster.objects, lambda objects: objects == cluster.objects())
    assert len(in_phase("Pending", cluster.pods())) == 2 * GANG_PODS + 3


def record(section, lines):
    typed = {line.rpartition(": ")[0] for line in lines}  # "key: type" implies "key"
    (FOLDER / "surface" / f"{section}.txt").write_text("".join(f"{line}\n" for line in sorted(lines - typed)))


def record_surface(scratch):
    from muster.checker.verdict import INVARIANTS

    names = {f"{module}:{name}" for module, listed in PYTHON_NAMES.items() for name in listed.split()}
    names |= {name.rpartition(".")[0] for name in names if "." in name.partition(":")[2]}
    assert names <= surface.python(names)
    record("python", surface.python(names))
    record("pytest", surface.pytest_fixtures())
    record("commands", surface.commands())
    record("protobuf", surface.protobuf(SOURCE / "proto"))
    record("invariants", set(INVARIANTS))
    record("config", config_keys())
    for section, keys in observe.JSON_OUTPUTS.items():
        record(section, keys(scratch))
    record("json-perf", observe.perf_keys(scratch))
    seen = observe.reopen(scratch)
    record("discovery", seen.discovery)
    record("metrics", seen.metrics | surface.metrics(seen.metrics_page))
    record("json-cluster", seen.json)


def config_keys():
    """Every key that the release's types take, in a scenario and in the cluster.yaml within it."""
    from muster.scenario.format import Scenario

    def walk(kind, path):
        if isinstance(kind, msgspec.inspect.StructType):
            path += f"<{kind.tag}>" if kind.tag else ""
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from walk(field.type, f"{path}.{field.encode_name}")
        elif isinstance(kind, msgspec.inspect.UnionType):
            for one in kind.types:
                name = getattr(getattr(one, "cls", None), "__name__", "")
                yield from walk(one, name.lower() if name in ("Distribution", "Range") else path)
        elif isinstance(kind, msgspec.inspect.ListType):
            yield from walk(kind.item_type, "expect[]" if path.endswith(".expect") else f"{path}[]")

    keys = {key.removeprefix(".") for key in walk(msgspec.inspect.type_info(Scenario), "")} | {"preset"}
    return keys - {"timeline[].fault<restart>.for", "timeline[].fault<restart>.point"}  # which it refuses


def refuse_traces_of_this_machine(scratch):
    traces = [str(SOURCE), str(FOLDER), str(scratch), f"{Path.home()}/", "PRIVATE KEY"]
    pattern = "|".join([*map(re.escape, traces), rf"\b{re.escape(socket.gethostname())}\b"])
    for path in FOLDER.rglob("*"):
        if path.is_file() and path.suffix not in (".py", ".pyc"):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            assert not re.search(pattern.encode(), data), path


if __name__ == "__main__":
    main()
