"""Merge patches, plain (RFC 7386) and strategic. Neither changes its arguments."""

from typing import Any

from muster_core.model.admission.schema import Cached, Field, List, Object
from muster_core.model.errors import bad_request
from muster_core.model.resources import Manifest

_ORDER = "$setElementOrder/"
_REMOVE = "$deleteFromPrimitiveList/"


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value) if isinstance(value, dict) else value
    return merged


def strategic_merge_patch(target: Any, patch: Manifest, schema: Field | None) -> Manifest:
    """Like `merge_patch`, but lists that the schema gives a merge key are merged item by item."""
    directive = patch.get("$patch", "merge")
    if directive not in ("merge", "replace", "delete"):
        raise bad_request(f"unknown patch type: {directive}")
    merged = dict(target) if isinstance(target, dict) and directive == "merge" else {}
    for name, value in patch.items():
        if name.startswith("$") or directive == "delete":
            continue
        field = _field(schema, name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            merged[name] = strategic_merge_patch(merged.get(name), value, field)
        elif isinstance(value, list) and isinstance(field, List) and field.merge_key is not None:
            merged[name] = _merge_list(_items(merged.get(name)), value, field)
        else:
            merged[name] = value
    for name, value in patch.items():
        if name == "$retainKeys":
            kept = set(map(repr, _items(value)))
            merged = {key: item for key, item in merged.items() if repr(key) in kept}
        elif name.startswith(_REMOVE) and (listed := name.removeprefix(_REMOVE)) in merged:
            removed = set(map(repr, _items(value)))
            merged[listed] = [item for item in _items(merged[listed]) if repr(item) not in removed]
        elif name.startswith(_ORDER) and (listed := name.removeprefix(_ORDER)) in merged:
            field = _field(schema, listed)
            if isinstance(field, List) and field.merge_key is not None:
                merged[listed] = _reorder(_items(merged[listed]), _items(value), field)
    return merged


def _field(schema: Field | None, name: str) -> Field | None:
    field = schema.fields.get(name) if isinstance(schema, Object) else None
    return field.inner if isinstance(field, Cached) else field


def _items(value: Any) -> list[Any]:
    if not isinstance(value, list | None):
        raise bad_request("invalid patch: expected a list")
    return value or []


def _identity(item: Any, field: List) -> str:
    if not field.merge_key:
        return repr(item)
    if not isinstance(item, dict) or field.merge_key not in item:
        raise bad_request(f"a list item does not contain declared merge key: {field.merge_key}")
    return repr(item[field.merge_key])


def _merge_list(target: list[Any], patch: list[Any], field: List) -> list[Any]:
    changes = [item for item in patch if item != {"$patch": "replace"}]
    merged = list(target) if len(changes) == len(patch) else []
    places = {_identity(item, field): index for index, item in reversed(list(enumerate(merged)))}
    deleted = set()
    for item in changes:
        identity = _identity(item, field)
        if field.merge_key and item.get("$patch") == "delete":
            deleted.add(identity)
            continue
        if identity not in places:
            places[identity] = len(merged)
            merged.append(None)
        index = places[identity]
        merged[index] = strategic_merge_patch(merged[index], item, field.item) if field.merge_key else item
    return [item for item in merged if _identity(item, field) not in deleted]


def _reorder(items: list[Any], order: list[Any], field: List) -> list[Any]:
    """Items that the order names swap places among themselves; the others stay where they are."""
    ranks = {_identity(item, field): rank for rank, item in enumerate(order)}
    named = [item for item in items if _identity(item, field) in ranks]
    ordered = iter(sorted(named, key=lambda item: ranks[_identity(item, field)]))
    return [next(ordered) if _identity(item, field) in ranks else item for item in items]
