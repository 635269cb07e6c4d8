"""Merging into an object's status, with conditions matched by type."""

from kubemodel.resources import Manifest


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
