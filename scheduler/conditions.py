"""The conditions that tell users why their pods and groups wait."""

import re
from collections.abc import Container

import msgspec

from muster_core.model import resources
from muster_core.model.group import SCHEDULED_CONDITIONS
from muster_core.model.pod import RELEASED, Pod
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.informer import Informer
from muster_core.rpc.writer import Writer

_NUMBERS = re.compile(r"[0-9]+")


class Conditions:
    """Writes only what has changed, and nothing on another scheduler's pod."""

    def __init__(self, informer: Informer, writer: Writer, scheduler_names: Container[str]) -> None:
        self._scheduler_names = scheduler_names
        self._objects = informer.objects
        self._writer = writer

    def mark_pods(self, pods: list[Pod], reason: str, message: str, *, release: bool = False) -> None:
        """With `release`, nominated nodes are cleared too."""
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        # A gang's members are not all rewritten whenever a count moves; its group has the exact figures.
        gist = (lambda text: _NUMBERS.sub("", text)) if len(pods) > 1 else str
        known = {message: True}
        marked = msgspec.json.encode({"conditions": [condition]})
        for pod in pods:
            if pod.shape.scheduler_name not in self._scheduler_names:
                continue
            status: Manifest | bytes = marked
            old = pod.condition("PodScheduled") or {}
            said = old.get("message") or ""
            if said not in known:
                known[said] = gist(said) == gist(message)
            if release and pod.nominated_node:
                status = RELEASED | {"conditions": [condition, *RELEASED["conditions"]]}
            elif pod.shape.gates or (old.get("reason") == reason and known[said]):
                self._writer.withdraw(pod.key)
                continue
            self._writer.submit(
                pod.key, operations.set_status(resources.PODS, pod.key, status, pod.uid, if_unbound=True)
            )

    def mark_groups(self, keys: list[str], reason: str, message: str) -> None:
        for group in keys:
            resource, _, key = group.partition("/")
            if resource not in SCHEDULED_CONDITIONS or key not in self._objects[resource]:
                continue
            manifest = msgspec.json.decode(self._objects[resource][key])
            condition = {
                "type": SCHEDULED_CONDITIONS[resource],
                "status": "False",
                "reason": reason,
                "message": message,
                "observedGeneration": manifest["metadata"].get("generation", 0),
            }
            found = (manifest.get("status") or {}).get("conditions") or ()
            old: Manifest = next((item for item in found if item.get("type") == condition["type"]), {})
            if old.get("status") != "True" and not condition.items() <= old.items():
                status = {"conditions": [condition]}
                self._writer.submit(
                    group, operations.set_status(resource, key, status, manifest["metadata"]["uid"])
                )
