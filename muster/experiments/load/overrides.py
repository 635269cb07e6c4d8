"""Changes to a file's settings, by dotted path."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from msgspec.structs import fields

from muster.inputs.documents import brief, nearest, parse_documents
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput

CLUSTER_KEYS = {field.encode_name for field in fields(ClusterConfig)}

# The keys of these are labels and resources, such as nvidia.com/gpu, whose dots part nothing.
_OF_NAMES = (
    "labels",
    "annotations",
    "nodeSelector",
    "resources",
    "requests",
    "limits",
    "domains",
    "slowdownAcross",
)


def parse_assignment(text: str, option: str, *, several: bool = False) -> tuple[str, Any]:
    """KEY=VALUE, or with `several` KEY=A,B, which gives a list. Values are YAML."""
    key, equals, value = text.partition("=")
    if not (key and equals and value.strip()):
        raise BadInput(f"{option} {brief(text)}: expected {'KEY=A,B' if several else 'KEY=VALUE'}")
    document = parse_documents(f"value: [{value}]" if several else f"value: {value}", f"{option} {key}")[0]
    return key, document["value"]


def overridden(data: dict[str, Any], changes: Mapping[str, Any], *, in_scenario: bool) -> dict[str, Any]:
    """A copy. An item of a list is named by its index or its `name`. The prefix `cluster.` is optional."""
    data = deepcopy(data) if changes else data
    for path, value in changes.items():
        steps = _steps(path.removeprefix("cluster."))
        if in_scenario and (steps[0] in CLUSTER_KEYS or path.startswith("cluster.")):
            steps.insert(0, "cluster")
        _assign(data, steps, value, path)
    return data


def _steps(path: str) -> list[str]:
    steps = path.split(".")
    for index in reversed(range(1, len(steps))):
        if steps[index - 1] in _OF_NAMES and "/" in ".".join(steps[index:]):
            return [*steps[:index], ".".join(steps[index:])]
    return steps


def _assign(holder: Any, steps: list[str], value: Any, path: str) -> None:
    key: str | int = steps[0]
    if isinstance(holder, list):
        names = [str(item.get("name", "")) if isinstance(item, dict) else "" for item in holder]
        places = [index for index, name in enumerate(names) if key in (name, str(index))]
        if not places:
            known = nearest(steps[0], filter(None, names))
            raise BadInput(
                f"{brief(path)}: the list has no item with the name or index {brief(key)}; {known}"
            )
        key = places[0]
    elif not isinstance(holder, dict):
        raise BadInput(f"{brief(path)}: {brief(holder)} has no key {brief(key)}")
    elif len(steps) > 1 and holder.get(key) is None:
        holder[key] = {}
    if len(steps) == 1:
        holder[key] = value
    else:
        _assign(holder[key], steps[1:], value, path)
