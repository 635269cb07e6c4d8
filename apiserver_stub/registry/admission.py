"""The model's admission, with what it needs of the cluster: classes, limits, quotas and custom kinds."""

from collections.abc import Iterable

from apiserver_stub.custom.kinds import CustomKinds
from apiserver_stub.registry import limit_ranges
from apiserver_stub.storage.index import StoreIndex
from apiserver_stub.storage.store import Store
from muster_core.model import resources
from muster_core.model.admission import admit_create, admit_update
from muster_core.model.resources import DEFINITIONS, PODS, PRIORITY_CLASSES, RESOURCES, Manifest
from muster_core.model.volumes import default_class, names_no_class


class Admission:
    def __init__(self, store: Store, index: StoreIndex, kinds: CustomKinds) -> None:
        self._store, self._index, self._kinds = store, index, kinds

    def create(self, resource: str, manifest: Manifest) -> Manifest:
        if custom := self._kinds.find(resource):
            admitted = custom.admit_create(manifest)
            self._kinds.check_open(resource, admitted["metadata"]["name"])
            return admitted
        classes = {name: item.manifest for name, item in self._store.objects[PRIORITY_CLASSES].items()}
        admitted = admit_create(RESOURCES[resource], manifest, classes)
        if resource == DEFINITIONS:
            return self._kinds.admit_definition(admitted, None, self._store.timestamp)
        if resource == resources.VOLUME_CLAIMS and names_no_class(admitted):
            stored = self._store.objects[resources.STORAGE_CLASSES].values()
            if default := default_class(item.manifest for item in stored):
                admitted["spec"] = admitted["spec"] | {"storageClassName": default}
        if resource == PODS and (limits := self._limits(admitted)):
            return admit_create(RESOURCES[PODS], limit_ranges.with_defaults(admitted, limits), classes)
        return admitted

    def _limits(self, manifest: Manifest) -> list[Manifest]:
        """The items of the LimitRanges in an object's namespace."""
        prefix, ranges = f"{manifest['metadata']['namespace']}/", self._store.objects[resources.LIMIT_RANGES]
        specs = (ranges[key].manifest.get("spec", {}) for key in ranges if key.startswith(prefix))
        return [item for spec in specs for item in spec.get("limits", ())]

    def objection(self, resource: str, new: Manifest) -> str:
        """Of a LimitRange or a ResourceQuota."""
        limits = self._limits(new) if resource in (PODS, resources.VOLUME_CLAIMS) else []
        if limits and (found := limit_ranges.objections(resource, new, limits)):
            return found[0] if len(found) == 1 else f"[{', '.join(found)}]"
        ledgers = self._index.resource_quotas.by_namespace.get(new["metadata"]["namespace"], {})
        for ledger in ledgers.values():
            if why := ledger.objection(resource, new, self._list_json):
                return why
        return ""

    def _list_json(self, resource: str) -> Iterable[tuple[str, bytes]]:
        return ((key, stored.data) for key, stored in self._store.objects.get(resource, {}).items())

    def update(self, resource: str, old: Manifest, new: Manifest, subresource: str) -> Manifest:
        if custom := self._kinds.find(resource):
            return custom.admit_update(old, new, subresource)
        admitted = admit_update(RESOURCES[resource], old, new, subresource)
        if resource == DEFINITIONS:
            return self._kinds.admit_definition(admitted, old, self._store.timestamp)
        return admitted
