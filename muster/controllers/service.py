"""The controller manager: one watch and one writer for all controllers."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from muster.controllers.budget_status import BudgetStatus
from muster.controllers.controller import Controller
from muster.controllers.devices.claims import ResourceClaims
from muster.controllers.devices.driver import DeviceDriver
from muster.controllers.garbage_collector import GarbageCollector
from muster.controllers.group_protection import GroupProtection
from muster.controllers.group_status import GroupStatus
from muster.controllers.job import Jobs
from muster.controllers.node_lifecycle import NodeLifecycle
from muster.controllers.orphaned_pods import OrphanedPods
from muster.controllers.pod_group_set import PodGroupSets
from muster.controllers.queued import QueuedWorkloads
from muster.controllers.queues.controller import QueueStatus
from muster.controllers.reconciler import Reconciler
from muster.controllers.resource_quota_status import ResourceQuotaStatus
from muster.controllers.taint_eviction import TaintEviction
from muster.controllers.view import View
from muster.controllers.volumes.binder import VolumeBinder
from muster.controllers.volumes.ephemeral import EphemeralVolumes
from muster.controllers.volumes.protection import VolumeProtection
from muster.controllers.volumes.provisioner import Provisioner
from muster.controllers.workloads.controller import Workloads
from muster.controllers.workloads.readers import load_readers
from muster_core.config import ControllerName
from muster_core.model import resources
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.faults import ActiveFault
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import Context, Handlers
from muster_core.rpc.writer import Writer

CONTROLLERS: dict[ControllerName, type[Controller]] = {
    "podgroup-protection": GroupProtection,
    "podgroup-status": GroupStatus,
    "podgroupset": PodGroupSets,
    "job": Jobs,
    "queued-workloads": QueuedWorkloads,
    "queue-status": QueueStatus,
    "disruption": BudgetStatus,
    "resourceclaim": ResourceClaims,  # before the collector, whose deletion would spoil its patch
    "device-driver": DeviceDriver,
    "garbage-collector": GarbageCollector,
    "ephemeral-volume": EphemeralVolumes,
    "persistentvolume-binder": VolumeBinder,
    "volume-provisioner": Provisioner,
    "volume-protection": VolumeProtection,
    "resourcequota": ResourceQuotaStatus,
}
# Without kubelets, bound pods just stay bound.
NODE_CONTROLLERS: dict[ControllerName, type[Controller]] = {
    "node-lifecycle": NodeLifecycle,
    "taint-eviction": TaintEviction,
    "pod-garbage-collector": OrphanedPods,
}

_PAUSE_S = 0.1  # nothing here is urgent, and large batches leave the CPU to the scheduler


class Controllers:
    def __init__(self, context: Context, more: Sequence[Callable[[View], Controller]] = ()) -> None:
        """`more` builds the controllers that need parts of other components, and so live elsewhere."""
        self._view = View()
        known = CONTROLLERS | (NODE_CONTROLLERS if context.config.node_agents else {})
        kinds = [kind for name, kind in known.items() if context.config.controllers.runs(name)]
        self._controllers = [kind(self._view, context.config) for kind in kinds]
        self._controllers += [build(self._view) for build in more]
        for reader in load_readers(context.config.controllers):
            self._controllers.append(Workloads(self._view, context.config, reader))
        watched = dict.fromkeys(
            [*(name for one in self._controllers for name in one.watches), resources.PODS]
        )
        self._informer = Informer(
            context.transport, list(watched), self._on_changes, pause_s=_PAUSE_S, latest_only=True
        )
        self._view.objects = self._informer.objects
        self._writer = Writer(context, self._on_refusal)
        self._reconciler = Reconciler(self._controllers, self._writer)
        self._changed = Signal()
        self._least_wait_s = 0.0

    @property
    def ready(self) -> bool:
        return self._informer.synced

    def act_every(self, pause_s: float) -> None:
        """For a run in which they only tidy up: most pods then come and go without being looked at."""
        self._informer.pause_s = pause_s
        self._least_wait_s = 2 * pause_s  # Until the view has moved, they would only repeat their writes.

    def set_faults(self, faults: list[ActiveFault]) -> None:
        self._view.faults = faults

    def handlers(self) -> Handlers:
        return {}

    def inspect(self, topic: str, argument: str) -> Any:
        if topic == "metrics":
            return "".join(controller.metrics() for controller in self._controllers)
        if topic != "status":
            return None
        busy_s = max((one.busy_until_s() for one in self._controllers), default=0.0) - now_s()
        status = {"ready": self.ready, "unsent": len(self._writer)}
        return status | {"busyFor": busy_s} if busy_s > 0 else status

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            tasks.create_task(self._writer.run())
            await self._informer.reach(0)
            while True:
                self._reconciler.run_marked(now_s())
                deadline_s = self._reconciler.next_deadline_s()
                await self._changed.wait(
                    None if deadline_s is None else max(deadline_s - now_s(), self._least_wait_s)
                )

    def _on_changes(self, changes: list[Change]) -> None:
        by_resource: dict[str, list[Change]] = {resource: [] for resource in self._informer.objects}
        for change in changes:
            by_resource[change[0]].append(change)
        custom = [found for resource, found in by_resource.items() if resources.is_custom(resource)]
        by_resource[resources.ANY_CUSTOM] = [change for found in custom for change in found]
        self._view.on_pod_changes(by_resource[resources.PODS])
        now = now_s()
        for controller in self._controllers:
            for resource in controller.watches:
                if by_resource[resource]:
                    controller.observe(resource, by_resource[resource], now)
        self._changed.notify()

    def _on_refusal(self, operation: Operation, refusal: Refusal) -> None:
        self._reconciler.on_refusal(operation, refusal)
        self._changed.notify()
