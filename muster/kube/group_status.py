"""Writes the status of Volcano's and coscheduling's PodGroups, which other controllers wait for.

Volcano's Job controller, for one, creates no pod until its group has left the phase Pending.
"""

import asyncio
import logging
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec

from muster.controllers.group_status import wanted_status
from muster.kube.mirror import Mirror
from muster.kube.pool import for_each
from muster.kube.rest import MERGE, Rest, path_of
from muster_core.model.errors import ApiError
from muster_core.model.pod import Pod
from muster_core.model.resources import COSCHEDULING_GROUPS, PODS, RESOURCES, VOLCANO_GROUPS, Manifest
from muster_core.rpc.clock import now_s
from muster_core.rpc.retry import is_transient
from muster_core.rpc.transport import Unavailable

_GROUPS = (COSCHEDULING_GROUPS, VOLCANO_GROUPS)
_AT_ONCE = 8
_PAUSE_S = 0.2  # A gang's pods change together, and are worth one write.
_RETRY_S = 1.0
_RETRY_REFUSED_S = 30.0

log = logging.getLogger(__name__)


@dataclass
class _Known:
    uid: str
    ours: bool | None = None  # None until its pods or its owner have said
    written: Manifest = field(default_factory=dict)


class GroupStatuses:
    """A group is ours if all its pods are. One without pods is ours if its owner names only our scheduler."""

    def __init__(self, rest: Rest, mirror: Mirror, names: Container[str], active: Callable[[], bool]) -> None:
        self._rest, self._mirror, self._view = rest, mirror, mirror.view
        self._names, self._active = names, active
        self._group_of: dict[str, str] = {}  # by pod key
        self._members: dict[str, set[str]] = {}  # Unlike the state's, these include the failed ones.
        self._known: dict[str, _Known] = {}
        self._due: dict[str, float] = {}  # by group key: when to look at it
        self._warned: set[tuple[str, int]] = set()

    async def run(self) -> None:
        await self._mirror.wait_synced()
        version = self._view.version
        self._note_everything()
        while True:
            ready = [group for group, at_s in self._due.items() if at_s <= now_s()]
            for group in ready:
                del self._due[group]
            await for_each(ready, self._try, _AT_ONCE)
            await asyncio.sleep(_PAUSE_S)
            try:
                for resource, key, _, _ in self._view.changes_after(version):
                    self._note(resource, key)
            except ApiError:  # More has changed than the view remembers.
                self._note_everything()
            version = self._view.version

    def _note_everything(self) -> None:
        for key in self._group_of.keys() | self._view.state.pods.keys():
            self._note(PODS, key)
        for resource in _GROUPS:
            for key in self._view.objects[resource]:
                self._note(resource, key)
        self._due |= dict.fromkeys(self._known, 0.0)

    def _note(self, resource: str, key: str) -> None:
        if resource in _GROUPS:
            self._due.setdefault(f"{resource}/{key}", 0.0)
        elif resource == PODS:
            if before := self._group_of.pop(key, ""):
                self._due.setdefault(before, 0.0)
                self._members[before].remove(key)
                if not self._members[before]:
                    del self._members[before]
            pod = self._view.state.pods.get(key)
            if pod is not None and pod.group.partition("/")[0] in _GROUPS:
                self._group_of[key] = pod.group
                self._members.setdefault(pod.group, set()).add(key)
                self._due.setdefault(pod.group, 0.0)

    async def _try(self, group: str) -> None:
        try:
            await self._reconcile(group)
        except (Unavailable, ApiError, msgspec.DecodeError) as error:
            code = error.code if isinstance(error, ApiError) else 0
            refused = bool(code) and code not in (401, 404, 409) and not is_transient(error)
            self._due[group] = now_s() + (_RETRY_REFUSED_S if refused else _RETRY_S)
            kind = (group.partition("/")[0], code)
            if refused and kind not in self._warned:
                self._warned.add(kind)
                log.warning(
                    "cannot keep the status of %s, which its controller may wait for: %s", group, error
                )

    async def _reconcile(self, group: str) -> None:
        resource, _, key = group.partition("/")
        if (data := self._view.objects[resource].get(key)) is None:
            self._known.pop(group, None)
            return
        manifest = msgspec.json.decode(data)
        metadata, status = manifest["metadata"], manifest.get("status")
        known = self._known.get(group)
        if known is None or known.uid != metadata["uid"]:
            known = self._known[group] = _Known(metadata["uid"])
        pods = self._pods_of(group)
        if pods:
            known.ours = all(pod.shape.scheduler_name in self._names for pod in pods)
        elif known.ours is None and resource == VOLCANO_GROUPS:
            known.ours = await self._owner_names_us(metadata)
        if not known.ours:
            return
        wanted, status = _status_for(resource, manifest, pods), status if isinstance(status, dict) else {}
        # Coscheduling's controller writes a status too, so ours is written once, and not defended.
        fresh = wanted != known.written or (
            resource == VOLCANO_GROUPS and status.get("phase") in (None, "Pending")
        )
        if fresh and any(status.get(name, 0) != value for name, value in wanted.items()):
            reflector = self._mirror.reflectors[resource]
            path = path_of(RESOURCES[resource], reflector.version, key) + "/status" * reflector.has_status
            patch = {"metadata": {"uid": known.uid}, "status": wanted}
            await self._rest.request("PATCH", path, patch, MERGE, only_while=self._active)
        known.written = wanted

    def _pods_of(self, group: str) -> list[Pod]:
        found = map(self._view.state.pods.get, self._members.get(group, ()))
        return [pod for pod in found if pod is not None and pod.group == group]

    async def _owner_names_us(self, metadata: Manifest) -> bool:
        """A PodGroup names no scheduler, and to admit one of Volcano's own would bypass its queues."""
        owner = next((item for item in metadata.get("ownerReferences") or () if item.get("controller")), None)
        if owner is None or owner["kind"] == "Pod":
            return False
        root = f"/{'apis' if '/' in owner['apiVersion'] else 'api'}/{quote(owner['apiVersion'])}"
        try:
            served = msgspec.json.decode(await self._rest.request("GET", root)).get("resources") or ()
            plurals = [
                item["name"] for item in served if item["kind"] == owner["kind"] and "/" not in item["name"]
            ]
            if not plurals:
                return False
            path = f"{root}/namespaces/{metadata['namespace']}/{plurals[0]}/{quote(owner['name'], safe='')}"
            found = msgspec.json.decode(await self._rest.request("GET", path))
        except ApiError as error:
            if error.code == 404:
                return False
            raise
        names = list(_scheduler_names(found.get("spec")))
        return bool(names) and all(name in self._names for name in names)


def _status_for(resource: str, group: Manifest, pods: list[Pod]) -> Manifest:
    status = wanted_status(resource, group, pods)
    if resource == COSCHEDULING_GROUPS:  # Its older controllers wait for this count; newer CRDs drop it.
        return status | {"scheduled": sum(1 for pod in pods if pod.node)}
    return status | {"phase": "Inqueue"} if status["phase"] == "Pending" else status


def _scheduler_names(part: Any) -> Iterator[str]:
    """Each kind of job has its pod templates in a place of its own."""
    if isinstance(part, dict):
        if isinstance(name := part.get("schedulerName"), str) and name:
            yield name
        part = list(part.values())
    if isinstance(part, list):
        for child in part:
            yield from _scheduler_names(child)
