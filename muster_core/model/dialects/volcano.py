"""Volcano. Its tasks are roles."""

from typing import Annotated, Any

import msgspec

from muster_core.model import resources
from muster_core.model.dialects.values import MAX_ROLES, Fields, NotHonoured, Strings, count, from_spec
from muster_core.model.group import NARROWEST, Role
from muster_core.model.resources import Manifest

VOLCANO_ANNOTATIONS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
TASK = "volcano.sh/task-spec"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
_MODE = "volcano.sh/network-topology-mode"
_TIER = "volcano.sh/network-topology-highest-tier"
REQUESTS = (MIN_MEMBER, _MODE, _TIER)
ANNOTATIONS = (*VOLCANO_ANNOTATIONS, TASK, *REQUESTS)

_NO_TIERS = "Muster does not read HyperNodes, so require a node label instead"


class _Spec(msgspec.Struct):
    minMember: int | None = None
    minTaskMember: Annotated[dict[str, int], msgspec.Meta(max_length=MAX_ROLES)] | None = None
    priorityClassName: str | None = None
    networkTopology: dict[str, Any] | None = None
    subGroupPolicy: list[Any] | None = None


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    name = annotations.get(VOLCANO_ANNOTATIONS[0]) or annotations.get(VOLCANO_ANNOTATIONS[1])
    return resources.VOLCANO_GROUPS, name


def read_group(manifest: Manifest) -> Fields:
    spec = from_spec(manifest.get("spec") or {}, _Spec)
    if spec.subGroupPolicy:
        raise NotHonoured("spec.subGroupPolicy", "use minTaskMember, or Kueue's slice annotations")
    if spec.networkTopology and spec.networkTopology.get("mode") != "soft":
        raise NotHonoured("spec.networkTopology in hard mode", _NO_TIERS)
    minimum, tasks = spec.minMember or 0, spec.minTaskMember or {}
    if sum(tasks.values()) > minimum:
        tasks = {}  # Volcano's rule: such a job asks for any `minMember` of its pods.
    return {
        "min_count": minimum,
        "roles": tuple(Role(name, least) for name, least in tasks.items() if name and least > 0),
        "preferred_topology": NARROWEST if spec.networkTopology else "",
        "priority_class": spec.priorityClassName or "",
        "mixed_priorities": True,
    }


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    fields: Fields = {
        "role": annotations.get(TASK) or labels.get(TASK),
        "min_count": count(annotations, MIN_MEMBER),
    }
    if annotations.get(_MODE) == "soft":
        fields["placed_as"] = (Role("", preferred_topology=NARROWEST),)
    elif _MODE in annotations or _TIER in annotations:
        raise NotHonoured(_MODE if _MODE in annotations else _TIER, _NO_TIERS)
    return fields
