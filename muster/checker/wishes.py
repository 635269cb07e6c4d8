"""The checker's own reading of the labels and annotations by which pods join a gang and ask things of it."""

import json
from typing import NamedTuple

from muster.checker.specs import Plain
from muster_core.model import resources

OWNER = "owner"  # stands for the resource of a group that a pod forms with the others of its owner
NO_OBJECT = ("kueue", "koordinator", "yunikorn", OWNER)
MANY = 2**31
_KUEUE, _KAI, _YUNIKORN = "kueue.x-k8s.io/", "kai.scheduler/", "yunikorn.apache.org/"
_KOORDINATOR, _LIGHT = "gang.scheduling.koordinator.sh/", "pod-group.scheduling.sigs.k8s.io"
_SIZES = (
    _KUEUE + "pod-group-total-count",
    _KOORDINATOR + "min-available",
    _KAI + "batch-min-member",
    "scheduling.volcano.sh/group-min-member",
)
_TOPOLOGIES = (_KUEUE + "podset-required-topology", _KAI + "topology-required-placement")
_PREFERENCES = (_KUEUE + "podset-preferred-topology", _KAI + "topology-preferred-placement")
_LAYERS = _KUEUE + "podset-slice-required-topology-constraints"
_SLICE, _SLICE_SIZE = _KUEUE + "podset-slice-required-topology", _KUEUE + "podset-slice-size"
_UNREAD = (
    _KAI + "segment-",
    "volcano.sh/network-topology-",
    _KOORDINATOR + "groups",
    _KOORDINATOR + "network-",
)
_JOB_SIZE = "muster/job-size"
_ASKING = (
    _JOB_SIZE,
    *_SIZES,
    *_TOPOLOGIES,
    *_PREFERENCES,
    *_UNREAD,
    _KUEUE + "podset-slice-",
    _YUNIKORN + "task-group",
)


class Role(NamedTuple):
    name: str
    minimum: int
    topology: str = ""


class Placement(NamedTuple):
    """Members whose placements are equal share a domain."""

    topology: str = ""
    layers: tuple[tuple[str, int], ...] = ()  # of slices: a label and a size
    pod_set: tuple[str, ...] = ()  # whatever else tells two roles apart


class Wishes(NamedTuple):
    """What annotations, on a group or on its members, ask of the group."""

    size: int = 0
    placement: Placement = Placement()
    role: str = ""
    roles: tuple[Role, ...] = ()
    unread: bool = False  # they ask more than this, so the scheduler may rightly hold the pod back


def group_named(labels: dict[str, str], annotations: dict[str, str]) -> tuple[str, str] | None:
    """A resource and a name."""
    coscheduled = labels.get("scheduling.x-k8s.io/pod-group")
    both = annotations | labels
    app = both.get(_YUNIKORN + "app-id") or labels.get("applicationId") or labels.get("spark-app-selector")
    ways = (
        ("koordinator", _KOORDINATOR + "min-available" in annotations and coscheduled),
        (resources.COSCHEDULING_GROUPS, coscheduled),
        ("koordinator", labels.get(_LIGHT + "/name") or annotations.get(_KOORDINATOR + "name")),
        (resources.VOLCANO_GROUPS, annotations.get("scheduling.k8s.io/group-name")),
        (resources.VOLCANO_GROUPS, annotations.get("scheduling.volcano.sh/group-name")),
        ("kueue", both.get(_KUEUE + "pod-group-name")),
        (resources.KAI_GROUPS, annotations.get("pod-group-name")),
        ("yunikorn", any(key.startswith(_YUNIKORN + "task-group") for key in annotations) and app),
    )
    for resource, name in ways:
        if name:
            return resource, name
    return (OWNER, "") if _LIGHT in labels or any(key.startswith(_ASKING) for key in annotations) else None


def read_wishes(labels: dict[str, str], annotations: dict[str, str]) -> Wishes:
    try:
        return _read_wishes(labels, annotations)
    except (ValueError, TypeError, KeyError, RecursionError):
        return Wishes(unread=True)


def _read_wishes(labels: dict[str, str], annotations: dict[str, str]) -> Wishes:
    get = annotations.get
    tasks = json.loads(get(_YUNIKORN + "task-groups", "[]"))
    roles = tuple(Role(str(task["name"]), _positive(task["minMember"])) for task in tasks)
    sizes = [_positive(annotations[key]) for key in _SIZES if key in annotations]
    sizes += [_positive(labels[key]) for key in labels if key == _LIGHT + "/min-available"]
    size = min(sizes, default=sum(role.minimum for role in roles)) or int(get(_JOB_SIZE, "0"))
    layers = [(str(it["topology"]), _positive(it["size"])) for it in json.loads(get(_LAYERS, "[]"))]
    if _SLICE in annotations or _SLICE_SIZE in annotations:
        layers.append((annotations[_SLICE], _positive(annotations[_SLICE_SIZE])))
    topologies = [annotations[key] for key in _TOPOLOGIES if key in annotations]
    preferences = [get(key, "") for key in (*_PREFERENCES, "muster/preferred-topology")]
    shared, placement = get(_KUEUE + "podset-group-name", ""), Placement()
    if topologies or layers:
        own = get(_KUEUE + "role-hash") or labels.get(_KUEUE + "podset", "")
        pod_set = (shared, own if layers or not shared else "", *preferences)
        placement = Placement(topologies[0] if topologies else "", tuple(layers), pod_set)
    role = get(_YUNIKORN + "task-group-name") or labels.get(_KAI + "subgroup-name")
    role = role or get("volcano.sh/task-spec") or labels.get("volcano.sh/task-spec", "")
    early = get(_KUEUE + "pod-group-fast-admission") == "true"
    unread = any(key.startswith((*_UNREAD, _LAYERS)) for key in annotations) or _LIGHT in labels
    unread = unread or early or len(topologies) > 1 or "" in topologies
    return Wishes(1 if early else size, placement, role, roles, unread)


def read_roles(spec: Plain) -> tuple[Role, ...]:
    """Of Volcano's or KAI's PodGroup. Of KAI's subgroups, only those that pods join."""
    try:
        tasks = [Role(name, int(least)) for name, least in dict(spec.get("minTaskMember") or {}).items()]
        if sum(task.minimum for task in tasks) > (spec.get("minMember") or 0):
            tasks = []
        parts = [dict(part) for part in spec.get("subGroups") or ()]
        parents = [part.get("parent") for part in parts]
        for part in parts:
            if part["name"] not in parents:
                tasks.append(Role(part["name"], int(part.get("minMember") or 0), required_level(part)))
    except (ValueError, TypeError, KeyError):
        return ()
    return tuple(tasks)


def required_level(spec: Plain) -> str:
    constraint = spec.get("topologyConstraint")
    return str(constraint.get("requiredTopologyLevel") or "") if isinstance(constraint, dict) else ""


def completions_left(annotations: dict[str, str]) -> int:
    """What a pod's Job says: 0 for nothing, MANY before the last wave."""
    text = annotations.get("muster/completions-left")
    return 0 if text is None else int(text) if text.isascii() and text.isdigit() and len(text) < 10 else MANY


def _positive(value: str | int) -> int:
    if not (str(value).isascii() and str(value).isdigit() and 0 < int(value) < 10**9):
        raise ValueError(value)
    return int(value)
