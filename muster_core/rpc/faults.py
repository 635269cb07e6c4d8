"""Every fault that can be injected, as it is written in a scenario and as components receive it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec

from muster_core.config import Duration, Section

CLIENT = "client"  # as one end of a link: the scenario runner's own calls

NODE_CRASHED = "NodeCrashed"  # the reason in the status of a pod that died with its node

Rate = Annotated[float, msgspec.Meta(gt=0, le=1)]
Times = Annotated[int, msgspec.Meta(ge=1)]


class _Fault(Section, frozen=True, kw_only=True, tag_field="kind"):
    duration: Duration | None = msgspec.field(default=None, name="for")  # None: until it is healed

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class ProcessFault(_Fault, frozen=True, kw_only=True):
    target: str  # a component, or a role for all of its components
    point: str = ""  # strike the first one that reaches this checkpoint, not at once


class Kill(ProcessFault, frozen=True, kw_only=True, tag="kill"):
    """SIGKILL. The component comes back at once, or when `for` has passed."""


class Pause(ProcessFault, frozen=True, kw_only=True, tag="pause"):
    """SIGSTOP, then SIGCONT when healed."""


class Restart(ProcessFault, frozen=True, kw_only=True, tag="restart"):
    """Kills the components of a role in turn, each when the one before is ready again."""


class SlowCycles(_Fault, frozen=True, kw_only=True, tag="slow-cycles"):
    """Scheduling cycles take longer, and their process does nothing else meanwhile."""

    delay: Duration
    target: str = "scheduler"
    name: str = "*"  # of the pod or the group


class LinkFault(_Fault, frozen=True, kw_only=True):
    """Strikes the calls that `source` makes to `target`."""

    source: str = "*"
    target: str = "*"


class Delay(LinkFault, frozen=True, kw_only=True, tag="delay"):
    """Requests arrive late, even after the caller has given up."""

    delay: Duration
    jitter: Duration = Duration(0)


class Loss(LinkFault, frozen=True, kw_only=True, tag="loss"):
    """Requests never arrive."""

    rate: Rate = 1.0


class LoseReplies(LinkFault, frozen=True, kw_only=True, tag="lose-replies"):
    """Requests are carried out, and the caller never hears of it."""

    rate: Rate = 1.0


class Duplicate(LinkFault, frozen=True, kw_only=True, tag="duplicate"):
    """Requests arrive a second time, a little later."""

    rate: Rate = 1.0


class Partition(LinkFault, frozen=True, kw_only=True, tag="partition"):
    """No request and no reply passes between the two ends; with oneWay, none from source to target."""

    one_way: bool = False


class WatchFault(_Fault, frozen=True, kw_only=True):
    target: str = "*"  # the watcher


class CutWatch(WatchFault, frozen=True, kw_only=True, tag="cut-watch"):
    """The watch breaks and cannot be opened again. Writes still work."""


class LagWatch(WatchFault, frozen=True, kw_only=True, tag="lag-watch"):
    """Changes reach the watcher late."""

    delay: Duration


class ExpireWatches(WatchFault, frozen=True, kw_only=True, tag="expire-watches"):
    """The API server forgets its log, and the watcher is told once that its version is too old."""


class ServerFault(_Fault, frozen=True, kw_only=True):
    """Applied by the API server, to gRPC and REST alike."""


class RequestFault(ServerFault, frozen=True, kw_only=True):
    name: str = "*"  # of the object
    rate: Rate = 1.0
    times: Times | None = None  # stop after this many refusals
    code: Annotated[int, msgspec.Meta(ge=400, le=599)] = 500


Verb = Literal[
    "create",
    "update",
    "patch",
    "apply",
    "status",
    "delete",
    "evict",
    "bind",
    "commit",
    "get",
    "list",
    "watch",
]


class ApiErrors(RequestFault, frozen=True, kw_only=True, tag="api-error"):
    """Requests are refused."""

    verbs: tuple[Verb, ...] = ()  # all of them
    resource: str = "*"
    source: str = "*"  # the writer


class FailBinds(RequestFault, frozen=True, kw_only=True, tag="fail-binds"):
    """Binds of pods are refused."""


class Throttle(ServerFault, frozen=True, kw_only=True, tag="throttle"):
    """Writes beyond a rate get 429."""

    per_second: Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class SlowDisk(ServerFault, frozen=True, kw_only=True, tag="slow-disk"):
    """Every commit to disk takes longer."""

    delay: Duration


class FullDisk(ServerFault, frozen=True, kw_only=True, tag="full-disk"):
    """Nothing can be written to disk."""


class NodeFault(_Fault, frozen=True, kw_only=True):
    """Strikes the nodes that match everything given."""

    node: str = "*"
    rack: str = ""
    zone: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class LoseNodes(NodeFault, frozen=True, kw_only=True, tag="lose-nodes"):
    """The nodes stop reporting, and their pods neither start nor stop."""


class CrashNodes(NodeFault, frozen=True, kw_only=True, tag="crash-nodes"):
    """The nodes stop reporting and their pods die. They come back empty."""


class FlapNodes(NodeFault, frozen=True, kw_only=True, tag="flap-nodes"):
    """The nodes are lost for `down`, back for `up`, and so on."""

    down: Duration = Duration(60)
    up: Duration = Duration(60)


class DrainNodes(NodeFault, frozen=True, kw_only=True, tag="drain-nodes"):
    """The nodes are cordoned and their pods evicted, as far as budgets allow."""


class FailProvisioning(NodeFault, frozen=True, kw_only=True, tag="fail-provisioning"):
    """The provisioner makes no volumes for these nodes."""

    name: str = "*"  # of the claim
    storage_class: str = "*"
    rate: Rate = 1.0  # the share of attempts


class PodFault(NodeFault, frozen=True, kw_only=True):
    name: str = "*"  # of the pod
    rate: Rate = 1.0  # the share of matching pods, drawn once for each


class CrashPods(PodFault, frozen=True, kw_only=True, tag="crash-pods"):
    """Running pods fail. With `for`, so do those that start in that time."""


class RefusePods(PodFault, frozen=True, kw_only=True, tag="refuse-pods"):
    """Nodes reject the pods that are bound to them."""


class SlowStop(PodFault, frozen=True, kw_only=True, tag="slow-stop"):
    """Deleted pods take this long to stop, even past their grace period."""

    delay: Duration


Fault = (
    Kill
    | Pause
    | Restart
    | Delay
    | Loss
    | LoseReplies
    | Duplicate
    | Partition
    | CutWatch
    | LagWatch
    | ExpireWatches
    | ApiErrors
    | FailBinds
    | Throttle
    | SlowDisk
    | FullDisk
    | LoseNodes
    | CrashNodes
    | FlapNodes
    | DrainNodes
    | CrashPods
    | RefusePods
    | SlowStop
    | SlowCycles
    | FailProvisioning
)


class ActiveFault(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    id: int
    since_s: float
    fault: Fault
    nodes: frozenset[str] | None = None  # what a node fault matched when it began; None: any node


def crashed_nodes(faults: Iterable[ActiveFault]) -> set[str]:
    return {node for active in faults if isinstance(active.fault, CrashNodes) for node in active.nodes or ()}


def role_of(name: str) -> str:
    return name.partition("-")[0]


def names(pattern: str, component: str) -> bool:
    """Whether a fault's source or target means this component. "*" leaves out the client."""
    return pattern in (component, role_of(component)) or (pattern == "*" and component != CLIENT)


def matches_name(pattern: str, key: str) -> bool:
    """A shell pattern is tried on "namespace/name" if it has a slash, and otherwise on the name."""
    return pattern == "*" or fnmatchcase(key if "/" in pattern else key.rpartition("/")[2], pattern)


def may_silence_agents(fault: Fault) -> bool:
    """Whether it takes heartbeats to tell what the fault does to nodes. An agent reports lost ones itself."""
    if isinstance(fault, ProcessFault):
        return role_of(fault.target) not in ("scheduler", "queue")
    return not isinstance(fault, NodeFault | SlowCycles | FailBinds)


def strikes_control_plane(fault: Fault) -> bool:
    return not isinstance(fault, NodeFault)
