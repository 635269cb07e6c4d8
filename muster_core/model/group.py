"""The one internal group, with its roles. The readers in `dialects` turn every dialect into it."""

from typing import NamedTuple

import msgspec

from muster_core.model import resources

# A label key: the narrowest level to try. NARROWEST starts from a single node.
PREFERRED_TOPOLOGY = "muster/preferred-topology"
NARROWEST = "true"
PERMIT_TIMEOUT = "muster/permit-timeout"
# What the Job controller tells the scheduler, on its pods. COMPLETIONS_LEFT is MORE until the last wave.
JOB_SIZE = "muster/job-size"
COMPLETIONS_LEFT = "muster/completions-left"
MORE = "more"
MAX_TREE_DEPTH = 4
# The DisruptionTarget reason of a pod that is deleted because its gang stayed partly bound.
ROLLBACK = "GangRollback"

# The condition that says whether a group has been placed, by resource.
SCHEDULED_CONDITIONS = {
    resources.POD_GROUPS: "PodGroupInitiallyScheduled",
    resources.COMPOSITES: "CompositePodGroupInitiallyScheduled",
}


class Slice(NamedTuple):
    """Each `size` pods share one domain of `topology`."""

    topology: str
    size: int


class Role(msgspec.Struct, frozen=True, gc=False):
    """Some of a group's pods, with a minimum or a topology of their own."""

    name: str
    min_count: int = 0
    required_topology: str = ""
    preferred_topology: str = ""
    slices: tuple[Slice, ...] = ()  # the widest layer first
    parent: str = ""  # the name of the role that it is a part of

    @property
    def has_topology(self) -> bool:
        return bool(self.required_topology or self.preferred_topology or self.slices)


class Wishes(msgspec.Struct, frozen=True, gc=False):
    """What the labels and annotations of one member ask. Most members of a group ask the same."""

    min_count: int = 0  # this and the next three are for a group that has no object
    job_size: int = 0
    starts_early: bool = False  # the members that exist need not wait for the others
    roles: tuple[Role, ...] = ()
    role: str = ""  # the name of the member's role
    placed_as: tuple[Role, ...] = ()  # its own topology requests, the outermost first
    spans_roles: bool = False  # whether those join it to members of other roles
    counts_completions: bool = False
    permit_timeout_s: float | None = None
    problem: str = ""


NO_WISHES = Wishes()


class Group(msgspec.Struct, frozen=True, gc=False):
    """What a group asks of the scheduler. Status is left out, so a status write changes nothing here."""

    key: str
    uid: str = ""
    min_count: int = 0  # of pods, or of a composite's children; 0 is the basic policy
    composite: bool = False
    parent: str = ""
    workload: str = ""
    priority: int | None = None  # None: that of the members
    mixed_priorities: bool = False  # whether the members may differ in priority
    priority_class: str = ""  # one that the group names, and that has given it no `priority`
    may_preempt: bool = True
    disrupt_all: bool = False
    required_topology: str = ""
    preferred_topology: str = ""
    slices: tuple[Slice, ...] = ()
    roles: tuple[Role, ...] = ()  # members join these by name
    member_roles: tuple[Role, ...] = ()  # the topology requests that only some of the members make
    counts_completions: bool = False  # whether a member has COMPLETIONS_LEFT
    permit_timeout_s: float | None = None
    deleting: bool = False
    resized: bool = False  # its spec has changed since it was created
    unmodelled: str = ""
    problem: str = ""  # what it asks that Muster does not honour. Its pods wait, and say this.

    @property
    def name(self) -> str:
        return group_name(self.key)

    @property
    def has_roles(self) -> bool:
        return bool(self.roles or self.member_roles)

    def roles_of(self, wishes: Wishes) -> tuple[Role, ...]:
        """The roles that a member is in, the outermost first."""
        path = [role for role in wishes.placed_as if role in self.member_roles]
        named = {role.name: role for role in self.roles}
        if path and wishes.role and wishes.role not in named:
            path.insert(0, Role(wishes.role))
        name = wishes.role
        while (role := named.pop(name, None)) is not None:
            path.insert(0, role)
            name = role.parent
        return tuple(path)


def group_name(key: str) -> str:
    return key.split("/", 2)[2].rstrip("/")
