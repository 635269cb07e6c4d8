"""`muster explain` for a real cluster: from its objects alone, with one cycle of Muster's run on them."""

import asyncio
from typing import Any
from urllib.parse import urlencode

import msgspec

from muster.client.explain.objects import Namespace, describe, parse_target
from muster.kube.mirror import Mirror
from muster.kube.rest import Rest, path_of
from muster.kube.what_if import WhatIf, mirror_for, objects_of
from muster.runtime.errors import ClusterFailed
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError
from muster_core.model.pod import Pod
from muster_core.model.resources import EVENTS, RESOURCES, Manifest
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import Unavailable
from scheduler.cycle.explain import explain_unit
from scheduler.cycle.explain_scores import ScoresRequest, explain_scores

_PATIENCE_S = 10.0  # with a server that does not answer
_POLL_S = 0.05
_MAX_EVENTS = 5000


async def explain_objects(rest: Rest, config: ClusterConfig, target: str, namespace: str) -> dict[str, Any]:
    """The keys of `muster.client.explain.explain` that need no queue, and `scheduler` and `musterWould`."""
    parse_target(target)
    what_if, mirror = WhatIf(config), mirror_for(rest, config)
    seen = Namespace(namespace, reads_workloads=False)
    await _read_once(mirror)
    objects = objects_of(mirror.view)
    what_if.apply(objects, now_s())
    for resource, key, data, _ in objects:
        seen.add(resource, key, data)
    events = await _preemption_events(rest)
    found, pod = describe(seen, target, events or [])
    if events is None:
        found["unreachable"].append(EVENTS)
    if pod is None:
        return found
    if pod.node:
        scores = explain_scores(ScoresRequest(pod.key), what_if.scheduler)
        return found | {"scores": scores} if scores else found
    return explain_waiting(found, pod, what_if, now_s())


def explain_waiting(found: dict[str, Any], waiting: Pod, what_if: WhatIf, time_s: float) -> dict[str, Any]:
    """Adds what a cycle makes of the pod's unit."""
    unit_key = what_if.unit_key(waiting)
    gate, decision = what_if.gate(unit_key), what_if.decide(unit_key, time_s)
    found |= explain_unit(unit_key, what_if.scheduler, time_s)
    found |= {"entry": unit_key, "scheduler": waiting.shape.scheduler_name}
    if decision is not None:
        found["musterWould"] = msgspec.to_builtins(decision)
    if gate:
        found["state"] = "gated"
    elif (waiting.condition("PodScheduled") or {}).get("reason") == "Unschedulable":
        found["state"] = "unschedulable"
    found["message"] = (
        found["message"] or gate or f'the scheduler named "{found["scheduler"]}" has not said why'
    )
    return found


async def _read_once(mirror: Mirror) -> None:
    async with asyncio.TaskGroup() as tasks:
        following, fine_s = tasks.create_task(mirror.run()), now_s()
        while not mirror.view.synced and now_s() - fine_s < _PATIENCE_S:
            await asyncio.sleep(_POLL_S)
            if not mirror.troubles:
                fine_s = now_s()
        following.cancel()
    if not mirror.view.synced:
        resource, trouble = next(iter(mirror.troubles.items()))
        raise ClusterFailed(f"cannot read {resource}: {trouble}")


class _Events(msgspec.Struct):
    items: list[Manifest] | None = None


async def _preemption_events(rest: Rest) -> list[Manifest] | None:
    """None if they cannot be read: the rest of the answer stands without them."""
    query = urlencode({"fieldSelector": "reason=Preempted", "limit": _MAX_EVENTS})
    try:
        answer = await rest.request("GET", f"{path_of(RESOURCES[EVENTS])}?{query}")
    except (ApiError, Unavailable):
        return None
    return msgspec.json.decode(answer, type=_Events).items or []
