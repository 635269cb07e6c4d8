"""An object's managedFields, and how a write changes them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from apiserver_stub.apply.fields import Difference, Path, describe, from_tree, mentioned, to_tree
from apiserver_stub.apply.layout import Layout
from apiserver_stub.apply.merge import Removal, check_keys, merged
from apiserver_stub.registry.bodies import decode_manifest
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest

APPLY, UPDATE = "Apply", "Update"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
MAX_UPDATERS = 10
_MAX_LISTED_CONFLICTS = 100
_KUBECTL = "kubectl"
_LAST_APPLIED_PATH = ("f:metadata", "f:annotations", f"f:{LAST_APPLIED}")
_OWNABLE_METADATA = ("f:labels", "f:annotations", "f:finalizers", "f:ownerReferences", "f:generateName")


class Manager(NamedTuple):
    name: str
    operation: str
    subresource: str = ""


@dataclass
class _Entry:
    fields: set[Path]
    api_version: str
    time: str = ""


class _Given(msgspec.Struct):
    operation: str
    apiVersion: str
    manager: str = ""
    subresource: str = ""
    time: str | None = None
    fieldsV1: dict[str, Any] = {}


_Entries = dict[Manager, _Entry]


@dataclass
class Write:
    """One manager's write. Objects are in the version that it uses, and `live` is empty for a create."""

    manager: Manager
    api_version: str
    layout: Layout
    has_status: bool  # as a subresource, which divides the object in two
    now: str

    def after_update(self, live: Manifest, new: Manifest, given: Any) -> list[Manifest]:
        """The manager takes what it changed. It may replace the record with its own: [{}] clears it."""
        if given == [{}] and live:
            return []
        entries = (given and not self.manager.subresource and _decode(given)) or _entries_of(live)
        difference = Difference(live or {"metadata": {}}, new, self.layout)
        taken = self._claimable(difference.changed)
        for entry in entries.values():
            entry.fields -= taken | difference.removed
        if taken:
            kept = entries[self.manager].fields if self.manager in entries else set()
            entries[self.manager] = _Entry(kept | taken, self.api_version, self.now)
        return _encode(entries)

    def applied_to(self, live: Manifest, applied: Manifest) -> Manifest:
        """The object to admit."""
        check_keys(applied, self.layout)
        entries = self._before_apply(live)
        released = entries.pop(self.manager).fields if self.manager in entries else set()
        owned = {("f:metadata",), *mentioned(applied, self.layout)}
        if self.manager.name == _KUBECTL:
            owned.add(_LAST_APPLIED_PATH)
        owned = owned.union(*(entry.fields for entry in entries.values()))
        result: Manifest = Removal(released, owned).of(merged(live, applied, self.layout), self.layout)
        return _with_last_applied(result, applied) if self.manager.name == _KUBECTL else result

    def after_apply(self, live: Manifest, new: Manifest, applied: Manifest, *, force: bool) -> list[Manifest]:
        """Raises a 409 if it changes a field of another manager, unless forced."""
        entries, difference = self._before_apply(live), Difference(live, new, self.layout)
        mine, old = self._claimable(set(mentioned(applied, self.layout))), entries.pop(self.manager, None)
        taken = difference.changed & mine
        if not force:
            contested = taken - self._applied_by_client(live) if self.manager.name == _KUBECTL else taken
            _refuse_conflicts(entries, contested)
        for entry in entries.values():
            entry.fields -= taken | difference.removed
        changes = self._claimable(difference.changed | difference.removed)
        time = old.time if old and not changes else self.now
        entries[self.manager] = _Entry(mine, self.api_version, time)
        return _encode(entries)

    def _before_apply(self, live: Manifest) -> _Entries:
        """An object of which no record was kept gets one, in which all that it has is someone else's."""
        if (entries := _entries_of(live)) or not live:
            return entries
        everything = _ownable(Difference({"metadata": {}}, live, self.layout).changed)
        by_client = self._applied_by_client(live) & everything
        if by_client:
            by_client.add(_LAST_APPLIED_PATH)
        return {
            Manager("kubectl-client-side-apply", UPDATE): _Entry(by_client, self.api_version, self.now),
            Manager("before-first-apply", UPDATE): _Entry(everything - by_client, self.api_version, self.now),
        }

    def _applied_by_client(self, live: Manifest) -> set[Path]:
        """What client-side apply set and nobody has changed since. kubectl takes that over unopposed."""
        try:
            last = decode_manifest(live["metadata"]["annotations"][LAST_APPLIED].encode())
        except (KeyError, ApiError):
            return set()
        difference = Difference(last, live, self.layout)
        return set(mentioned(last, self.layout)) - difference.changed - difference.removed

    def _claimable(self, paths: set[Path]) -> set[Path]:
        if not self.has_status:
            return _ownable(paths)
        of_status = self.manager.subresource == "status"
        return {path for path in _ownable(paths) if (path[0] == "f:status") == of_status}


def _ownable(paths: set[Path]) -> set[Path]:
    return {
        path
        for path in paths
        if path[0] not in ("f:apiVersion", "f:kind", "f:metadata")
        or (path[0] == "f:metadata" and len(path) > 1 and path[1] in _OWNABLE_METADATA)
    }


def _with_last_applied(result: Manifest, applied: Manifest) -> Manifest:
    """Where client-side apply has left its annotation it is kept current, so that a user can go back."""
    annotations = result["metadata"].get("annotations")
    if not isinstance(annotations, dict) or LAST_APPLIED not in annotations:
        return result
    if LAST_APPLIED not in (applied["metadata"].get("annotations") or ()):
        annotations = annotations | {
            LAST_APPLIED: msgspec.json.encode(applied, order="sorted").decode() + "\n"
        }
    return result | {"metadata": result["metadata"] | {"annotations": annotations}}


def _refuse_conflicts(entries: _Entries, contested: set[Path]) -> None:
    found = [
        (_describe_manager(manager, entry), describe(path))
        for manager, entry in sorted(entries.items(), key=lambda pair: pair[0])
        for path in sorted(entry.fields & contested)
    ]
    if not found:
        return
    listed = found[:_MAX_LISTED_CONFLICTS]
    causes = [
        {"reason": "FieldManagerConflict", "message": f"conflict with {who}", "field": path}
        for who, path in listed
    ]
    if len(found) == 1:
        text = f"1 conflict: conflict with {found[0][0]}: {found[0][1]}"
    else:
        lines: dict[str, str] = {}
        for who, path in listed:
            lines[who] = lines.get(who, f"conflicts with {who}:") + f"\n- {path}"
        text = f"{len(found)} conflicts: " + "\n".join(lines.values())
    raise ApiError(409, "Conflict", f"Apply failed with {text}", {"causes": causes})


def _describe_manager(manager: Manager, entry: _Entry) -> str:
    text = f'"{manager.name}"'
    if manager.subresource:
        text += f' with subresource "{manager.subresource}"'
    return f"{text} using {entry.api_version}" if manager.operation == UPDATE else text


def _entries_of(live: Manifest) -> _Entries:
    return _decode(live.get("metadata", {}).get("managedFields"))


def _decode(managed_fields: Any) -> _Entries:
    """Empty for a record that is malformed: as in Kubernetes, that is no reason to refuse a write."""
    entries: _Entries = {}
    try:
        for item in msgspec.convert(managed_fields or [], list[_Given]):
            if item.operation not in (APPLY, UPDATE):
                return {}
            manager = Manager(item.manager, item.operation, item.subresource)
            entry = entries.setdefault(manager, _Entry(set(), item.apiVersion, item.time or ""))
            entry.fields.update(from_tree(item.fieldsV1))
    except (msgspec.ValidationError, ValueError):
        return {}
    return entries


def _encode(entries: _Entries) -> list[Manifest]:
    entries = _capped({manager: entry for manager, entry in entries.items() if entry.fields})
    return [
        {"manager": manager.name, "operation": manager.operation, "apiVersion": entry.api_version}
        | ({"time": entry.time} if entry.time else {})
        | {"fieldsType": "FieldsV1", "fieldsV1": to_tree(entry.fields)}
        | ({"subresource": manager.subresource} if manager.subresource else {})
        for manager, entry in sorted(
            entries.items(), key=lambda pair: (pair[0].operation, pair[1].time, pair[0])
        )
    ]


def _capped(entries: _Entries) -> _Entries:
    """The oldest updaters are merged into one."""
    ancient = Manager("ancient-changes", UPDATE)
    updaters = [manager for manager in entries if manager.operation == UPDATE and manager != ancient]
    if len(updaters) + (ancient in entries) > MAX_UPDATERS:
        for manager in sorted(updaters, key=lambda one: entries[one].time)[: 1 - MAX_UPDATERS]:
            entry = entries.pop(manager)
            entries.setdefault(ancient, entry).fields.update(entry.fields)
    return entries
