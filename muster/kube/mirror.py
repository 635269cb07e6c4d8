"""A real cluster's objects, followed into a view and served as Muster's own List and Watch. It only reads."""

import asyncio
from collections.abc import Sequence
from functools import partial

from muster.kube.reflector import Reflector, WatchedObject
from muster.kube.rest import Rest
from muster.kube.view import View
from muster_core.model.resources import (
    CSI_DRIVERS,
    CSI_NODES,
    DEVICE_CLASSES,
    KAI_GROUPS,
    POD_OWNERS,
    QUOTA_KINDS,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    RESOURCES,
    STORAGE_CAPACITIES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    VOLUME_CLAIMS,
    VOLUMES,
)
from muster_core.model.state import SCHEDULING_RESOURCES
from muster_core.rpc import methods
from muster_core.rpc.generated import apiserver_pb2 as pb
from muster_core.rpc.informer import Change
from muster_core.rpc.transport import Handlers

# The resources that we may lack the right to read, with what is lost then.
OPTIONAL_READS = dict.fromkeys(POD_OWNERS, "their pods get no default spreading") | {
    KAI_GROUPS: "the pods of its groups wait"
}
OPTIONAL_READS |= dict.fromkeys(QUOTA_KINDS, "quota is judged as if there were none")
OPTIONAL_READS |= dict.fromkeys(
    (DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES), "pods with resource claims wait"
)
OPTIONAL_READS |= dict.fromkeys((VOLUME_CLAIMS, VOLUMES, STORAGE_CLASSES), "pods with volume claims wait")
OPTIONAL_READS |= dict.fromkeys(
    (CSI_NODES, VOLUME_ATTACHMENTS), "nodes may get more volumes than they can attach"
)
OPTIONAL_READS |= dict.fromkeys((CSI_DRIVERS, STORAGE_CAPACITIES), "storage capacity is not known")


class Mirror:
    def __init__(self, rest: Rest, window: int, resources: Sequence[str] = SCHEDULING_RESOURCES) -> None:
        self.view = view = View(window, resources)
        self.reflectors = {
            name: Reflector(
                rest,
                RESOURCES[name],
                partial(self._listed, name),
                partial(view.update, name),
                without_it=OPTIONAL_READS.get(name, ""),
            )
            for name in resources
        }

    @property
    def troubles(self) -> dict[str, str]:
        """The resources that cannot be followed at present, and why."""
        return {name: one.trouble for name, one in self.reflectors.items() if one.trouble}

    def handlers(self) -> Handlers:
        return {methods.LIST: self._list, methods.WATCH: self._watch}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for reflector in self.reflectors.values():
                tasks.create_task(reflector.run())

    async def wait_synced(self) -> None:
        while not self.view.synced:
            await self.view.changed.wait()

    def _listed(self, resource: str, listed: list[WatchedObject]) -> None:
        self.view.replace(resource, self.reflectors[resource].version, listed)

    async def _list(self, request: pb.ListRequest) -> pb.Changes:
        await self.wait_synced()
        objects = self.view.objects
        return self._page([(name, *item, False) for name in objects for item in objects[name].items()])

    async def _watch(self, request: pb.WatchRequest) -> pb.Changes:
        while not (changes := self.view.changes_after(request.after_version)):
            await self.view.changed.wait()
        return self._page(changes)

    def _page(self, changes: list[Change]) -> pb.Changes:
        resources, keys, objects, deleted = zip(*changes, strict=True) if changes else ((), (), (), ())
        version = self.view.version
        return pb.Changes(
            resources=resources,
            keys=keys,
            objects=objects,
            deleted=deleted,
            version=version,
            relevant_version=version,
        )
