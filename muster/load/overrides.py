"""Changes to a file's settings, by dotted path."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from msgspec.structs import fields

from kubemodel.config import ClusterConfig
from kubemodel.errors import BadInput
from muster.documents import brief, parse_documents

_CLUSTER_KEYS = {field.encode_name for field in fields(ClusterConfig)}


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
        steps = path.removeprefix("cluster.").split(".")
        if in_scenario and (steps[0] in _CLUSTER_KEYS or path.startswith("cluster.")):
            steps.insert(0, "cluster")
        _assign(data, steps, value, path)
    return data


def _assign(holder: Any, steps: list[str], value: Any, path: str) -> None:
    key: str | int = steps[0]
    if isinstance(holder, list):
        names = [str(item.get("name")) if isinstance(item, dict) else "" for item in holder]
        places = [index for index, name in enumerate(names) if key in (name, str(index))]
        if not places:
            raise BadInput(f"{brief(path)}: the list has no item with the name or index {brief(key)}")
        key = places[0]
    elif not isinstance(holder, dict):
        raise BadInput(f"{brief(path)}: {brief(holder)} has no key {brief(key)}")
    elif "/" in ".".join(steps[:2]) and "/" not in steps[0] and holder.get(key) is None:
        key, steps = ".".join(steps), steps[:1]  # a resource or a label, such as nvidia.com/gpu
    elif len(steps) > 1 and holder.get(key) is None:
        holder[key] = {}
    if len(steps) == 1:
        holder[key] = value
    else:
        _assign(holder[key], steps[1:], value, path)
