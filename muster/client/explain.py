"""Gathers what the API server, the queue and a scheduler each know about one pod or group."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec

from muster.client.client import Client
from muster.client.kind_names import resource_named
from muster.inputs.documents import brief, nearest
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.errors import BadInput
from muster_core.model.group import group_name
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import RESOURCES, Manifest
from muster_core.model.state import GROUP_RESOURCES, NO_MEMBERS, ClusterState, Members
from muster_core.rpc.transport import QUEUE, Transport, Unavailable
from scheduler.gates import choose_parts

_OWNERS = (resources.JOBS, resources.POD_GROUP_SETS)
# Their pods are found through owner references, some of which lead through these kinds again.
_WORKLOADS = (
    *(resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.STATEFUL_SETS, resources.DAEMON_SETS),
    *resources.OPERATOR_KINDS,
)
_BETWEEN = (resources.REPLICA_SETS, resources.STATEFUL_SETS, resources.JOBS, resources.RAY_CLUSTERS)
_MAX_OWNERS_UP = 4
_READ = (resources.WORKLOADS, *GROUP_RESOURCES, resources.PODS)
_MAX_LISTED = 20
_MAX_COMPARED_NAMES = 2000


@dataclass
class Namespace:
    """Its pods and groups. Groups go by their keys in `state`."""

    name: str
    state: ClusterState = field(default_factory=ClusterState)
    uids: dict[str, str] = field(default_factory=dict)  # by group
    owned: dict[tuple[str, str], str] = field(default_factory=dict)  # groups, by their owner's kind and name
    controllers: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)  # by resource and name

    def add(self, resource: str, key: str, data: bytes) -> None:
        """Ignores other kinds, and other namespaces."""
        if not key.startswith(f"{self.name}/"):
            return
        if resource in _BETWEEN and (controller := _controller_of(data)):
            self.controllers[resource, key.partition("/")[2]] = controller
        if resource not in _READ:
            return
        if resource == resources.PODS:
            self.state.set_pod(key, decode_pod(data))
            return
        manifest = msgspec.json.decode(data)
        self.state.set_object(resource, key, manifest)
        if resource in GROUP_RESOURCES:
            self.uids[f"{resource}/{key}"] = manifest["metadata"]["uid"]
            for owner in manifest["metadata"].get("ownerReferences") or ():
                self.owned[owner["kind"], owner["name"]] = f"{resource}/{key}"

    def groups(self) -> list[str]:
        """Those that have an object, then those that only pods name."""
        return [*self.uids, *self.state.members]

    def find(self, resource: str, name: str) -> tuple[str, list[Pod]]:
        """The object's group, if it has one, and its pods."""
        if resource == resources.PODS:
            pod = self.state.pods.get(f"{self.name}/{name}")
            return (pod.group, [pod]) if pod else ("", [])
        if resource in _WORKLOADS:
            pods = [pod for pod in self.state.pods.values() if self._belongs_to(pod, (resource, name))]
            # Of several gangs, the one that the pod which is explained is in.
            return next((pod.group for pod in (*(pod for pod in pods if pod.waiting), *pods)), ""), pods
        if resource in _OWNERS:
            group = self.owned.get((RESOURCES[resource].kind, name), "")
        else:  # The dialect that was asked for wins, but any will do.
            named = [group for group in self.groups() if group_name(group) == name]
            group = min(named, key=lambda group: not group.startswith(f"{resource}/"), default="")
        if not group and resource == resources.JOBS:
            pods = [pod for pod in self.state.pods.values() if pod.labels.get(JOB_NAME_LABEL) == name]
            return (pods[0].group if pods else ""), pods
        return group, [pod for members in self.members(group) for pod in members]

    def _belongs_to(self, pod: Pod, workload: tuple[str, str]) -> bool:
        owner = _controller_of(pod.data)
        for _ in range(_MAX_OWNERS_UP):
            if owner is None or owner == workload:
                break
            owner = self.controllers.get(owner)
        return owner == workload

    def members(self, group: str) -> list[Members]:
        """Of the group, and of those below it."""
        return [self.state.members.get(one, NO_MEMBERS) for one in self.state.subtree(group)] if group else []


def _controller_of(data: bytes) -> tuple[str, str] | None:
    """Its resource and its name."""
    for owner in msgspec.json.decode(data)["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and (kind := resources.BY_KIND.get((owner["apiVersion"], owner["kind"]))):
            return kind.name, owner["name"]
    return None


async def explain(transport: Transport, config: ClusterConfig, target: str, namespace: str) -> dict[str, Any]:
    """`target` is KIND/NAME: a pod, a group in any dialect, or the owner of one. Raises BadInput."""
    between = _BETWEEN if parse_target(target)[0] in _WORKLOADS else ()
    client, seen = Client(transport, attempts=5), Namespace(namespace)
    for resource in (*_READ, *between):
        for key, data in (await client.list_json(resource)).items():
            seen.add(resource, key, data)
    found, waiting = describe(seen, target, await client.list(resources.EVENTS))
    if waiting is None:
        return found
    entry = choose_parts(config.feature_gates).grouping.unit_key(waiting, seen.state)
    for component in ("scheduler-0", QUEUE) if config.schedulers else ():
        try:
            answer = await client.inspect(component, "explain", entry) or {}
        except Unavailable:
            found["unreachable"].append(component)
            continue
        if component == QUEUE and not answer and not found["message"]:
            found["message"] = f'it is left to the scheduler named "{waiting.shape.scheduler_name}"'
        found |= {key: value for key, value in answer.items() if value != "" and key != "pods"}
    return found


def parse_target(target: str) -> tuple[str, str]:
    """The resource and the name. Raises BadInput."""
    kind, _, name = target.partition("/")
    resource = resource_named(kind).name if name else ""
    if resource not in (resources.PODS, *GROUP_RESOURCES, *_OWNERS, *_WORKLOADS):
        raise BadInput(
            f"cannot explain {brief(target)}: expected pod/NAME, podgroup/NAME or job/NAME, or the like"
        )
    return resource, name


def describe(seen: Namespace, target: str, events: list[Manifest]) -> tuple[dict[str, Any], Pod | None]:
    """What the objects say, and one of the target's pods that waits. Raises BadInput."""
    resource, name = parse_target(target)
    group, pods = seen.find(resource, name)
    is_pod = resource == resources.PODS
    victims = {f"{seen.name}/{name}"} if is_pod else {pod.key for pod in pods}
    groups = (group, seen.state.root_of(group))
    preemptors = {pod.uid for pod in pods} | {seen.uids[one] for one in groups if one in seen.uids}
    # `muster schedule` names a preemptor by its key.
    preemptors |= {pod.key for pod in pods} | {one.partition("/")[2] for one in groups}
    evictions = _evictions(events, victims, preemptors)
    if not (pods or group or evictions):
        raise BadInput(_not_found(seen, resource, target))
    nodes = Counter(pod.node for pod in pods if pod.node)
    found: dict[str, Any] = {
        "target": target,
        "namespace": seen.name,
        "state": "evicted" if is_pod and not pods else _state_of(pods),
        "boundTo": dict(sorted(nodes.items())[:_MAX_LISTED]),
        "boundNodes": len(nodes),
        "evictions": evictions,
        "unreachable": [],
    }
    if group:
        found |= _membership(seen, group)
    if waiting := next((pod for pod in pods if pod.waiting), None):
        found["message"] = (waiting.condition("PodScheduled") or {}).get("message", "")
    return found, waiting


def _not_found(seen: Namespace, resource: str, target: str) -> str:
    message = f"there is no {brief(target)} in namespace {brief(seen.name)}"
    if resource in (*_OWNERS, *_WORKLOADS):
        return f"{message}, or it has made no pods"
    if resource in GROUP_RESOURCES and seen.groups():
        names = islice(map(group_name, seen.groups()), _MAX_COMPARED_NAMES)
        return f"{message}; {nearest(target.partition('/')[2], names)}"
    return message


def _state_of(pods: list[Pod]) -> str:
    """If one of them waits, the queue has a more exact word."""
    live = [pod for pod in pods if not (pod.deletion or pod.finished)]
    if live:
        return "bound" if any(pod.node for pod in live) else "waiting"
    return min(("terminating" if pod.deletion else pod.phase.lower() for pod in pods), default="no pods")


def _membership(seen: Namespace, group: str) -> dict[str, Any]:
    members, defined = seen.members(group), seen.state.group(group)
    counts = {
        part: sum(len(getattr(one, part)) for one in members) for part in ("bound", "succeeded", "waiting")
    }
    return {
        "group": group_name(group),
        "minimum": defined.min_count if defined else None,
        "members": {"exist": sum(counts.values())} | counts,
    }


def _evictions(events: list[Manifest], pods: set[str], preemptors: set[str]) -> list[dict[str, str]]:
    """Evictions of these pods, or by these uids or keys, for as long as their events are kept."""
    found = []
    for event in events:
        if event.get("reason") == "Preempted":
            victim, message = event["involvedObject"], event.get("message", "")
            key = f"{victim.get('namespace')}/{victim.get('name')}"
            if key in pods or not preemptors.isdisjoint(message.split()):
                time = event.get("lastTimestamp") or event.get("eventTime") or ""
                found.append({"time": time, "pod": key, "message": message})
    return sorted(found, key=lambda item: item["time"])[-_MAX_LISTED:]


def in_words(found: dict[str, Any]) -> tuple[str, dict[str, list[str]]]:
    """What `explain` found, for the terminal and the live page: a headline, and lines by their title."""
    tried = found.get("recentAttempts") and found["state"] != "gated"
    rejected = found.get("rejectedBy", {}).items()
    blocked = ", for the first pod that does not fit" if found.get("wouldFit") else ""
    short = "{resource}: needs {needs} {scope}, {free} free, short by {short}"
    sections = {
        "Last attempt" if tried else "Why": [found.get("message", "")],
        "Scheduler": [found.get("scheduler", "")],
        "Muster would": [_decision_in_words(found["musterWould"])] if "musterWould" in found else [],
        "Members": [_members_in_words(found)] if "members" in found else [],
        "Nodes": [_nodes_in_words(found)],
        "Would fit": [_fit_in_words(found)] if "wouldFit" in found else [],
        "Rejected by": [
            f"{plugin}: {count} of {found['nodes']} nodes{blocked}" for plugin, count in rejected
        ],
        "Short": [short.format_map(one) for one in found.get("short", ())],
        "Reservation": [found.get("reservation", "")],
        "Held room": [_hold_in_words(one) for one in found.get("holds", ())],
        "Preemption": [f"{one['time']} {one['pod']}: {one['message']}" for one in found["evictions"]],
        "Attempts": [f"{one['time']} {one['result']}" for one in found.get("recentAttempts", ())],
        "No answer": found["unreachable"],
    }
    headline = f"{found['target']} in namespace {found['namespace']}: {found['state']}"
    return headline, {title: lines for title, lines in sections.items() if any(lines)}


def _members_in_words(found: dict[str, Any]) -> str:
    members, minimum = found["members"], found["minimum"]
    counts = ", ".join(f"{members[name]} {name}" for name in ("bound", "succeeded", "waiting"))
    needs = "which does not exist" if minimum is None else f"whose minimum is {minimum}"
    return f"{members['exist']} exist ({counts}) in {found['group']}, {needs}"


def _nodes_in_words(found: dict[str, Any]) -> str:
    return _first_few([f"{node} ({count})" for node, count in found["boundTo"].items()], found["boundNodes"])


def _decision_in_words(decision: dict[str, Any]) -> str:
    nodes = _first_few(list(decision["nodes"]), decision["nodeCount"])
    if decision["outcome"] == "bind":
        return f"bind {decision['pods']} pod(s) to {nodes}"
    if decision["outcome"] == "preempt":
        victims = _first_few(decision["victims"], decision["victimCount"])
        return f"{f'evict {victims}' if victims else 'wait for terminating pods'}, to make room on {nodes}"
    return f"wait: {decision['why']}"


def _first_few(listed: list[str], count: int) -> str:
    return ", ".join(listed) + (f" and {count - len(listed):,} more" if count > len(listed) else "")


def _fit_in_words(found: dict[str, Any]) -> str:
    where = f", in the closest domain {found['closestDomain']}" if found["closestDomain"] else ""
    return f"{found['wouldFit']} now, of {max(found['needed'], 1)} needed{where}"


def _hold_in_words(hold: dict[str, Any]) -> str:
    owner = hold["entry"].split("/", 1)[1]
    start = f", expected to start by {hold['expectedStart']}" if hold["expectedStart"] else ""
    return f"{hold['reason'].lower()} for {owner}: {hold['pods']} pods on {', '.join(hold['nodes'])}{start}"
