"""Gathers what the API server, the queue and a scheduler each know about one pod or group."""

from collections import Counter
from typing import Any

import msgspec

from kubemodel import resources
from kubemodel.config import ClusterConfig
from kubemodel.errors import BadInput
from kubemodel.group import group_name
from kubemodel.pod import decode_pod
from kubemodel.state import GROUP_RESOURCES, NO_MEMBERS, ClusterState
from muster.client import Client
from muster.documents import brief
from scheduler.entries import Generation
from wire.transport import QUEUE, Transport, Unavailable

_POD_KINDS = ("pod", "pods", "po")
_GROUP_KINDS = (
    *("podgroup", "podgroups", "pg", "gang", "compositepodgroup", "compositepodgroups", "cpg"),
    *("podgroupset", "podgroupsets", "pgs", "job", "jobs"),
)
_MAX_LISTED = 20


async def explain(transport: Transport, config: ClusterConfig, target: str, namespace: str) -> dict[str, Any]:
    """`target` is "pod/NAME" or "podgroup/NAME", in any dialect. Raises BadInput if it does not exist."""
    kind, _, name = target.partition("/")
    is_pod = kind.lower() in _POD_KINDS
    if not name or not (is_pod or kind.lower().partition(".")[0] in _GROUP_KINDS):
        raise BadInput(
            f"cannot explain {brief(target)}: expected pod/NAME, podgroup/NAME or compositepodgroup/NAME"
        )
    client = Client(transport, attempts=5)
    state, uids, owned = await _read(client, namespace)
    key = f"{namespace}/{name}"
    pod = state.pods.get(key) if is_pod else None
    group = (pod.group if pod else "") if is_pod else _find_group(kind.lower(), key, state, uids, owned)
    below = state.subtree(group) if group else []
    members = [state.members.get(item, NO_MEMBERS) for item in below]
    pods = ([pod] if pod else []) if is_pod else [member for found in members for member in found]
    found: dict[str, Any] = {"target": target, "namespace": namespace, "unreachable": []}
    involved = {item.key for item in pods} | ({key} if is_pod else set())
    preemptors = {item.uid for item in pods} | {
        uids[item] for item in (group, state.root_of(group)) if item in uids
    }
    found["evictions"] = await _evictions(client, involved, preemptors)
    if not (pod or group or found["evictions"]):
        raise BadInput(f"there is no {brief(target)} in namespace {brief(namespace)}")
    nodes = Counter(item.node for item in pods if item.node)
    found["boundTo"] = dict(sorted(nodes.items())[:_MAX_LISTED])
    found["state"] = (
        "evicted" if is_pod and not pod else "bound" if nodes else "no pods" if not pods else "waiting"
    )
    if pod and (pod.finished or pod.deletion):
        found["state"] = "terminating" if pod.deletion else pod.phase.lower()
    if group:
        counts = {
            part: sum(len(getattr(item, part)) for item in members)
            for part in ("bound", "succeeded", "waiting")
        }
        defined = state.group(group)
        found |= {
            "group": group_name(group),
            "minimum": defined.min_count if defined else None,
            "members": {"exist": sum(counts.values())} | counts,
        }
    if waiting := next((item for item in pods if item.waiting), None):
        found["message"] = (waiting.condition("PodScheduled") or {}).get("message", "")
        entry = Generation.of(config.feature_gates).entry_of(waiting, state)
        for component in ("scheduler-0", QUEUE) if config.schedulers else ():
            try:
                answer = await client.inspect(component, "explain", entry) or {}
            except Unavailable:
                found["unreachable"].append(component)
                continue
            if component == QUEUE and not answer and not found["message"]:
                found["message"] = f'it is left to the scheduler named "{waiting.shape.scheduler_name}"'
            found |= {field: value for field, value in answer.items() if value != "" and field != "pods"}
    return found


async def _read(
    client: Client, namespace: str
) -> tuple[ClusterState, dict[str, str], dict[tuple[str, str], str]]:
    """A namespace's groups and pods; the groups' uids; and the group that each (kind, key) owns."""
    state, uids, owned = ClusterState(), {}, {}
    for resource in (resources.WORKLOADS, *GROUP_RESOURCES, resources.PODS):
        for key, data in (await client.list_json(resource)).items():
            if not key.startswith(f"{namespace}/"):
                continue
            if resource == resources.PODS:
                state.set_pod(key, decode_pod(data))
                continue
            manifest = msgspec.json.decode(data)
            state.set_object(resource, key, manifest)
            if resource in GROUP_RESOURCES:
                uids[f"{resource}/{key}"] = manifest["metadata"]["uid"]
                for owner in manifest["metadata"].get("ownerReferences") or ():
                    owned[owner["kind"].lower(), f"{namespace}/{owner['name']}"] = f"{resource}/{key}"
    return state, uids, owned


def _find_group(
    kind: str, key: str, state: ClusterState, uids: dict[str, str], owned: dict[tuple[str, str], str]
) -> str:
    if (owner := "podgroupset" if kind == "pgs" else kind.removesuffix("s")) in ("podgroupset", "job"):
        return owned.get((owner, key), "")
    named = [group for group in (*uids, *state.members) if group.partition("/")[2].rstrip("/") == key]
    wanted = resources.COMPOSITES if kind.startswith("c") else kind if "." in kind else resources.POD_GROUPS
    return min(named, key=lambda group: not group.startswith(f"{wanted}/"), default="")


async def _evictions(client: Client, pods: set[str], preemptors: set[str]) -> list[dict[str, str]]:
    """Evictions of these pods, or by these uids, for as long as their events are kept."""
    found = []
    for event in await client.list(resources.EVENTS):
        if event.get("reason") == "Preempted":
            victim, message = event["involvedObject"], event.get("message", "")
            key = f"{victim.get('namespace')}/{victim.get('name')}"
            if key in pods or not preemptors.isdisjoint(message.split()):
                found.append({"time": event.get("lastTimestamp") or "", "pod": key, "message": message})
    return sorted(found, key=lambda item: item["time"])[-_MAX_LISTED:]
