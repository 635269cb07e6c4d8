"""YuniKorn. An application with task groups is a gang, and they are its roles."""

from typing import Annotated

import msgspec

from muster_core.model.dialects.values import MAX_ROLES, Fields, NotHonoured, Strings, from_json
from muster_core.model.group import Role

YUNIKORN_GROUPS = "yunikorn"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
_TASK_GROUP = "yunikorn.apache.org/task-group-name"
_APP = "yunikorn.apache.org/app-id"
REQUESTS = ANNOTATIONS = (TASK_GROUPS, _TASK_GROUP)


class _TaskGroup(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    minMember: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    if TASK_GROUPS not in annotations and _TASK_GROUP not in annotations:
        return YUNIKORN_GROUPS, None
    name = labels.get(_APP) or annotations.get(_APP)
    return YUNIKORN_GROUPS, name or labels.get("applicationId") or labels.get("spark-app-selector")


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    fields: Fields = {"role": annotations.get(_TASK_GROUP)}
    if TASK_GROUPS in annotations:
        groups = from_json(annotations, TASK_GROUPS, list[_TaskGroup])
        if not 1 <= len({group.name for group in groups}) == len(groups) <= MAX_ROLES:
            raise NotHonoured(TASK_GROUPS, f"it must list from 1 to {MAX_ROLES} groups with different names")
        fields["roles"] = tuple(Role(group.name, group.minMember) for group in groups)
        fields["min_count"] = sum(group.minMember for group in groups)
    return fields
