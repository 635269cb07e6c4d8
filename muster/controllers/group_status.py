"""Keeps the phase and the pod counts of coscheduling's and Volcano's PodGroups."""

from collections import Counter

from muster.controllers.controller import Controller
from muster_core.model import resources
from muster_core.model.dialects.coscheduling import COSCHEDULING_LABEL
from muster_core.model.dialects.volcano import VOLCANO_ANNOTATIONS
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_GROUPS = (resources.COSCHEDULING_GROUPS, resources.VOLCANO_GROUPS)
_MARKS = tuple(mark.encode() for mark in (COSCHEDULING_LABEL, *VOLCANO_ANNOTATIONS))


class GroupStatus(Controller):
    """Its keys are group keys."""

    watches = (*_GROUPS, resources.PODS)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource != resources.PODS:
            for _, key, _, _ in changes:
                self.mark_after_rest(f"{resource}/{key}")
        elif any(self.view.objects[groups] for groups in _GROUPS):
            for _, _, data, _ in changes:
                if any(mark in data for mark in _MARKS):
                    self.mark_after_rest(decode_pod(data).group)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        resource, _, name = key.partition("/")
        if resource not in _GROUPS or (group := self.view.get(resource, name)) is None:
            return []
        pods = self.view.pods_of(key)
        self.rest(key, len(pods), now_s)
        wanted = wanted_status(resource, group, pods)
        status = group.get("status") or {}
        if all(status.get(field, 0) == value for field, value in wanted.items()):
            return []
        return [operations.set_status(resource, name, wanted, group["metadata"]["uid"])]


def wanted_status(resource: str, group: Manifest, pods: list[Pod]) -> Manifest:
    phases = Counter(pod.phase for pod in pods)
    minimum = max((group.get("spec") or {}).get("minMember") or 0, 1)
    judge = _coscheduling_phase if resource == resources.COSCHEDULING_GROUPS else _volcano_phase
    wanted: Manifest = {phase.lower(): phases[phase] for phase in ("Running", "Succeeded", "Failed")}
    return wanted | {"phase": judge(pods, phases, minimum)}


def _coscheduling_phase(pods: list[Pod], phases: Counter[str], minimum: int) -> str:
    if phases["Succeeded"] >= minimum and all(pod.finished for pod in pods):
        return "Finished"
    if phases["Running"] + phases["Succeeded"] >= minimum:
        return "Running" if phases["Running"] else "Scheduling"
    if len(pods) - phases["Failed"] >= minimum:
        return "Scheduling"
    return "Failed" if phases["Failed"] else "Pending"


def _volcano_phase(pods: list[Pod], phases: Counter[str], minimum: int) -> str:
    if len(pods) >= minimum and all(pod.finished for pod in pods):
        return "Completed"
    placed = sum(pod.holds_room for pod in pods)
    if placed and placed + phases["Succeeded"] >= minimum:
        return "Running"
    if phases["Running"]:
        return "Unknown"  # Volcano's word for a gang that runs below its minimum
    return "Inqueue" if len(pods) >= minimum else "Pending"
