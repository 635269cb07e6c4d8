"""What a reader is shown of a workload, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from muster.controllers.workloads.roster import STATES, Member, Roster, State
from muster_core.model import resources
from muster_core.model.node import Node
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time

ROLE_LABEL = "muster/role"
_NO_PODS = Roster()


@dataclass(frozen=True)
class Role:
    """`count` pods from one template, called `<prefix>-0`, `<prefix>-1` and so on."""

    name: str
    template: Manifest
    count: int
    prefix: str = ""  # by default "<the workload's name>-<the role's name>"
    numbered: bool = True  # otherwise names end as those of `generateName` do
    first: int = 0  # the lowest ordinal
    ordered: bool = False  # a pod is made once those before it run, and they leave in reverse
    nodes: "NodeChoice | None" = None  # in place of `count`: one pod for each of these
    replaces_ended: bool = False  # otherwise a pod that has succeeded or failed keeps its place
    leave_first: Collection[str] = ()  # the names of the pods to delete first, if they are not numbered
    # Changes a pod before it is created, given its ordinal or its node. Its labels, its annotations and
    # the top level of its spec are its own. It may return other objects to create first.
    complete: Callable[[Manifest, str], Sequence[Manifest] | None] | None = None
    revisions: tuple[str, ...] = ()  # those that are up to date; new pods get the first
    rolls: int | None = None  # how many outdated pods that run may go now; None leaves all outdated ones
    rolls_from: int = 0  # the lowest ordinal that is updated


@dataclass(frozen=True)
class Child:
    """An object other than a pod that the workload owns."""

    resource: str
    name: str
    make: Callable[[], Manifest] | None = None  # its metadata and spec; None if it is only to be kept
    holds: Manifest = field(default_factory=dict)  # a merge patch that is applied whenever it would change it


@dataclass(frozen=True)
class Plan:
    """All that should exist now. The workload's other pods and children are deleted."""

    roles: Sequence[Role] = ()
    children: Sequence[Child] = ()
    status: Manifest = field(default_factory=dict)  # None removes a field; conditions merge by type
    annotations: Mapping[str, str] = field(default_factory=dict)  # to put on the workload
    spares: Collection[State] = ()  # the states in which the pods of a role that is not listed stay
    deletes: Sequence[Member] = ()  # pods to replace
    look_again_s: float | None = None
    expires_s: float | None = None  # when the workload itself is deleted


class NodeChoice:
    """The nodes that should have a pod, and those where one that is there already may stay."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.wanted: dict[str, None] = {}
        self.unwanted: set[str] = set()  # where a pod may only stay
        self.stale: dict[str, None] = {}  # nodes to judge again
        self.changed: dict[str, None] = {}  # nodes that were, for their pods to be looked at
        self._nodes = nodes
        self._revision: str | None = None

    def update(self, revision: str, wants: Callable[[Node], bool], tolerates: Callable[[Node], bool]) -> None:
        """The two functions must stay the same for as long as `revision` does."""
        if revision != self._revision:
            self._revision = revision
            self.stale |= dict.fromkeys(self._nodes)
        for name in self.stale:
            self.wanted.pop(name, None)
            self.unwanted.discard(name)
            if (node := self._nodes.get(name)) is not None and tolerates(node):
                if wants(node):
                    self.wanted[name] = None
                else:
                    self.unwanted.add(name)
        self.changed |= self.stale
        self.stale = {}


@dataclass(frozen=True)
class Workload:
    """One object with what it owns. A reader changes none of it."""

    manifest: Manifest
    rosters: Mapping[str, Roster]  # by role
    children: Mapping[str, Mapping[str, Manifest]]  # by resource, then name
    nodes: NodeChoice
    now_s: float
    is_queued: bool = False  # whether it is under a LocalQueue

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def metadata(self) -> Manifest:
        metadata: Manifest = self.manifest["metadata"]
        return metadata

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def spec(self) -> Manifest:
        return self.manifest.get("spec") or {}

    @property
    def status(self) -> Manifest:
        return self.manifest.get("status") or {}

    @property
    def now(self) -> str:
        return format_time(self.now_s)

    def pods(self, role: str = "") -> Roster:
        return self.rosters.get(role, _NO_PODS)

    def count(self, *states: State) -> int:
        """Of the pods of all roles."""
        return sum(roster.count(*states) for roster in self.rosters.values())

    def kept_children(self) -> list[Child]:
        return [Child(resource, name) for resource, named in self.children.items() for name in named]

    def unchanged(self, status: Manifest | None = None) -> Plan:
        """The plan that makes and deletes nothing."""
        return Plan(children=self.kept_children(), status=status or {}, spares=STATES)


class Reader(ABC):
    """Says what one kind of workload asks for. It keeps no state."""

    resource: ClassVar[str]  # "<plural>.<group>"
    owns: ClassVar[tuple[str, ...]] = (resources.VOLCANO_GROUPS,)  # the resources of its children
    role_label: ClassVar[str] = ROLE_LABEL  # that holds a pod's role; empty if there is one role, called ""
    reads_nodes: ClassVar[bool] = False

    @abstractmethod
    def plan(self, workload: Workload) -> Plan:
        """Called after each batch of changes to the workload, its pods or its children."""

    def role_of(self, labels: Mapping[str, str]) -> str:
        return labels.get(self.role_label, "")

    def slot_of(self, name: str, pod_json: bytes) -> str:
        return name
