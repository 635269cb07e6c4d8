"""Applies users' manifest files, all or nothing, including objects exported from another cluster."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from muster.client.client import Client
from muster.client.defined_kinds import DefinedKinds, definitions_among
from muster.client.dumps import missing_classes, owners_first, restored_status, turn_of
from muster.client.items import Item
from muster.client.kind_names import display_name
from muster.inputs.documents import brief, load_documents, nearest, source_name
from muster_core.model import resources
from muster_core.model.caveats import caveats
from muster_core.model.errors import BadInput
from muster_core.model.resources import BY_KIND, RESOURCES, Manifest, Resource
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation

MAX_OBJECT_BYTES = 3 * 2**20
MAX_APPLY_BYTES = 256 * 2**20

_MAX_UNKNOWN_KINDS = 10  # in one message
_SUFFIXES = (".yaml", ".yml", ".json")
_KINDS = dict.fromkeys(kind for _, kind in BY_KIND)


class PartlyApplied(BadInput):
    """Some objects were left out, for want of their CustomResourceDefinitions. The others were applied."""

    def __init__(self, message: str, outcomes: list[tuple[str, str]]) -> None:
        super().__init__(message)
        self.outcomes = outcomes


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
    is_list = "items" in document or "spec" not in document  # A custom kind may be called AccessList.
    if isinstance(kind, str) and kind.endswith("List") and isinstance(items, list) and is_list:
        implied = {} if kind == "List" else {"apiVersion": document.get("apiVersion"), "kind": kind[:-4]}
        for index, item in enumerate(items):
            whole = implied | item if isinstance(item, dict) else item
            yield from _unpack(whole, source, f"{place}, items[{index}]", namespace)
        return
    guess = _guessed_resource(document)
    resource = guess or resource_of(document, f"{source}: {place}")
    metadata = document["metadata"] = document.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise BadInput(f"{source}: {place}: metadata: invalid value {brief(metadata)}: expected a mapping")
    if resource.namespaced:
        given = metadata["namespace"] = metadata.get("namespace") or namespace
        if not isinstance(given, str):
            raise BadInput(
                f"{source}: {place}: metadata.namespace: invalid value {brief(given)}: expected text"
            )
    yield Item(source, resource, document, is_known=guess is None)


def _guessed_resource(document: Manifest) -> Resource | None:
    """For a kind that Muster lacks but a cluster may well have. None for a known one, and for a slip."""
    api_version, kind, metadata = (document.get(key) for key in ("apiVersion", "kind", "metadata"))
    if not (isinstance(api_version, str) and isinstance(kind, str)) or (api_version, kind) in BY_KIND:
        return None
    group, _, version = api_version.rpartition("/")
    siblings = [item.kind for item in RESOURCES.values() if item.group == group]
    is_slip = "." not in group or difflib.get_close_matches(kind[:100], siblings, cutoff=0.8)
    if is_slip and not (isinstance(metadata, dict) and metadata.get("uid")):
        return None
    return Resource(f"{kind.lower()}s.{group}".rstrip("."), kind, (version,))


def how_to_install(resource: Resource) -> str:
    """Of a guessed resource."""
    return (
        f"the cluster has no kind {brief(resource.kind)} in {brief(resource.api_version())}; install its "
        "CustomResourceDefinition with `muster apply -f CRD.yaml` (a cluster that has it lists it in "
        "`kubectl get crd`)"
    )


def resource_of(document: Manifest, where: str, defined: DefinedKinds | None = None) -> Resource:
    """Raises BadInput."""
    version, kind = document.get("apiVersion"), document.get("kind")
    if resource := BY_KIND.get((str(version), str(kind))) or (defined or DefinedKinds()).of(document):
        return resource
    if guess := _guessed_resource(document):
        raise BadInput(f"{where}: {how_to_install(guess)}")
    for field, value in (("kind", kind), ("apiVersion", version)):
        if value is None:
            raise BadInput(f'{where}: the key "{field}" is required')
    if str(kind) not in _KINDS:
        raise BadInput(f"{where}: kind: Muster has no {brief(kind)}; {nearest(str(kind), _KINDS)}")
    served = ", ".join(served_version for served_version, other in BY_KIND if other == kind)
    raise BadInput(f"{where}: apiVersion: invalid value {brief(version)}: a {kind} is one of {served}")


async def apply_items(
    client: Client, items: list[Item], warn: Callable[[str], None] = lambda line: None
) -> list[tuple[str, str]]:
    """One transaction. Returns (display name, outcome) for each object; a refusal raises BadInput.

    Objects of unknown kinds are left out: exported ones with a warning, others with PartlyApplied.
    """
    unknown = await _resolve(client, items)
    known = [item for item in items if item.is_known]
    outcomes = await _apply_known(client, known)
    for line in warnings_about(known):
        warn(line)
    for resource, count in Counter(item.resource for item in unknown if item.is_exported).items():
        warn(f"{count:,} left out: {how_to_install(resource)}")
    if refused := {item.resource: item.source for item in unknown if not item.is_exported}:
        lines = [f"{source}: {how_to_install(resource)}" for resource, source in refused.items()]
        raise PartlyApplied("; ".join(lines[:_MAX_UNKNOWN_KINDS]), outcomes)
    return outcomes


async def _resolve(client: Client, items: list[Item]) -> list[Item]:
    """Returns the items whose kind the cluster lacks, even once the definitions among them are applied."""
    if not all(item.is_known for item in items):
        installed = await client.list(resources.DEFINITIONS)
        DefinedKinds(lambda: [*definitions_among(items), *installed]).resolve(items)
    return [item for item in items if not item.is_known]


def warnings_about(items: Iterable[Item]) -> list[str]:
    """Each caveat once, with the first object that it applies to."""
    subjects: dict[str, list[Item]] = {}
    for item in items:
        for line in caveats(item.resource, item.manifest):
            subjects.setdefault(line, []).append(item)
    lines = []
    for line, (first, *others) in subjects.items():
        name = display_name(
            first.resource, first.metadata.get("name") or first.metadata.get("generateName", "")
        )
        lines.append(f"{name} and {len(others):,} more: {line}" if others else f"{name}: {line}")
    return lines


async def _apply_known(client: Client, items: list[Item]) -> list[tuple[str, str]]:
    classes = {item["metadata"]["name"]: item for item in await client.list(resources.PRIORITY_CLASSES)}
    namespaces = await client.list_json(resources.NAMESPACES)
    items = [*_missing_namespaces(items, namespaces), *missing_classes(items, classes), *owners_first(items)]
    items.sort(key=turn_of)
    steps = [(item, _operation(item)) for item in items]
    if sum(len(operation.body) for _, operation in steps) > MAX_APPLY_BYTES:
        raise BadInput(f"{items[-1].source}: more than {MAX_APPLY_BYTES >> 20} MiB of objects at once")
    steps += [(item, report) for item in items if (report := restored_status(item))]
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
    operation = operations.apply(item.manifest, item.resource.name)
    if len(operation.body) > MAX_OBJECT_BYTES:
        raise BadInput(f"{item.source}: {item.resource.kind} {brief(item.key)} is larger than 3 MiB")
    return operation


def _missing_namespaces(items: list[Item], existing: Iterable[str]) -> Iterator[Item]:
    known = {*existing, *(item.key for item in items if item.resource.name == resources.NAMESPACES)}
    for item in items:
        if item.resource.namespaced and (name := item.metadata["namespace"]) not in known:
            known.add(name)
            yield item.implied(resources.NAMESPACES, name)
