"""The extension points for pods, in the order in which they run. docs/plugins.md is the guide.

A plugin subclasses one or more of them, or of those for whole units in unit_interface.py. The scheduler
knows a plugin only by what it declares here. Every default is correct, and overriding it only saves work.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import msgspec

from muster_core.model.claims import Claim
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.events import ClusterEvents, Wake
from scheduler.framework.nodes import Nodes
from scheduler.framework.unit import Unit

MAX_SCORE = 100


class Reads(Enum):
    """What a plugin's answer depends on, which decides how long it is reused."""

    NODES = 1  # the pod's shape and the Node objects
    ROOM = 2  # those, and `Nodes.requested` of the one node. Such a score is not normalized.
    CLUSTER = 3  # anything
    PODS = 4  # ROOM's, and the placed pods: their shapes, and the labels that some selector reads


class Plugin:
    name: ClassVar[str]
    reads: ClassVar[Reads] = Reads.CLUSTER
    # With NODES or ROOM: True if it reads neither a shape's owner nor its affinity to pods or its spreading.
    ignores_pod_rules: ClassVar[bool] = False
    # With ROOM: True if it reads nothing of a node but `allocatable` and `requested`.
    reads_only_amounts: ClassVar[bool] = False
    # With Admit, PostFilter or ClaimObjects: False if the recheck would accept all its plans where nobody
    # else writes, and it claims objects only for pods that name claims.
    needs_recheck: ClassVar[bool] = True
    watches: ClassVar[tuple[str, ...]] = ()  # more resources, whose objects it finds in `snapshot.objects`
    wake_on: ClassVar[Wake] = Wake.ANYTHING  # what could make it change its mind about a rejection

    def __init__(self, args: Mapping[str, Any]) -> None:
        """`args` comes from the profile's pluginConfig. Raise ValueError to refuse it."""

    def could_help(self, pod: Pod, events: ClusterEvents) -> bool:
        """The queueing hint for Wake.PODS and Wake.OBJECTS. It runs in the queue's process."""
        return True


class QueuedEntry(msgspec.Struct, frozen=True, gc=False):
    """What QueueSort knows about a pod or group."""

    priority: int
    pods: int
    running: bool  # a gang that has lost members, or is partly bound
    age: tuple[str, int]  # sorts oldest first
    extra: bool = False  # a gang that is whole without the pods that wait
    key: str = ""  # its group's key, or "pods/<namespace>/<name>"
    team: str = ""  # its queue or, without one, its namespace
    waiting: Sequence[Pod] = ()  # its pods that wait


class PreEnqueue(Plugin):
    def may_gate(self, shape: Shape) -> bool:
        """False spares a gang of this shape `pre_enqueue`."""
        return True

    def pre_enqueue(self, pod: Pod) -> str | None:
        """A message keeps the pod gated until it changes."""
        raise NotImplementedError


class QueueSort(Plugin):
    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        """The smallest key goes first."""
        raise NotImplementedError

    def sort_again(self, now_s: float) -> bool:
        """Asked before the queue wakes or hands out entries. True makes it ask for every entry's key anew."""
        return False


class FollowPods(Plugin):
    """Told what has happened in the cluster, in the queue's process and in each scheduler's."""

    def pod_bound(self, pod: Pod, team: str, now_s: float) -> None:
        """When a process starts, it is told of every pod that is bound already."""

    def pod_ended(self, pod: Pod, team: str, now_s: float) -> None:
        """A pod that `pod_bound` announced has finished or is gone."""


class TrackPods(Plugin):
    """For a plugin with accounts of its own. It is told of trials too, and when they are undone."""

    def add_pod(self, pod: Pod, node: str) -> None:
        raise NotImplementedError

    def remove_pod(self, pod: Pod, node: str) -> None:
        raise NotImplementedError


class PreFilter(Plugin):
    def pre_filter_unit(self, unit: Unit, snapshot: Snapshot) -> str | None:
        """A message rejects the pod or the group as a whole."""
        return None

    def may_reject(self, shape: Shape) -> bool:
        """False spares pods of this shape `pre_filter` and, outside any group, `pre_filter_unit`."""
        return True

    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        """A message rejects every node."""
        return None


class Rejection(NamedTuple):
    nodes: Mask  # True where the pod may not go
    reason: str
    resolvable: bool = False  # whether evicting pods could help


class NamedNodes(NamedTuple):
    names: set[str]
    why_none: str  # the reason to give if there are none


class Filter(Plugin):
    # True if its verdict is just whether the pod's requests fit. Preemption then subtracts in its place.
    checks_only_room: ClassVar[bool] = False
    # True if it rejects every node with a taint that the pod does not tolerate. Room there then wakes nobody.
    honours_taints: ClassVar[bool] = False

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        """False skips `filter` for every pod with this shape and labels."""
        return True

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        raise NotImplementedError

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        """What it reads of a pod's claims. Pods of one shape that agree in this are interchangeable.

        A Reads.CLUSTER filter need not say: its verdicts are compared.
        """
        return None

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints | None:
        """An upper bound on how many such pods each node takes, whatever else is placed meanwhile."""
        return None

    def could_block(self, other: Pod, pod: Pod) -> bool:
        """False if its verdict on `pod` is the same with and without `other`, wherever that runs.

        Preemption asks this to spare a victim without running the filters again.
        """
        return self.reads is not Reads.NODES

    def stamp(self, pod: Pod, node: str, snapshot: Snapshot) -> Hashable:
        """All that its verdict depends on, besides the pod's shape, the node and the pods on it.

        While it stays equal, preemption reuses the victims that it found there. None forbids that.
        """
        return None

    def could_use(self, pod: Pod, node: Node) -> bool:
        """False if it would reject the node even when empty. Room that frees up there wakes nobody."""
        return True

    def named_nodes(self, pod: Pod) -> NamedNodes | None:
        """The only nodes that can pass, if the pod names them. It makes the pod's message shorter."""
        return None


class Score(Plugin):
    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        """PreScore: False skips `score` for every pod with this shape and labels."""
        return True

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        raise NotImplementedError

    def normalize(self, scores: Ints) -> Ints:
        """Brings the feasible nodes' scores into 0 to 100."""
        return scores


def scaled_to_max(scores: Ints) -> Ints:
    """The usual normalization: the highest score becomes 100."""
    scaled: Ints = scores * MAX_SCORE // max(int(scores.max()), 1)
    return scaled


class Reserve(Plugin):
    def reserve(self, pod: Pod, node: str) -> str | None:
        """Runs in the cycle. A message rejects the whole placement."""
        raise NotImplementedError

    def unreserve(self, pod: Pod, node: str) -> None:
        """Runs when a placement is given up. Must be safe to repeat."""


class ClaimObjects(Plugin):
    """Adds writes to other objects to a plan."""

    ready_timeout_s = 600.0

    def claims_for(self, pod: Pod) -> bool:
        """The other methods are asked only about the pods for which this is True."""
        return pod.shape.has_claims

    def claims(self, pods: list[Pod], nodes: list[str], snapshot: Snapshot) -> list[Claim] | str:
        """Runs in the cycle, after Reserve. A message rejects the whole placement."""
        raise NotImplementedError

    def waits_like(self, pod: Pod, objects: Mapping[str, Mapping[str, Any]]) -> Hashable:
        """Of waiting pods that agree in this and in shape, one's failure speaks for all. None is unlike any.

        It runs in the queue's process. `objects` are the watched ones, by resource and key.
        """
        return None

    def ready(self, pod: Pod, node: str, snapshot: Snapshot) -> bool | str:
        """Asked if the claims went ahead of the binds. False waits, and a message gives the plan up."""
        return True

    def release(self, pods: list[Pod], snapshot: Snapshot) -> list[Claim]:
        """For pods that did not fit: gives back what a plan that was given up claimed for them."""
        return []


class Permit(Plugin):
    async def permit(self, pod: Pod, node: str) -> str | None:
        """May wait, while other cycles go on. A message rejects the whole placement."""
        raise NotImplementedError


Commit = Callable[[Plan], Awaitable[Refusal | None]]


class Bind(Plugin):
    # True if `bind` is just `await commit(plan)`. The scheduler then does that itself, without a task.
    only_commits: ClassVar[bool] = False

    async def bind(self, plan: Plan, commit: Commit) -> Refusal | None:
        """Carries a plan out through one or more calls of `commit`."""
        raise NotImplementedError
