"""A claim is what a plan writes to an object other than its pods, such as a volume that it takes."""

from typing import Any

import msgspec

from muster_core.model.patch import merge_patch
from muster_core.model.resources import Manifest

ObjectKey = tuple[str, str]  # the resource and the key


class Claim(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Its precondition is on values, not on a version: a write that changes other fields spoils no plan."""

    resource: str
    key: str
    uid: str
    patch: Manifest = {}  # a JSON merge patch, which reaches the status too. Empty for a precondition alone.
    expect: Manifest = {}  # fields that must have these values, unless the patch is there. None is absent.
    slow: bool = False  # whether someone else must act on it first, so that no transaction can hold the binds
    if_present: bool = False  # whether it is left out, rather than refused, once its object is gone

    @property
    def object_key(self) -> ObjectKey:
        return self.resource, self.key

    def is_moot(self, manifest: Manifest | None) -> bool:
        return self.if_present and (manifest is None or manifest["metadata"].get("uid") != self.uid)

    def applied_to(self, manifest: Manifest | None) -> Manifest | None:
        """The object with the patch: `manifest` itself if nothing changes. None if the claim fails on it."""
        if manifest is None or manifest["metadata"].get("uid") != self.uid:
            return None
        if self.patch and _has(manifest, self.patch):
            return manifest
        if not _has(manifest, self.expect):
            return None
        patched: Manifest = merge_patch(manifest, self.patch) if self.patch else manifest
        return patched

    @property
    def first_half(self) -> Manifest:
        """Kubernetes takes a status in a write of its own. This is what must go before it, if anything."""
        if "status" not in self.patch:
            return {}
        return {part: value for part, value in self.patch.items() if part != "status"}

    def left_to_write(self, manifest: Manifest | None) -> "Claim":
        """Only its status, if the object has the first half."""
        return self.second_half() if self.first_half and _has(manifest, self.first_half) else self

    def second_half(self) -> "Claim":
        expect = merge_patch(self.expect, self.first_half)
        return msgspec.structs.replace(self, patch={"status": self.patch["status"]}, expect=expect)


def _has(value: Any, wanted: Any) -> bool:
    """An empty string, list or object counts as absent, for Kubernetes leaves those out."""
    if isinstance(wanted, dict):
        fields = value if isinstance(value, dict) else {}
        for name, item in wanted.items():  # noqa: SIM110 (a third of the time that `all` takes)
            if not _has(fields.get(name), item):
                return False
        return True
    return bool(value == wanted) or not (value or wanted)
