"""Merging into an object's status, with conditions matched by type."""

from functools import lru_cache

import msgspec

from apiserver_stub.registry.bodies import decode_manifest
from apiserver_stub.storage.pod_json import PodStatus
from muster_core.model import errors
from muster_core.model.admission import admit_status
from muster_core.model.pod import Pod
from muster_core.model.resources import PODS, RESOURCES, Manifest

_MAX_REMEMBERED = 256
_MAX_REMEMBERED_BYTES = 16 * 1024


class _Condition(msgspec.Struct):
    type: str
    status: str | None = None
    message: str | None = None


class _Changes(msgspec.Struct):
    """What merging reads, for a type check."""

    conditions: list[_Condition] | None = None
    phase: str | None = None
    nominatedNodeName: str | None = None
    startTime: str | None = None


@lru_cache(maxsize=16)
def status_changes(body: bytes) -> Manifest:
    """The body of a STATUS operation. The result is shared. Raises ApiError."""
    changes = decode_manifest(body)
    try:
        msgspec.convert(changes, _Changes)
    except msgspec.ValidationError as error:
        raise errors.bad_request(f"status: {error}") from error
    return changes


class PodStatuses:
    """Pods that were alike and get the same report in the same second share the result."""

    def __init__(self) -> None:
        self._results: dict[tuple[bytes, bytes, str], tuple[PodStatus, str | None]] = {}

    def merge(self, pod: Pod, old: bytes, body: bytes, now: str) -> tuple[PodStatus, str | None]:
        """The new status and, if the report says that the pod cannot be scheduled, why. Raises ApiError."""
        result = self._results.get((old, body, now))
        if result is None:
            result = _merge_pod_status(pod, old, status_changes(body), now)
            if len(self._results) >= _MAX_REMEMBERED:
                self._results.clear()
            if len(old) + len(body) <= _MAX_REMEMBERED_BYTES:
                self._results[old, body, now] = result
        return result


def _merge_pod_status(pod: Pod, old: bytes, changes: Manifest, now: str) -> tuple[PodStatus, str | None]:
    before = msgspec.json.decode(old)
    status = admit_status(RESOURCES[PODS], pod.name, merge_status(before, changes, now))
    failures = (
        condition.get("message") or ""
        for condition in changes.get("conditions") or ()
        if condition["type"] == "PodScheduled" and condition.get("status") == "False"
    )
    data = old if status == before else msgspec.json.encode(status)
    times = (
        item.get("lastTransitionTime")
        for item in status.get("conditions", ())
        if item["type"] == "PodScheduled"
    )
    nominated_node, started = status.get("nominatedNodeName", ""), status.get("startTime", "")
    names_claims = "resourceClaimStatuses" in changes
    merged = PodStatus(data, status["phase"], nominated_node, started, next(times, None) or now, names_claims)
    return merged, next(failures, None)


def merge_status(status: Manifest | None, changes: Manifest, now: str) -> Manifest:
    """A new status. A null removes a key; a condition whose `status` is null removes that condition."""
    merged = {**(status or {}), **changes}
    if changes.get("conditions"):
        conditions = {item["type"]: item for item in (status or {}).get("conditions") or ()}
        for condition in changes["conditions"]:
            old = conditions.get(condition["type"])
            if old and old.get("status") == "True" and condition["type"].endswith("InitiallyScheduled"):
                continue  # It stays True, even when a report of an earlier failure arrives late.
            if condition.get("status") is None:
                conditions.pop(condition["type"], None)
            else:
                since = (
                    old.get("lastTransitionTime")
                    if old and old.get("status") == condition["status"]
                    else None
                )
                conditions[condition["type"]] = {"lastTransitionTime": since or now, **condition}
        merged["conditions"] = list(conditions.values()) or None
    return {key: value for key, value in merged.items() if value is not None}


def revised(manifest: Manifest, **parts: Manifest) -> Manifest:
    """A copy that is fit for `Store.put`, with some top-level parts replaced."""
    return {**manifest, "metadata": {**manifest["metadata"]}, **parts}
