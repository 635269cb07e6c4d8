"""Deletes objects whose owners are gone, and carries out foreground and orphaning deletions.

The view comes from one ordered log, so an owner that it lacks while showing a dependent is truly gone.
"""

from typing import NamedTuple

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.definitions import defined_resource, is_established
from muster_core.model.json_search import mentioning
from muster_core.model.resources import ANY_CUSTOM, BY_KIND, DEFINITIONS, RESOURCES, Manifest, Resource
from muster_core.model.uids import is_local
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

ORPHAN = "orphan"
FOREGROUND = "foregroundDeletion"


class _Metadata(msgspec.Struct, gc=False):
    uid: str
    resourceVersion: str
    namespace: str = ""
    deletionTimestamp: str = ""
    finalizers: list[str] = []
    ownerReferences: list[Manifest] = []

    def waits_for(self, finalizer: str) -> bool:
        return bool(self.deletionTimestamp) and finalizer in self.finalizers


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Link(NamedTuple):
    owner: str  # "<resource>/<key>", as are the keys of this controller
    uid: str
    blocks: bool


_decode = msgspec.json.Decoder(_Object).decode
_mentions_owners = mentioning("ownerReferences")
_mentions_deletion = mentioning("deletionTimestamp")
_mentions_finalizers = mentioning("finalizers")


class GarbageCollector(Controller):
    # Definitions come first, as they say what an owner's kind is.
    watches = (
        DEFINITIONS,
        *(name for name in RESOURCES if name not in (DEFINITIONS, resources.EVENTS)),
        ANY_CUSTOM,
    )

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._links: dict[str, list[_Link]] = {}  # by dependent
        self._dependents: dict[str, dict[str, dict[str, bool]]] = {}  # owner, its uid, dependent: blocks
        # By group and kind. A deleted definition stays, as its objects' dependents are yet to be collected.
        self._custom: dict[tuple[str, str], Resource] = {}

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.PODS and not (self._links or self._dependents):
            pods = self.view.changed_pods
            if not (_mentions_owners(pods) or _mentions_finalizers(pods)):
                return
        for actual, key, data, deleted in changes:  # `resource` may be ANY_CUSTOM.
            name = f"{actual}/{key}"
            if actual == DEFINITIONS:
                self._learn(msgspec.json.decode(data))
            if name in self._links or _mentions_owners(data):
                self._relink(name, [] if deleted else self._links_of(_decode(data).metadata))
            if name in self._dependents:
                metadata = _decode(data).metadata
                for uid, dependents in self._dependents[name].items():
                    if deleted or metadata.deletionTimestamp or uid != metadata.uid:
                        self.marked.update(dict.fromkeys(dependents))
            if not deleted and _mentions_deletion(data) and _mentions_finalizers(data):
                self.mark(name)

    def _learn(self, definition: Manifest) -> None:
        if is_established(definition) and (resource := defined_resource(definition)):
            self._custom[resource.group, resource.kind] = resource

    def _relink(self, name: str, links: list[_Link]) -> None:
        old = self._links.get(name, [])
        if links == old:
            return
        for link in old:
            by_uid = self._dependents.get(link.owner, {})
            by_uid.get(link.uid, {}).pop(name, None)
            if not by_uid.get(link.uid):
                by_uid.pop(link.uid, None)
            if not by_uid:
                self._dependents.pop(link.owner, None)
            self.mark(link.owner)
        for link in links:
            self._dependents.setdefault(link.owner, {}).setdefault(link.uid, {})[name] = link.blocks
        if links:
            self._links[name] = links
        else:
            del self._links[name]
        self.mark(name)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        metadata = self._metadata(key)
        if metadata is None:
            return []
        resource, _, object_key = key.partition("/")
        kept, deleting = self._sort_owners(metadata)
        if deleting and not kept and not metadata.deletionTimestamp:
            return [operations.delete(resource, object_key, metadata.uid)]
        changes: Manifest = {}
        if len(kept) + deleting < len(metadata.ownerReferences) or (kept and deleting):
            changes["ownerReferences"] = kept or None
        dependents = self._dependents.get(key, {}).get(metadata.uid, {})
        done = [
            finalizer
            for finalizer in (ORPHAN, FOREGROUND)
            if metadata.waits_for(finalizer)
            and not (dependents if finalizer == ORPHAN else any(dependents.values()))
        ]
        if done:
            changes["finalizers"] = [item for item in metadata.finalizers if item not in done] or None
        if not changes:
            return []
        changes["resourceVersion"] = metadata.resourceVersion
        return [operations.patch(resource, object_key, {"metadata": changes}, metadata.uid)]

    def _sort_owners(self, metadata: _Metadata) -> tuple[list[Manifest], int]:
        """The references that still stand, and how many owners want the object gone. The rest orphan it."""
        kept, deleting = [], 0
        for reference in metadata.ownerReferences:
            name = self._owner_name(metadata, reference)
            owner = self._metadata(name) if name else None
            if name and (owner is None or owner.uid != reference["uid"] or owner.waits_for(FOREGROUND)):
                deleting += 1
            elif owner is None or not owner.waits_for(ORPHAN):
                kept.append(reference)
        return kept, deleting

    def _metadata(self, name: str) -> _Metadata | None:
        resource, _, key = name.partition("/")
        data = self.view.objects.get(resource, {}).get(key)
        return None if data is None else _decode(data).metadata

    def _links_of(self, metadata: _Metadata) -> list[_Link]:
        return [
            _Link(name, reference["uid"], bool(reference.get("blockOwnerDeletion")))
            for reference in metadata.ownerReferences
            if (name := self._owner_name(metadata, reference))
        ]

    def _owner_name(self, dependent: _Metadata, reference: Manifest) -> str:
        """Empty for an owner of an unknown kind, or in another cluster. It is taken to exist."""
        resource = BY_KIND.get((reference["apiVersion"], reference["kind"])) or self._custom.get(
            (reference["apiVersion"].partition("/")[0], reference["kind"])
        )
        if resource is None or resource.name == resources.EVENTS:
            return ""
        if resource.name not in resources.MODELLED and not is_local(reference["uid"]):
            return ""
        if not resource.namespaced:
            return f"{resource.name}/{reference['name']}"
        return dependent.namespace and f"{resource.name}/{dependent.namespace}/{reference['name']}"
