"""Gathers what the API server, the queue and a scheduler each know about one pod or group."""

from typing import Any

import msgspec

from muster.client.client import Client
from muster.client.explain.objects import READ, Namespace, describe, parse_target
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.rpc.transport import APISERVER, QUEUE, Transport, Unavailable
from scheduler.gates import choose_parts

_SCHEDULER = "scheduler-0"


async def explain(transport: Transport, config: ClusterConfig, target: str, namespace: str) -> dict[str, Any]:
    """`target` is KIND/NAME: a pod, a group in any dialect, or the owner of one. Raises BadInput."""
    parse_target(target)
    client, seen = Client(transport, attempts=5), Namespace(namespace)
    for resource in READ:
        for key, data in (await client.list_json(resource)).items():
            seen.add(resource, key, data)
    return await explain_seen(client, config, seen, target, await client.list(resources.EVENTS))


async def explain_seen(
    client: Client, config: ClusterConfig, seen: Namespace, target: str, events: list[Manifest]
) -> dict[str, Any]:
    """For a caller that has the objects already."""
    found, pod = describe(seen, target, events)
    if pod is None or not config.schedulers:
        return found
    if pod.node:
        return found | await _scores(client, pod)
    entry = choose_parts(config.feature_gates).grouping.unit_key(pod, seen.state)
    for component in (_SCHEDULER, QUEUE):
        try:
            answer = await client.inspect(component, "explain", entry) or {}
        except Unavailable:
            found["unreachable"].append(component)
            continue
        if component == QUEUE and not answer and not found["message"]:
            found["message"] = f'it is left to the scheduler named "{pod.shape.scheduler_name}"'
        found |= {key: value for key, value in answer.items() if value != "" and key != "pods"}
    return found


async def _scores(client: Client, pod: Pod) -> dict[str, Any]:
    component = APISERVER
    try:
        since = await client.inspect(component, "since-binding", pod.key)
        if since and since.get("unscheduled"):
            return {"message": "it was created with spec.nodeName, so no scheduler chose its node"}
        component, request = _SCHEDULER, msgspec.json.encode({"pod": pod.key, "since": since})
        scores = await client.inspect(component, "scores", request.decode())
    except Unavailable:
        return {"unreachable": [component]}
    return {"scores": scores} if scores else {}
