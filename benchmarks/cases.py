"""What `make bench` runs, and the rows of the table that it prints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import msgspec

from benchmarks import rest_workloads

SUITE = Path(__file__).parent / "workloads" / "performance-config.yaml"


class Side(StrEnum):
    MUSTER = "muster"  # Muster's scheduler on Muster's API server
    KUBERNETES = "kubernetes"  # kube-scheduler on kube-apiserver and etcd
    MIXED = "mixed"  # `muster schedule` on kube-apiserver and etcd


@dataclass(frozen=True)
class Case:
    workload: str  # in SUITE
    sizes: dict[str, int] = field(default_factory=dict)  # the parameters that --scale shrinks
    agents: bool = False

    def params(self, scale: float) -> dict[str, int]:
        return {name: max(1, round(size * scale)) for name, size in self.sizes.items()}


def _case(workload: str, *scaled: str, agents: bool = False) -> Case:
    suite = msgspec.yaml.decode(SUITE.read_bytes())
    params = {f"{case['name']}/{one['name']}": one["params"] for case in suite for one in case["workloads"]}
    return Case(workload, {name: params[workload][name] for name in ("nodes", *scaled)}, agents)


_PODS = ("initPods", "measurePods")
CASES = {
    "basic": _case("SchedulingBasic/5000Nodes_10000Pods", *_PODS),
    "spreading": _case("TopologySpreading/5000Nodes_5000Pods", *_PODS),
    "anti-affinity": _case("SchedulingPodAntiAffinity/5000Nodes_2000Pods", *_PODS),
    "gangs-3": _case("GangScheduling/5000Nodes_3000x3", "gangs"),
    "gangs-1000": _case("GangScheduling/5000Nodes_9x1000", "gangSize"),
    "shapes": _case("InterleavedShapes/5000Nodes_1000Shapes", *_PODS, "shapes"),
    "agents": _case("SchedulingBasic/5000Nodes_10000Pods", *_PODS, agents=True),
    "idle-gang": _case("IdleGang/5000Nodes"),
    "idle-pod": _case("IdlePod/5000Nodes"),
    "large": _case("SchedulingBasic/50000Nodes_100000Pods", *_PODS),
    "backlog": _case("Backlog/5000Nodes_20000Unschedulable", *_PODS, "backlog"),
    "million": _case("SchedulingBasic/100000Nodes_1000000Pods", *_PODS),
}
KUBE_CONTROLLERS = {"rest-devices": ["resourceclaim-controller"]}  # by case: what it needs of Kubernetes' own
REST_CASES = {
    "rest-plain": rest_workloads.plain,
    "rest-apps": rest_workloads.apps,
    "rest-preemption": rest_workloads.preemption,
    "rest-volumes": rest_workloads.volumes,
    "rest-devices": rest_workloads.devices,
    "real-day": rest_workloads.real_day,
    "empty-day": rest_workloads.empty_day,
}
DEPLOYMENT, DIRECT_PODS, UNSPREAD_PODS = "deployment", "deployment-direct", "deployment-unspread"


class Run(msgspec.Struct, omit_defaults=True):
    """One run, in the terms of `muster perf --json`."""

    pods: int
    seconds: float
    cpu_s: dict[str, float]  # by role, over those seconds
    client_cpu_s: float = 0.0  # of the load generator
    running_seconds: float = 0.0
    memory_bytes: int = 0


@dataclass(frozen=True)
class Metric:
    of: Callable[[Run], float]
    form: str


def _scheduler_cpu_us(run: Run) -> float:
    return 1e6 * (run.cpu_s["scheduler"] + run.cpu_s.get("queue", 0.0)) / run.pods


def _latency_ms(pods_a_trial: int) -> Metric:
    return Metric(lambda run: 1e3 * run.seconds * pods_a_trial / run.pods, "{:,.1f} ms")


RATE = Metric(lambda run: run.pods / run.seconds, "{:,.0f} pods/s")
_START_RATE = Metric(lambda run: run.pods / run.running_seconds, "{:,.0f} pods/s")
_CPU = Metric(_scheduler_cpu_us, "{:,.0f} µs")
_MEMORY = Metric(lambda run: run.memory_bytes / 1e9, "{:.2f} GB")


@dataclass(frozen=True)
class Figure:
    """The median of a metric over the runs of one case on one side."""

    side: Side
    case: str
    metric: Metric = RATE


@dataclass(frozen=True)
class Row:
    """Shows `figure` and, where there is a `baseline`, that and the ratio of the two."""

    name: str
    comparison: str
    title: str
    figure: Figure
    baseline: Figure | None
    by_default: bool = True  # otherwise it runs only when --rows names it

    @property
    def figures(self) -> list[Figure]:
        return [self.figure, self.baseline] if self.baseline else [self.figure]


REST = "Through REST, one object a request: Muster against kube-scheduler, kube-apiserver and etcd"
REAL_DAY = "A real day, through REST: Muster against itself on an empty cluster"
WHOLE = "In batches: Muster's batch API against single creates on kube-scheduler, kube-apiserver and etcd"
SCHEDULER = "The scheduler alone: Muster's queue and scheduler against kube-scheduler"
SAME_SERVER = "Both on the same kube-apiserver and etcd: `muster schedule` against kube-scheduler"
CONTROLLED = "From apply to Running: Muster with a controller against itself with the same pods in batches"
ITSELF = "Muster against its own SchedulingBasic"


def _against_kubernetes(case: str, title: str, comparison: str = WHOLE) -> Row:
    return Row(case, comparison, title, Figure(Side.MUSTER, case), Figure(Side.KUBERNETES, case))


def _against_itself(case: str, title: str, metric: Metric = RATE) -> Row:
    return Row(case, ITSELF, title, Figure(Side.MUSTER, case, metric), Figure(Side.MUSTER, "basic"))


ROWS = [
    _against_kubernetes("rest-plain", "10,000 plain pods, 5,000 nodes", REST),
    _against_kubernetes(
        "rest-apps", "1,000 apps of 3 pods, each with its own anti-affinity, 1,000 nodes", REST
    ),
    _against_kubernetes("rest-preemption", "500 pods that each evict three, 1,000 full nodes", REST),
    _against_kubernetes("rest-volumes", "5,000 pods with a bound claim each, 1,000 nodes", REST),
    _against_kubernetes(
        "rest-devices", "5,000 pods with a device each, from a claim template, 1,000 nodes", REST
    ),
    Row(
        "real-day",
        REAL_DAY,
        "2,000 gangs of 4 that fit, on 5,000 busy nodes",
        Figure(Side.MUSTER, "real-day"),
        Figure(Side.MUSTER, "empty-day"),
    ),
    _against_kubernetes("basic", "SchedulingBasic, create to bound"),
    _against_kubernetes("spreading", "Topology spreading"),
    _against_kubernetes("anti-affinity", "Pod anti-affinity"),
    _against_kubernetes("shapes", "1,000 shapes, interleaved"),
    Row(
        "idle",
        WHOLE,
        "Idle cluster, create to bound: a gang of 8 against one pod",
        Figure(Side.MUSTER, "idle-gang", _latency_ms(8)),
        Figure(Side.KUBERNETES, "idle-pod", _latency_ms(1)),
    ),
    Row(
        "cpu",
        SCHEDULER,
        "CPU a pod in SchedulingBasic",
        Figure(Side.MUSTER, "basic", _CPU),
        Figure(Side.KUBERNETES, "basic", _CPU),
    ),
    Row(
        "same-server",
        SAME_SERVER,
        "SchedulingBasic, create to bound",
        Figure(Side.MIXED, "basic"),
        Figure(Side.KUBERNETES, "basic"),
    ),
    Row(
        DEPLOYMENT,
        CONTROLLED,
        "A Deployment of 10,000 replicas, against pods that a Service has spread alike",
        Figure(Side.MUSTER, DEPLOYMENT),
        Figure(Side.MUSTER, DIRECT_PODS),
    ),
    Row(
        UNSPREAD_PODS,
        CONTROLLED,
        "The same, against pods that are not spread",
        Figure(Side.MUSTER, DEPLOYMENT),
        Figure(Side.MUSTER, UNSPREAD_PODS),
    ),
    _against_itself("gangs-3", "3,000 gangs of 3"),
    _against_itself("gangs-1000", "9 gangs of 1,000"),
    _against_itself("agents", "With node agents, create to Running", _START_RATE),
    _against_itself("backlog", "Behind 20,000 unschedulable pods"),
    _against_itself("large", "50,000 nodes, 100,000 pods"),
    Row(
        "memory",
        ITSELF,
        "50,000 nodes, 100,000 pods: memory of all processes at the end",
        Figure(Side.MUSTER, "large", _MEMORY),
        None,
    ),
    Row(
        "million",
        ITSELF,
        "100,000 nodes, 1,000,000 pods: memory of all processes at the end",
        Figure(Side.MUSTER, "million", _MEMORY),
        None,
        by_default=False,
    ),
]
