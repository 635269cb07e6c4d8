"""The KAI scheduler. Its subgroups are roles, and its segments are slices."""

from typing import Annotated

import msgspec

from muster_core.model import resources
from muster_core.model.dialects.values import (
    MAX_ROLES,
    Fields,
    NotHonoured,
    Strings,
    count,
    from_spec,
    label_key,
)
from muster_core.model.group import Role, Slice
from muster_core.model.resources import Manifest

_GROUP = "pod-group-name"
_SUBGROUP = "kai.scheduler/subgroup-name"  # a label
MIN_MEMBER = "kai.scheduler/batch-min-member"
_REQUIRED = "kai.scheduler/topology-required-placement"
_PREFERRED = "kai.scheduler/topology-preferred-placement"
_SEGMENT_SIZE = "kai.scheduler/segment-size"
_SEGMENT_REQUIRED = "kai.scheduler/segment-topology-required-placement"
_SEGMENT_PREFERRED = "kai.scheduler/segment-topology-preferred-placement"
REQUESTS = (MIN_MEMBER, _REQUIRED, _PREFERRED, _SEGMENT_SIZE, _SEGMENT_REQUIRED, _SEGMENT_PREFERRED)
ANNOTATIONS = (_GROUP, *REQUESTS)


class _Topology(msgspec.Struct, frozen=True):
    requiredTopologyLevel: str = ""
    preferredTopologyLevel: str = ""


class _Part(msgspec.Struct):
    name: str = ""
    parent: str | None = None
    minMember: Annotated[int, msgspec.Meta(ge=0)] | None = None
    minSubGroup: int | None = None
    topologyConstraint: _Topology | None = None

    def role(self, is_parent: bool = False) -> Role:
        levels = self.topologyConstraint or _Topology()
        required, preferred = levels.requiredTopologyLevel, levels.preferredTopologyLevel
        least = 0 if is_parent else self.minMember or 0
        return Role(self.name, least, required, preferred, parent=self.parent or "")


class _Spec(_Part):
    priorityClassName: str | None = None
    subGroups: Annotated[list[_Part], msgspec.Meta(max_length=MAX_ROLES)] | None = None


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    return resources.KAI_GROUPS, annotations.get(_GROUP)


def read_group(manifest: Manifest) -> Fields:
    spec = from_spec(manifest.get("spec") or {}, _Spec)
    parts = spec.subGroups or []
    for part in (spec, *parts):
        children = sum((other.parent or "") == part.name for other in parts)
        if part.minSubGroup not in (None, children):
            raise NotHonoured("minSubGroup", "Muster starts every subgroup, so use a CompositePodGroup")
    names = {""}
    for _ in parts:
        names |= {part.name for part in parts if (part.parent or "") in names}
    if len(names) != len(parts) + 1:
        raise NotHonoured("spec.subGroups", "they must have different names, and parents that form a tree")
    parents = {part.parent for part in parts}
    whole, roles = spec.role(), tuple(part.role(part.name in parents) for part in parts)
    return {
        "min_count": max(whole.min_count, sum(role.min_count for role in roles)),
        "required_topology": whole.required_topology,
        "preferred_topology": whole.preferred_topology,
        "roles": roles,
        "priority_class": spec.priorityClassName or "",
        "mixed_priorities": True,
    }


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    level, size = label_key(annotations, _SEGMENT_REQUIRED), count(annotations, _SEGMENT_SIZE)
    if _SEGMENT_PREFERRED in annotations:
        raise NotHonoured(_SEGMENT_PREFERRED, "Muster's slices can only require a domain")
    if bool(level) != bool(size):
        raise NotHonoured("a segment", f"it needs both {_SEGMENT_SIZE} and {_SEGMENT_REQUIRED}")
    slices = (Slice(level, size),) if size else ()
    role = Role("", 0, label_key(annotations, _REQUIRED), label_key(annotations, _PREFERRED), slices)
    return {
        "min_count": count(annotations, MIN_MEMBER),
        "role": labels.get(_SUBGROUP),
        "placed_as": (role,) if role.has_topology else (),
    }
