"""Applies users' manifest files, all or nothing, including objects exported from another cluster."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from muster.client.client import Client
from muster.inputs.documents import brief, load_documents, nearest, source_name
from muster_core.model import resources
from muster_core.model.admission.priority import SYSTEM_CLASSES
from muster_core.model.errors import BadInput
from muster_core.model.resources import BY_KIND, RESOURCES, Manifest, Resource
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation

MAX_OBJECT_BYTES = 3 * 2**20
MAX_APPLY_BYTES = 256 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")
_FIRST = (resources.NAMESPACES, resources.PRIORITY_CLASSES)  # admission of other objects reads these
_KINDS = dict.fromkeys(kind for _, kind in BY_KIND)
_MODELLED = {resource.kind for resource in resources.MODELLED.values()}
# Where a word fits several resources, as "podgroup" does, the first one wins.
_BY_WORD = {
    spelling: resource
    for resource in reversed(RESOURCES.values())
    for word in (resource.plural, resource.kind.lower(), *resource.short_names)
    for spelling in (word, f"{word}.{resource.group}".rstrip("."))
}


@dataclass
class Item:
    """An object, and the file that it came from."""

    source: str
    resource: Resource
    manifest: Manifest

    @property
    def metadata(self) -> Manifest:
        return self.manifest["metadata"]  # type: ignore[no-any-return]

    @property
    def key(self) -> str:
        name = str(self.metadata.get("name") or "")
        return f"{self.metadata['namespace']}/{name}" if self.resource.namespaced else name


def resource_named(word: str) -> Resource:
    """By any of kubectl's words: "pods", "Pod", "po", "podgroup.scheduling.k8s.io". Raises BadInput."""
    if word.lower() not in _BY_WORD:
        plurals = [resource.plural for resource in RESOURCES.values()]
        raise BadInput(f"unknown kind {brief(word)}; {nearest(word, plurals)}")
    return _BY_WORD[word.lower()]


def display_name(resource: Resource, name: str) -> str:
    """As kubectl prints it: "pod/a", "podgroup.scheduling.k8s.io/b"."""
    return f"{f'{resource.kind.lower()}.{resource.group}'.rstrip('.')}/{name}"


def read_items(paths: Iterable[str | Path], namespace: str = "default") -> list[Item]:
    """The objects in files, in directories of files, or on standard input ("-"). Lists are unpacked."""
    items: list[Item] = []
    for path in paths:
        found = [
            item
            for file in _files(path)
            for item in items_of(load_documents(file), source_name(file), namespace)
        ]
        if not found:
            raise BadInput(f"{source_name(path)}: holds no objects")
        items += found
    return items


def items_of(documents: list[Any], source: str, namespace: str = "default") -> list[Item]:
    return [
        item
        for number, document in enumerate(documents, 1)
        for item in _unpack(document, source, f"document {number}", namespace)
    ]


def _files(path: str | Path) -> list[str | Path]:
    try:
        return sorted(file for file in Path(path).iterdir() if file.suffix in _SUFFIXES and file.is_file())
    except (OSError, ValueError):
        return [path]  # Reading it says what is wrong.


def _unpack(document: Any, source: str, place: str, namespace: str) -> Iterator[Item]:
    if not isinstance(document, dict):
        raise BadInput(f"{source}: {place}: invalid value {brief(document)}: expected an object with a kind")
    kind, items = document.get("kind"), document.get("items") or []
    if isinstance(kind, str) and kind.endswith("List") and isinstance(items, list):
        implied = {} if kind == "List" else {"apiVersion": document.get("apiVersion"), "kind": kind[:-4]}
        for index, item in enumerate(items):
            whole = implied | item if isinstance(item, dict) else item
            yield from _unpack(whole, source, f"{place}, items[{index}]", namespace)
        return
    resource = resource_of(document, f"{source}: {place}")
    metadata = document["metadata"] = document.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise BadInput(f"{source}: {place}: metadata: invalid value {brief(metadata)}: expected a mapping")
    if resource.namespaced:
        given = metadata["namespace"] = metadata.get("namespace") or namespace
        if not isinstance(given, str):
            raise BadInput(
                f"{source}: {place}: metadata.namespace: invalid value {brief(given)}: expected text"
            )
    yield Item(source, resource, document)


def resource_of(document: Manifest, where: str) -> Resource:
    """Raises BadInput."""
    version, kind = document.get("apiVersion"), document.get("kind")
    if resource := BY_KIND.get((str(version), str(kind))):
        return resource
    for field, value in (("kind", kind), ("apiVersion", version)):
        if value is None:
            raise BadInput(f'{where}: the key "{field}" is required')
    if str(kind) not in _KINDS:
        raise BadInput(f"{where}: kind: Muster has no {brief(kind)}; {nearest(str(kind), _KINDS)}")
    served = ", ".join(served_version for served_version, other in BY_KIND if other == kind)
    raise BadInput(f"{where}: apiVersion: invalid value {brief(version)}: a {kind} is one of {served}")


async def apply_items(client: Client, items: list[Item]) -> list[tuple[str, str]]:
    """One transaction. Returns (display name, outcome) for each object; a refusal raises BadInput."""
    exported = [item for item in items if item.metadata.get("uid") or item.metadata.get("resourceVersion")]
    for item in exported:
        _drop_old_references(item.metadata)
    classes = {item["metadata"]["name"]: item for item in await client.list(resources.PRIORITY_CLASSES)}
    namespaces = await client.list_json(resources.NAMESPACES)
    items = [*_missing_namespaces(items, namespaces), *_missing_classes(items, classes), *items]
    items.sort(key=lambda item: item.resource.name not in _FIRST)
    steps = [(item, _operation(item)) for item in items]
    if sum(len(operation.body) for _, operation in steps) > MAX_APPLY_BYTES:
        raise BadInput(f"{items[-1].source}: more than {MAX_APPLY_BYTES >> 20} MiB of objects at once")
    steps += [(item, finish) for item in items if (finish := _finish(item))]
    response = await client.write_atomically([operation for _, operation in steps])
    for refusal in response.refusals:
        raise BadInput(f"{steps[refusal.index][0].source}: {refusal.message}")
    names = (
        item.metadata.get("name") or msgspec.json.decode(stored)["metadata"]["name"]
        for item, stored in zip(items, response.objects, strict=False)
    )
    return [
        (display_name(item.resource, name), outcome)
        for item, name, outcome in zip(items, names, response.outcomes, strict=False)
    ]


def _operation(item: Item) -> Operation:
    operation = operations.apply(item.manifest)
    if len(operation.body) > MAX_OBJECT_BYTES:
        raise BadInput(f"{item.source}: {item.resource.kind} {brief(item.key)} is larger than 3 MiB")
    return operation


def _drop_old_references(metadata: Manifest) -> None:
    """Drops what only the old cluster could honour. Objects get new uids here, so owners would seem gone."""
    metadata.pop("managedFields", None)
    metadata.pop("finalizers", None)
    owners = metadata.get("ownerReferences")
    if isinstance(owners, list) and any(
        isinstance(o, dict) and str(o.get("kind")) in _MODELLED for o in owners
    ):
        del metadata["ownerReferences"]


def _finish(item: Item) -> Operation | None:
    """A pod that had ended must not run again, or take up room."""
    status = item.manifest.get("status")
    if item.resource.name != resources.PODS or not isinstance(status, dict) or not item.metadata.get("name"):
        return None
    if status.get("phase") not in ("Succeeded", "Failed"):
        return None
    return operations.set_status(resources.PODS, item.key, {"phase": status["phase"]})


def _missing_namespaces(items: list[Item], existing: Iterable[str]) -> Iterator[Item]:
    known = {*existing, *(item.key for item in items if item.resource.name == resources.NAMESPACES)}
    for item in items:
        if item.resource.namespaced and (name := item.metadata["namespace"]) not in known:
            known.add(name)
            yield _implied(item, resources.NAMESPACES, name)


def _missing_classes(items: list[Item], existing: Mapping[str, Manifest]) -> Iterator[Item]:
    """An exported pod carries its class's value, which is enough to make the class again."""
    classes = SYSTEM_CLASSES | dict(existing)
    classes |= {item.key: item.manifest for item in items if item.resource.name == resources.PRIORITY_CLASSES}
    made = set()
    for item in items:
        spec = item.manifest.get("spec")
        if item.resource.name != resources.PODS or not isinstance(spec, dict):
            continue
        name, value = spec.get("priorityClassName"), spec.get("priority")
        if not (name and isinstance(name, str) and type(value) is int):
            continue
        policy = spec.get("preemptionPolicy") or "PreemptLowerPriority"
        if name not in classes:
            implied = _implied(item, resources.PRIORITY_CLASSES, name, value=value, preemptionPolicy=policy)
            classes[name] = implied.manifest
            made.add(name)
            yield implied
        elif name in made or "uid" in item.metadata:
            given = classes[name]
            if (given.get("value"), given.get("preemptionPolicy", "PreemptLowerPriority")) != (value, policy):
                del spec["priorityClassName"]  # The class has changed since the pod took its value.


def _implied(by: Item, resource_name: str, name: str, **fields: Any) -> Item:
    resource = RESOURCES[resource_name]
    manifest = {"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}}
    return Item(by.source, resource, manifest | fields)
