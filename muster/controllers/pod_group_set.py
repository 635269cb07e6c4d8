"""Turns Cortex's PodGroupSet into one gang: a PodGroup and its pods. The garbage collector removes them."""

from collections.abc import Iterator

from muster.controllers.controller import Controller
from muster.controllers.ownership import owned, owner_keys, priority_of
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.group import NARROWEST, PREFERRED_TOPOLOGY, SCHEDULED_CONDITIONS
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.batches import BATCH_BYTES
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

_SETS = resources.POD_GROUP_SETS
_OBSTACLE_RECHECK_S = 5.0  # somebody else's pod does not name the set when it goes


class PodGroupSets(Controller):
    watches = (_SETS, resources.POD_GROUPS, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._refusals: dict[str, str] = {}  # by set, why a create was turned down

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == _SETS:
            for _, key, _, _ in changes:
                self.mark_after_rest(key)
        elif sets := self.view.objects[_SETS]:
            # A group of the same name matters even if it is not the set's own.
            namesakes = [change[1] for change in changes] if resource == resources.POD_GROUPS else []
            for key in (*namesakes, *owner_keys(changes, "PodGroupSet")):
                if key in sets:
                    self.mark_after_rest(key)

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        if operation.verb == Operation.CREATE and refusal.reason != "AlreadyExists":
            self._refusals[key] = refusal.message
            self.mark(key)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        manifest = self.view.get(_SETS, key)
        if manifest is None or manifest["metadata"].get("deletionTimestamp"):
            self._refusals.pop(key, None)
            return []
        if (manifest.get("status") or {}).get("phase") == "Succeeded":
            return []
        metadata = manifest["metadata"]
        specs = dict(_pod_specs(manifest))
        pods = {pod.name: pod for pod in self.view.pods_owned_by(metadata["uid"])}
        self.rest(key, len(pods), now_s)
        group = self.view.get(resources.POD_GROUPS, key)
        writes, obstacle = self._converge(manifest, group, specs, pods)
        if obstacle:
            self.mark_at(key, now_s + _OBSTACLE_RECHECK_S)
        if not writes:
            self._refusals.pop(key, None)
        members = [pods[name] for name in specs if name in pods and not pods[name].deletion]
        status = _status(members, len(specs), group, obstacle or self._refusals.get(key, ""))
        if not _says(manifest.get("status") or {}, status):
            writes.append(operations.set_status(_SETS, key, status, metadata["uid"]))
        return writes

    def _converge(
        self, manifest: Manifest, group: Manifest | None, specs: dict[str, Manifest], pods: dict[str, Pod]
    ) -> tuple[list[Operation], str]:
        """The writes that give the set its group and its pods, and what stands in their way."""
        metadata = manifest["metadata"]
        if group is None:
            return [operations.create(_group(manifest, specs))], ""
        if metadata["uid"] not in (owner["uid"] for owner in group["metadata"].get("ownerReferences", ())):
            return [], f'a PodGroup "{metadata["name"]}" exists that does not belong to this set'
        if "deletionTimestamp" in group["metadata"]:
            # It admits no pod, and one that waited would keep it from going and being made again.
            waiting = [
                operations.delete(resources.PODS, pod.key, pod.uid) for pod in pods.values() if pod.waiting
            ]
            return waiting, f'its PodGroup "{metadata["name"]}" is being deleted'
        writes, obstacle = [], ""
        if group["spec"]["schedulingPolicy"]["gang"]["minCount"] != len(specs):
            changes = {"spec": {"schedulingPolicy": {"gang": {"minCount": len(specs)}}}}
            writes.append(operations.patch(resources.POD_GROUPS, resources.key_of(group), changes))
        room_bytes = BATCH_BYTES  # The rest are asked for as these show up.
        for name, spec in specs.items():
            if name in pods:
                continue
            if f"{metadata['namespace']}/{name}" in self.view.objects[resources.PODS]:
                obstacle = f'a pod "{name}" exists that does not belong to this set'
            elif room_bytes > 0:
                writes.append(operations.create(_pod(manifest, name, spec)))
                room_bytes -= len(writes[-1].body)
        surplus = (pod for name, pod in pods.items() if name not in specs and not pod.deletion)
        return writes + [operations.delete(resources.PODS, pod.key, pod.uid) for pod in surplus], obstacle


def _pod_specs(manifest: Manifest) -> Iterator[tuple[str, Manifest]]:
    for part in (manifest.get("spec") or {}).get("podGroups") or ():
        for index in range(part["spec"]["replicas"]):
            yield f"{manifest['metadata']['name']}-{part['name']}-{index}", part["spec"]["podSpec"]


def _pod(owner: Manifest, name: str, spec: Manifest) -> Manifest:
    metadata = owner["metadata"]
    spec = spec | {"schedulingGroup": {"podGroupName": metadata["name"]}}
    if spec.get("schedulerName") == "pods":  # Cortex's own scheduler
        del spec["schedulerName"]
    # A set has no pod metadata, so the annotations that say how pods behave come from the set itself.
    ours = {key: value for key, value in metadata.get("annotations", {}).items() if key.startswith("muster/")}
    return owned(owner, resources.PODS, name, spec, annotations=ours)


def _group(owner: Manifest, specs: dict[str, Manifest]) -> Manifest:
    metadata = owner["metadata"]
    spec = {"schedulingPolicy": {"gang": {"minCount": len(specs)}}} | priority_of(next(iter(specs.values())))
    level = metadata.get("annotations", {}).get(PREFERRED_TOPOLOGY, NARROWEST)
    return owned(owner, resources.POD_GROUPS, metadata["name"], spec, annotations={PREFERRED_TOPOLOGY: level})


def _status(members: list[Pod], size: int, group: Manifest | None, obstacle: str) -> Manifest:
    placed = [pod for pod in members if pod.node]
    whole = len(placed) == size
    if any(pod.phase == "Failed" for pod in members):
        phase = "Failed"
    elif not whole:
        phase = "Pending"
    elif any(pod.phase == "Pending" for pod in placed):
        phase = "Scheduled"
    else:
        phase = "Succeeded" if all(pod.finished for pod in placed) else "Running"
    conditions = ((group or {}).get("status") or {}).get("conditions") or ()
    verdict: Manifest = next(
        (item for item in conditions if item["type"] == SCHEDULED_CONDITIONS[resources.POD_GROUPS]), {}
    )
    reason, message = "Scheduled" if whole else "Pending", f"{len(placed)} of {size} pods are placed"
    if obstacle and not whole:
        reason, message = "FailedCreate", obstacle
    elif not whole and verdict.get("status") == "False":
        reason, message = verdict.get("reason") or reason, verdict.get("message") or message
    return {
        "phase": phase,
        "placements": [{"podName": pod.name, "nodeName": pod.node} for pod in placed],
        "conditions": [{"type": "Scheduled", "status": str(whole), "reason": reason, "message": message}],
    }


def _says(stored: Manifest, wanted: Manifest) -> bool:
    return (
        stored.get("phase") == wanted["phase"]
        and (stored.get("placements") or []) == wanted["placements"]
        and any(wanted["conditions"][0].items() <= item.items() for item in stored.get("conditions") or ())
    )
