"""Finds the fields that a kind does not have, for `fieldValidation`.

Admission describes only the fields that Muster reads. The rest come from the official Python client's models.
"""

import asyncio
import importlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from apiserver_stub.rest.catalog import Endpoint
from muster_core.model import resources
from muster_core.model.admission.kinds import schema_of
from muster_core.model.admission.schema import MAX_PROBLEMS, Cached, Field, List, Object
from muster_core.model.errors import did_you_mean
from muster_core.model.resources import Manifest

# By name, the fields inside each field or inside its list's items. Nothing is checked below an empty one.
Known = dict[str, "Known"]

_EVENT_MODELS = {"": "CoreV1Event", "events.k8s.io": "EventsV1Event"}
_VOLCANO_ONLY = ("minTaskMember", "networkTopology", "subGroupPolicy")
_VOLCANO_QUEUE_ONLY = ("affinity", "dequeueStrategy", "extendClusters", "type")
_KAI_ONLY = (
    "subGroups",
    "minSubGroup",
    "topologyConstraint",
    "preemptibility",
    "markUnschedulable",
    "schedulingBackoff",
    "parallelism",
    "completions",
    "backoffLimit",
)


_loaded: dict[Endpoint, Known] = {}


async def load_known_fields(endpoint: Endpoint) -> Known:
    """Importing the models takes too long for the event loop, and a thread too long for every request."""
    if endpoint not in _loaded:
        _loaded[endpoint] = await asyncio.to_thread(known_fields, endpoint)
    return _loaded[endpoint]


def known_fields(endpoint: Endpoint) -> Known:
    resource, version, seen = endpoint.resource, endpoint.version, dict[str, Known]()
    if endpoint.stored == resources.EVENTS:
        return _of_model(_EVENT_MODELS[resource.group], seen)
    # Custom kinds share their names with Kubernetes' own, and old versions have no model.
    known = {} if endpoint.is_custom else _of_model(version.capitalize() + resource.kind, seen)
    modelled = bool(known)
    known = _with_schema(known, schema_of(endpoint.stored, version))
    if not modelled:
        known |= {"metadata": _of_model("V1ObjectMeta", seen), "status": {}}
    if endpoint.stored == resources.VOLCANO_GROUPS:
        known["spec"] |= {name: {} for name in _VOLCANO_ONLY}
    elif endpoint.stored == resources.KAI_GROUPS:
        known["spec"] |= {name: {} for name in _KAI_ONLY}
    elif endpoint.stored == resources.VOLCANO_QUEUES:
        known["spec"] |= {name: {} for name in _VOLCANO_QUEUE_ONLY}
    elif endpoint.stored in resources.OPERATOR_KINDS:
        known["spec"] = {}  # Admission describes only a part of it.
    elif endpoint.stored == resources.POD_GROUP_SETS:
        known["spec"]["podGroups"]["spec"]["podSpec"] = _of_model("V1PodSpec", seen)
    return known


def complaints(known: Known, manifest: Manifest, before: Manifest) -> list[str]:
    """One for each unknown field. Muster stores those, so one that was there `before` is not this write's."""
    old = {path for path, _ in _unknown(known, before, "")}
    new = (found for found in _unknown(known, manifest, "") if found[0] not in old)
    return [_complaint(path, siblings) for path, siblings in islice(new, MAX_PROBLEMS)]


def _complaint(path: str, siblings: Known) -> str:
    hint = did_you_mean(path.rpartition(".")[2], siblings)
    return f'unknown field "{path[:200]}"' + (f" ({hint})" if hint else "")


def _unknown(known: Known, value: Any, path: str) -> Iterator[tuple[str, Known]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown(known, item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            where = f"{path}.{name}" if path else name
            if name not in known:
                yield where, known
            elif known[name]:
                yield from _unknown(known[name], item, where)


def _of_model(name: str, seen: dict[str, Known]) -> Known:
    """Empty for a type that is no model, such as "str" or "Dict[str, str]". Templates nest, hence `seen`."""
    name = name.removeprefix("List[").removesuffix("]")
    if name not in seen:
        seen[name] = {}
        if model := getattr(importlib.import_module("kubernetes.client.models"), name, None):
            for attribute, kind in model.openapi_types.items():
                seen[name][model.attribute_map[attribute]] = _of_model(kind, seen)
    return seen[name]


def _with_schema(known: Known, field: Field) -> Known:
    """A copy that also has the fields which admission describes."""
    while isinstance(field, Cached | List):
        field = field.inner if isinstance(field, Cached) else field.item
    if not isinstance(field, Object):
        return known
    return known | {name: _with_schema(known.get(name, {}), inner) for name, inner in field.fields.items()}
