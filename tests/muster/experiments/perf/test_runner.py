import json
from collections import Counter

import pytest
import yaml

from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload, workload_names
from muster.runtime.errors import ClusterFailed
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model.node import HOSTNAME
from tests.commands import refusal, succeeds
from tests.support import pod, shared_data, simulated

SUITES = [
    "affinity",
    "batching",
    "cpg",
    "default_preemption",
    "misc",
    "podgroup/basicscheduling",
    "podgroup/gangscheduling",
    "podgroup/tas",
    "topology_spreading",
    "workload_preemption",
]
NODES = {"opcode": "createNodes", "count": 2}
MEASURED = {"opcode": "createPods", "countParam": "$pods", "collectMetrics": True}


def suite(folder, *opcodes, **case):
    workloads = [{"name": "a/b", "params": {"pods": 6}, "featureGates": {"OpportunisticBatching": False}}]
    path = folder / "config.yaml"
    path.write_text(
        yaml.dump([{"name": "Case", "workloadTemplate": list(opcodes), "workloads": workloads, **case}])
    )
    return path


async def simulate(workload, **options):
    runner = Runner(workload, **options)
    config = workload.cluster_config(ClusterConfig(), agents=options.get("kubelets", False))
    async with Simulation(config) as cluster:
        measured = await runner.run(MusterBackend(cluster.client, config))
        return measured, await cluster.client.list("pods"), await cluster.client.list("nodes")


@pytest.mark.parametrize("name", SUITES)
@simulated
async def test_the_smallest_workload_of_each_upstream_case_runs(name):
    path = shared_data(f"scheduler_perf/{name}/performance-config.yaml")
    for case in yaml.load(path.read_text(), yaml.CSafeLoader):
        workload = load_workload(path, f"{case['name']}/{case['workloads'][0]['name']}")
        measured, pods, _ = await simulate(workload, timeout_s=120)
        assert 0 < measured.pods <= sum("nodeName" in one["spec"] for one in pods), workload.name


@simulated
async def test_opcodes_do_what_upstream_says(tmp_path):
    (tmp_path / "gated.yaml").write_text(yaml.dump(pod("g-{{.Index}}", schedulingGates=[{"name": "a.b/c"}])))
    (tmp_path / "node.yaml").write_text("{apiVersion: v1, kind: Node, metadata: {generateName: churn-}}")
    path = suite(
        tmp_path,
        NODES | {"count": 3, "labelNodePrepareStrategy": {"labelKey": "zone", "labelValues": ["x", "y"]}},
        {"opcode": "createNamespaces", "prefix": "set", "count": 2},
        {
            "opcode": "createPodSets",
            "count": 2,
            "namespacePrefix": "set",
            "createPodsOp": {"opcode": "createPods", "count": 2},
        },
        {"opcode": "createPods", "COUNT": 4, "podTemplatePath": "gated.yaml", "skipWaitToCompletion": True},
        {"opcode": "barrier", "stageRequirement": "Attempted"},
        {
            "opcode": "deletePods",
            "namespace": "namespace-3",
            "deletePodsPerSecond": 1,
            "skipWaitToCompletion": True,
        },
        {
            "opcode": "churn",
            "mode": "recreate",
            "number": 2,
            "templatePaths": ["node.yaml"],
            "intervalMilliseconds": 1000,
        },
        {"opcode": "sleep", "duration": "3.2s"},
        MEASURED | {"countMultiplierParam": "$pods", "signatureBatchSize": 30},
    )
    measured, pods, nodes = await simulate(load_workload(path, "Case/a/b"), kubelets=True)
    assert measured.pods == 36 and measured.running_seconds >= measured.seconds
    in_namespace = Counter(one["metadata"]["namespace"] for one in pods)
    assert in_namespace == {"set-0": 2, "set-1": 2, "namespace-3": 1, "namespace-8": 36}
    last = [one for one in pods if one["metadata"]["namespace"] == "namespace-8"]
    assert Counter((one["metadata"]["labels"]["signature"], one["status"]["phase"]) for one in last) == {
        ("signature-label-0", "Running"): 30,
        ("signature-label-1", "Running"): 6,
    }
    churned, *made = (one["metadata"] for one in nodes)
    assert churned["name"] == "churn-6-0-1"
    assert [(one["labels"]["zone"], one["labels"][HOSTNAME]) for one in made] == [
        (zone, one["name"]) for zone, one in zip("xyx", made, strict=True)
    ]


@simulated
async def test_pods_that_never_fit_fail_the_run(tmp_path):
    workload = load_workload(suite(tmp_path, NODES, MEASURED), "Case/a/b", {"pods": 81})
    with pytest.raises(ClusterFailed, match="80 of 81 measured pods"):
        await simulate(workload)


def test_gates_are_mapped_or_noted(tmp_path):
    gates = {"OpportunisticBatching": True, "CompositePodGroup": True, "SchedulerAsyncAPICalls": False}
    path = suite(tmp_path, featureGates=gates)
    workload = load_workload(path, *workload_names(path))
    config = workload.cluster_config(ClusterConfig())
    assert (config.feature_gates.opportunistic_batching, config.feature_gates.generic_workload) == (
        False,
        True,
    )
    assert (config.node_pools, config.node_agents) == ([], 0)
    assert workload.ignored_gates() == ["SchedulerAsyncAPICalls=false"]


@pytest.mark.parametrize(
    ("opcode", "message"),
    [
        ({"opcode": "createResourceClaims"}, "createResourceClaims needs dynamic resource allocation"),
        (MEASURED | {"persistentVolumeTemplatePath": "a"}, "needs volumes"),
        ({"opcode": "createPod"}, 'did you mean "createPods"'),
        (NODES | {"nodeTemplate": "a"}, 'did you mean "nodeTemplatePath"'),
        (NODES | {"count": -1}, "count: invalid value -1"),
        (MEASURED | {"countParam": "$pod"}, 'no parameter "pod"'),
        (MEASURED | {"countMultiplier": 10**6}, "more than the limit"),
        (MEASURED | {"podTemplatePath": "absent.yaml"}, "absent.yaml: cannot be read"),
        (MEASURED | {"skipWaitToCompletion": True}, "exclude each other"),
    ],
)
def test_a_wrong_workload_is_refused_before_a_cluster_starts(tmp_path, opcode, message):
    assert message in refusal("perf", suite(tmp_path, opcode), "Case/a/b", "--state", tmp_path / "state")
    assert not (tmp_path / "state").exists()


def test_an_unknown_workload_names_the_nearest(tmp_path):
    assert 'did you mean "Case/a/b"' in refusal("perf", suite(tmp_path), "Case/a/c")


@pytest.mark.cluster
def test_the_command_reports_the_measured_window(tmp_path):
    path = suite(tmp_path, NODES, {"opcode": "createPods", "count": 3}, MEASURED)
    result = json.loads(succeeds("perf", path, "Case/a/b", "--param", "pods=50", "--json"))
    assert result["pods"] == 50
    assert result["pods_per_s"] == pytest.approx(50 / result["seconds"], rel=0.05)
    assert result["cpu_s"].keys() == {"apiserver", "queue", "scheduler", "controllers"}
