"""The settings of cluster.yaml, which every component receives whole."""

from typing import Annotated, Any, Literal

import msgspec

from muster_core.model.node import ZONE
from muster_core.model.quota.transformations import Transformation


class Duration(float):
    """Seconds. In a file: "30s", "5m" or a bare number."""


class Section(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Base of every block of settings in a file: keys are camelCase, and an unknown one is an error."""


Count = Annotated[int, msgspec.Meta(ge=0, le=100_000)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e6)]  # a second
Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]


class FeatureGates(Section, frozen=True, kw_only=True, rename="pascal"):
    generic_workload: bool = True
    gang_scheduling: bool = True
    workload_scheduling_cycle: bool = True
    opportunistic_batching: bool = True
    atomic_gang_bind: bool = True
    delayed_preemption: bool = True


class Autoscale(Section, frozen=True, kw_only=True):
    min: Count = 0
    max: Count
    startup_takes: Duration = Duration(120)
    startup_jitter: Duration = Duration(0)  # each node takes up to this much longer
    startup_failure_rate: Annotated[float, msgspec.Meta(ge=0, le=0.9)] = 0.0
    idle_for: Duration = Duration(600)


class PoolDevices(Section, frozen=True, kw_only=True):
    """The pool's GPUs are published in ResourceSlices, and not as a resource."""

    driver: str = ""  # and the name of their DeviceClass. By default gpu.nvidia.com for nvidia.com/gpu.
    shared: bool = False
    attributes: dict[str, bool | int | str] = {}
    capacity: dict[str, str | int] = {}


class NodePool(Section, frozen=True, kw_only=True):
    """`count` equal nodes, dealt into racks and zones."""

    name: str
    count: Count = 1
    resources: dict[str, str | int | float] = {}
    labels: dict[str, str] = {}
    taints: list[dict[str, str]] = []
    zones: list[str] = []
    nodes_per_rack: Count = 0  # 0: no rack label
    racks_per_block: Count = 0  # 0: no block label
    price_per_hour: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None  # of one node
    autoscale: Autoscale | None = None
    devices: PoolDevices | None = None


class Topology(Section, frozen=True, kw_only=True):
    levels: tuple[str, ...] = (ZONE, "cortex/topology-zone", "cortex/topology-block", "cortex/topology-rack")


class QueueSettings(Section, frozen=True, kw_only=True):
    order: Literal["priority", "largest-first", "fifo"] = "priority"
    initial_backoff: Duration = Duration(1)
    max_backoff: Duration = Duration(10)
    flush_after: Duration = Duration(300)  # retry what no event has woken for this long; 0: never
    flush_when_idle: bool = True  # False: not again while nothing changes, unless a plugin may read anything
    lease_timeout: Duration = Duration(10)  # a scheduler that is silent for this long is presumed dead


class SchedulingSettings(Section, frozen=True, kw_only=True):
    names: tuple[str, ...] = ("default-scheduler", "muster")
    # A KubeSchedulerConfiguration. A path in the file; components get the loaded document.
    configuration: str | dict[str, Any] | None = None
    permit_timeout: Duration = Duration(300)
    partial_gang_timeout: Duration = Duration(30)  # per-pod binding: complete or roll back by then
    broken_gang_timeout: Duration = Duration(300)  # release an `all` group that stays below minCount
    preemption_timeout: Duration = Duration(120)
    reserve_after: Duration | None = Duration(60)  # None: no reservations
    reserve_timeout: Duration = Duration(900)  # how long a reservation waits for a pod of unknown run time


class QuotaSettings(Section, frozen=True, kw_only=True):
    fair_sharing: bool = False
    usage_half_life: Duration | None = None  # if set, those who borrow take turns by their recent use
    transformations: tuple[Transformation, ...] = ()


class NodeLifecycle(Section, frozen=True, kw_only=True):
    heartbeat_interval: Duration = Duration(10)
    grace_period: Duration = Duration(40)
    default_toleration: Duration = Duration(300)
    # Evictions are paced once any of these is set. The others then have Kubernetes' defaults.
    node_eviction_rate: Rate | None = None
    secondary_node_eviction_rate: Rate | None = None
    unhealthy_zone_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    large_cluster_size_threshold: Count | None = None


class VolumeSettings(Section, frozen=True, kw_only=True):
    default_class: Annotated[str, msgspec.Meta(pattern="^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")] = (
        "standard"
    )
    provision_takes: Duration = Duration(1)


class ApiServerSettings(Section, frozen=True, kw_only=True):
    port: Port = 0  # of the REST front end; 0: a free one
    history: bool = False  # keep every write, for `muster check`
    watch_window: Annotated[int, msgspec.Meta(ge=1)] = 100_000  # writes that a watch may fall behind
    storage_limit_mib: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(
        default=2048, name="storageLimitMiB"
    )


ControllerName = Literal[
    "autoscaler",
    "daemonset",
    "deployment",
    "device-driver",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "jobset",
    "leaderworkerset",
    "mpijob",
    "node-lifecycle",
    "persistentvolume-binder",
    "pod-garbage-collector",
    "podgroup-protection",
    "podgroup-status",
    "podgroupset",
    "pytorchjob",
    "queue-status",
    "queued-workloads",
    "raycluster",
    "rayjob",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "statefulset",
    "taint-eviction",
    "tfjob",
    "volcano-job",
    "volume-protection",
    "volume-provisioner",
]


class ControllerSettings(Section, frozen=True, kw_only=True):
    disabled: tuple[ControllerName | Literal["*"], ...] = ()
    readers: tuple[str, ...] = ()  # of more kinds of workload: "file.py:Class" or "package.module:Class"

    def runs(self, name: str) -> bool:
        return name not in self.disabled and "*" not in self.disabled


class ClusterConfig(Section, frozen=True, kw_only=True):
    node_pools: list[NodePool] | None = None  # None: the built-in pools
    node_agents: Annotated[int, msgspec.Meta(ge=0, le=64)] = 2
    schedulers: Annotated[int, msgspec.Meta(ge=0, le=64)] = 1
    feature_gates: FeatureGates = FeatureGates()
    topology: Topology = Topology()
    queue: QueueSettings = QueueSettings()
    scheduling: SchedulingSettings = SchedulingSettings()
    quota: QuotaSettings = QuotaSettings()
    node_lifecycle: NodeLifecycle = NodeLifecycle()
    volumes: VolumeSettings = VolumeSettings()
    api_server: ApiServerSettings = ApiServerSettings()
    controllers: ControllerSettings = ControllerSettings()

    @property
    def autoscaled_pools(self) -> list[NodePool]:
        pools = self.node_pools if self.controllers.runs("autoscaler") else None
        return [pool for pool in pools or () if pool.autoscale]


def without_heartbeats(config: ClusterConfig) -> ClusterConfig:
    """Settings under which idle time costs nothing. Lost nodes are still noticed, but a dead agent is not."""
    replace = msgspec.structs.replace
    return replace(
        config,
        node_lifecycle=replace(config.node_lifecycle, heartbeat_interval=Duration(0)),
        queue=replace(config.queue, flush_when_idle=False),
    )
