"""A reader for each dialect. The scheduler sees only a `Group` and its members' `Wishes`.

A reader has up to three functions, which the tables below list: `group_of` says which group a pod's labels
and annotations name, `read_wishes` what they ask, and `read_group` what a group's object asks. The last two
raise `NotHonoured` for a request that Muster cannot keep.
"""

import re
from collections.abc import Collection

from msgspec.structs import replace

from muster_core.model import resources
from muster_core.model.dialects import (
    coscheduling,
    kai,
    koordinator,
    kubernetes,
    kueue,
    owners,
    volcano,
    yunikorn,
)
from muster_core.model.dialects.values import Fields, NotHonoured, Strings
from muster_core.model.group import JOB_SIZE, NO_WISHES, Group, Role, Wishes, group_name
from muster_core.model.resources import Manifest, key_of

# The first that names a group wins.
_GROUP_OF = (
    koordinator.group_of,
    coscheduling.group_of,
    volcano.group_of,
    kueue.group_of,
    kai.group_of,
    yunikorn.group_of,
)
_READ_WISHES = (
    kubernetes.read_wishes,
    coscheduling.read_wishes,
    volcano.read_wishes,
    kueue.read_wishes,
    kai.read_wishes,
    yunikorn.read_wishes,
    koordinator.read_wishes,
)
_READ_GROUP = {
    resources.POD_GROUPS: kubernetes.read_group,
    resources.COMPOSITES: kubernetes.read_group,
    resources.COSCHEDULING_GROUPS: coscheduling.read_group,
    resources.VOLCANO_GROUPS: volcano.read_group,
    resources.KAI_GROUPS: kai.read_group,
}
# The groups that have no object, and the annotation from which they take their minimum.
_DEFINED_BY = {
    kueue.KUEUE_GROUPS: kueue.KUEUE_COUNT,
    yunikorn.YUNIKORN_GROUPS: yunikorn.TASK_GROUPS,
    koordinator.KOORDINATOR_GROUPS: koordinator.MIN_AVAILABLE,
}
# How the keys of the groups start whose members can have wishes without having annotations.
DEFINED_BY_LABELS = (koordinator.KOORDINATOR_GROUPS, owners.OWNED)
# The annotations that ask for a gang or a topology, even of a pod that names no group.
_REQUESTS = frozenset(
    (JOB_SIZE, *kueue.REQUESTS, *volcano.REQUESTS, *kai.REQUESTS, *yunikorn.REQUESTS, *koordinator.REQUESTS)
)
_ANNOTATIONS = frozenset(
    kubernetes.ANNOTATIONS
    + volcano.ANNOTATIONS
    + kueue.ANNOTATIONS
    + kai.ANNOTATIONS
    + yunikorn.ANNOTATIONS
    + koordinator.ANNOTATIONS
)
# Those that their schedulers read from a Job itself. The Job controller hands them on to its pods.
OWNER_ANNOTATIONS = kai.REQUESTS + volcano.REQUESTS

_mentions_group = re.compile(b"pod-group").search  # as does every label that names a group


def is_marked(label_json: bytes, annotations: Strings) -> bool:
    """The quick test that spares most pods the readers."""
    if annotations and not _ANNOTATIONS.isdisjoint(annotations):
        return True
    return _mentions_group(label_json) is not None


def named_group(labels: Strings, annotations: Strings) -> tuple[str, str] | None:
    """The resource and the name."""
    for group_of in _GROUP_OF:
        resource, name = group_of(labels, annotations)
        if name:
            return resource, name
    return None


def asks_for_group(labels: Strings, annotations: Strings) -> bool:
    return not _REQUESTS.isdisjoint(annotations) or coscheduling.OLD_LABEL in labels


def group_key(namespace: str, labels: Strings, annotations: Strings, data: bytes) -> str:
    """The group that a pod joins by its labels and annotations, or "". `data` is its JSON."""
    found = named_group(labels, annotations)
    if found is None and asks_for_group(labels, annotations):
        found = owners.group_of(data)
    return f"{found[0]}/{namespace}/{found[1]}" if found else ""


def read_wishes(labels: Strings, annotations: Strings) -> Wishes:
    fields: Fields = {}
    placed_as: tuple[Role, ...] = ()
    try:
        for read in _READ_WISHES:
            found = read(labels, annotations)
            placed_as += found.pop("placed_as", ())
            fields |= {name: value for name, value in found.items() if value}
    except NotHonoured as error:
        return Wishes(problem=str(error))
    return Wishes(placed_as=placed_as, **fields) if fields or placed_as else NO_WISHES


def parse_group(resource: str, manifest: Manifest) -> Group:
    """The group of a PodGroup in any dialect, or of a CompositePodGroup."""
    try:
        fields = _READ_GROUP[resource](manifest)
    except NotHonoured as error:
        fields = {"problem": str(error)}
    fields["composite"] = resource == resources.COMPOSITES
    return _group(f"{resource}/{key_of(manifest)}", manifest["metadata"], fields)


def parse_workload(manifest: Manifest) -> dict[str, Group]:
    """A Workload's templates by name, for pods that join one directly with v1alpha1's workloadRef."""
    return {
        template["name"]: _group("", manifest["metadata"], kubernetes.read_policy(template))
        for template in (manifest.get("spec") or {}).get("podGroupTemplates") or ()
    }


def _group(key: str, metadata: Manifest, fields: Fields) -> Group:
    deleting, resized = bool(metadata.get("deletionTimestamp")), metadata.get("generation", 1) > 1
    group = Group(key, metadata.get("uid", ""), deleting=deleting, resized=resized, **fields)
    if not is_marked(b"", annotations := metadata.get("annotations") or {}):
        return group
    wishes = read_wishes({}, annotations)
    for role in wishes.placed_as:  # The spec wins where both speak.
        group = _with_topology(group, role)
    problem = group.problem or wishes.problem
    if group.composite and group.slices:
        problem = str(NotHonoured("a slice of a composite pod group", "put it on the groups below"))
    return replace(group, permit_timeout_s=group.permit_timeout_s or wishes.permit_timeout_s, problem=problem)


def group_without_object(key: str, wishes: Collection[Wishes], live: int) -> Group | None:
    """The group that `live` waiting and bound members define by themselves. None if it needs an object."""
    resource = key.partition("/")[0]
    owned = resource.startswith(owners.OWNED)
    if not wishes or not (owned or resource in _DEFINED_BY):
        return None
    minimum = max(item.min_count for item in wishes)
    if not (minimum or owned or any(item.problem for item in wishes)):
        return None
    # Where nothing says how many are to come, those that exist start together.
    minimum = minimum or min((item.job_size for item in wishes if item.job_size), default=live)
    if any(item.starts_early for item in wishes):
        minimum = min(minimum, live)
    lists = {item.roles for item in wishes if item.roles}
    if len(lists) > 1:
        problem = str(NotHonoured("the list of task groups", "the members disagree about it"))
        return Group(key, min_count=minimum, problem=problem)
    return Group(key, min_count=max(minimum, 1), roles=lists.pop() if lists else (), mixed_priorities=True)


def why_undefined(key: str) -> str:
    name = group_name(key)
    if annotation := _DEFINED_BY.get(key.partition("/")[0]):
        kind = "a positive" if annotation != yunikorn.TASK_GROUPS else "a"
        return f'pod group "{name}" needs {kind} {annotation} annotation on its pods'
    return f'waiting for pods\'s pod group "{name}" to appear in scheduling queue'


def with_wishes(group: Group, wishes: Collection[Wishes]) -> Group:
    """Adds what the members ask. A topology that all of them ask for together becomes the group's own."""
    shared = 0
    for roles in zip(*(item.placed_as for item in wishes), strict=False):
        if len(set(roles)) > 1 or not _covers(widened := _with_topology(group, roles[0]), roles[0]):
            break
        group, shared = widened, shared + 1
    own = tuple(dict.fromkeys(role for item in wishes for role in item.placed_as[shared:]))
    problem = group.problem or min((item.problem for item in wishes if item.problem), default="")
    timeout_s = max((item.permit_timeout_s for item in wishes if item.permit_timeout_s), default=None)
    return replace(
        group,
        member_roles=own,
        counts_completions=any(item.counts_completions for item in wishes),
        permit_timeout_s=group.permit_timeout_s or timeout_s,
        problem=problem or (_split_pod_set_group(wishes, own) if own else ""),
    )


def _with_topology(group: Group, role: Role) -> Group:
    return replace(
        group,
        required_topology=group.required_topology or role.required_topology,
        preferred_topology=group.preferred_topology or role.preferred_topology,
        slices=group.slices or role.slices,
    )


def _covers(group: Group, role: Role) -> bool:
    return (
        role.required_topology in ("", group.required_topology)
        and role.preferred_topology in ("", group.preferred_topology)
        and role.slices in ((), group.slices)
    )


def _split_pod_set_group(wishes: Collection[Wishes], own: tuple[Role, ...]) -> str:
    """Pod sets that are to share a domain must end up in one role."""
    seen: dict[str, tuple[str, Role]] = {}
    for item in wishes:
        role = next((role for role in item.placed_as if role.name), None)
        if item.spans_roles and role is not None and role in own:
            first = seen.setdefault(role.name, (item.role, role))
            if first != (item.role, role):
                why = "its members are in different tasks, or ask for different topologies"
                return str(NotHonoured(f'the pod set group "{role.name}"', why))
    return ""
