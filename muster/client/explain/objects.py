"""What the stored objects say about one pod, group or workload."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec

from muster.client.kind_names import resource_named
from muster.inputs.documents import brief, nearest
from muster_core.model import preempted, resources
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.errors import BadInput
from muster_core.model.group import group_name
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.preempted import controller_of
from muster_core.model.resources import RESOURCES, Manifest
from muster_core.model.state import GROUP_RESOURCES, NO_MEMBERS, ClusterState, Members

_OWNERS = (resources.JOBS, resources.POD_GROUP_SETS)
# Their pods are found through owner references, some of which lead through these kinds again.
_WORKLOADS = (
    *(resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.STATEFUL_SETS, resources.DAEMON_SETS),
    *resources.OPERATOR_KINDS,
)
_MAX_OWNERS_UP = 4
_IN_STATE = (resources.WORKLOADS, *GROUP_RESOURCES, resources.PODS)
READ = (*_IN_STATE, *_OWNERS, *_WORKLOADS)
_MAX_LISTED = 20
_MAX_COMPARED_NAMES = 2000
_ENDS = {"Complete": "succeeded", "Completed": "succeeded", "Succeeded": "succeeded", "Failed": "failed"}

Name = tuple[str, str]  # a resource, and a name in the namespace


@dataclass
class Namespace:
    """Its pods, groups and workloads. Groups go by their keys in `state`, which may hold other namespaces."""

    name: str
    state: ClusterState = field(default_factory=ClusterState)
    reads_workloads: bool = True
    uids: dict[str, str] = field(default_factory=dict)  # by group
    groups_of: dict[Name, str] = field(default_factory=dict)  # by the workload that owns or names the group
    workloads: dict[Name, Manifest] = field(default_factory=dict)

    def add(self, resource: str, key: str, data: bytes) -> None:
        """Ignores other kinds, and other namespaces."""
        if resource not in READ or not key.startswith(f"{self.name}/"):
            return
        if resource == resources.PODS:
            self.state.set_pod(key, decode_pod(data))
            return
        manifest = msgspec.json.decode(data)
        if resource in _IN_STATE:
            self.state.set_object(resource, key, manifest)
        self.note(resource, key, manifest)

    def note(self, resource: str, key: str, manifest: Manifest) -> None:
        """Takes from an object of this namespace what `state` does not keep."""
        name = key.partition("/")[2]
        if resource in GROUP_RESOURCES:
            self.uids[f"{resource}/{key}"] = manifest["metadata"]["uid"]
            for owner in manifest["metadata"].get("ownerReferences") or ():
                for kind in (*_OWNERS, *_WORKLOADS):
                    if RESOURCES[kind].kind == owner["kind"]:
                        self.groups_of[kind, owner["name"]] = f"{resource}/{key}"
        elif resource not in _IN_STATE:
            self.workloads[resource, name] = manifest
            template = manifest["spec"]["template"] if resource == resources.JOBS else {}
            if named := (template.get("spec", {}).get("schedulingGroup") or {}).get("podGroupName"):
                self.groups_of[resource, name] = f"{resources.POD_GROUPS}/{self.name}/{named}"

    def groups(self) -> list[str]:
        """Those that have an object, then those that only pods name."""
        return [*self.uids, *(key for key in self.state.members if key.split("/")[1] == self.name)]

    def find(self, resource: str, name: str) -> tuple[str, list[Pod]]:
        """The object's group, if it has one, and its pods."""
        if resource == resources.PODS:
            pod = self.state.pods.get(f"{self.name}/{name}")
            return (pod.group, [pod]) if pod else ("", [])
        here = [pod for pod in self.state.pods.values() if pod.shape.namespace == self.name]
        group = self.groups_of.get((resource, name), "")
        if resource in _WORKLOADS:
            pods = [pod for pod in here if self.is_under(controller_of(pod.manifest()), (resource, name))]
            # Of several gangs, the one that the pod which is explained is in.
            return next((pod.group for pod in (*(pod for pod in pods if pod.waiting), *pods)), ""), pods
        if resource in GROUP_RESOURCES:  # The dialect that was asked for wins, but any will do.
            named = [group for group in self.groups() if group_name(group) == name]
            group = min(named, key=lambda group: not group.startswith(f"{resource}/"), default="")
        elif resource == resources.JOBS:
            pods = [pod for pod in here if pod.labels.get(JOB_NAME_LABEL) == name]
            return group or (pods[0].group if pods else ""), pods
        below = set(self.state.subtree(group)) if group else ()
        return group, [pod for pod in here if pod.group in below]

    def is_under(self, owner: Name | None, workload: Name) -> bool:
        """Whether a pod's controller is the workload, or belongs to it."""
        for _ in range(_MAX_OWNERS_UP):
            if owner is None or owner == workload:
                break
            owner = controller_of(self.workloads[owner]) if owner in self.workloads else None
        return owner == workload

    def members(self, group: str) -> list[Members]:
        """Of the group, and of those below it."""
        return [self.state.members.get(one, NO_MEMBERS) for one in self.state.subtree(group)] if group else []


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
    """What the objects say, and the pod to ask a scheduler about: one that waits, or the target if bound.

    Raises BadInput.
    """
    resource, name = parse_target(target)
    group, pods = seen.find(resource, name)
    evictions = _evictions(seen, (resource, name), group, pods, events)
    if not (pods or group or evictions or (resource, name) in seen.workloads):
        raise BadInput(_not_found(seen, resource, target))
    holding = [pod for pod in pods if pod.holds_room]
    nodes = Counter(pod.node for pod in (holding or pods) if pod.node)
    state = _state_of(pods)
    if state == "no pods" and any(one["victim"] for one in evictions):
        state = "evicted"
    found: dict[str, Any] = {
        "target": target,
        "namespace": seen.name,
        "state": state,
        "boundTo": dict(sorted(nodes.items())[:_MAX_LISTED]),
        "boundNodes": len(nodes),
        "evictions": evictions[-_MAX_LISTED:],
        "preemptedBy": _preemptors(evictions),
        "unreachable": [],
    }
    if group:
        found |= _membership(seen, group, pods)
    if resource != resources.PODS and (verdict := _workload_verdict(seen, (resource, name), group, state)):
        return found | verdict, None
    if waiting := next((pod for pod in pods if pod.waiting), None):
        found["message"] = (waiting.condition("PodScheduled") or {}).get("message", "")
        found["partlyBound"] = state == "bound"
    return found, pods[0] if resource == resources.PODS and pods and pods[0].node else waiting


def _not_found(seen: Namespace, resource: str, target: str) -> str:
    message = f"there is no {brief(target)} in namespace {brief(seen.name)}"
    if resource in (*_OWNERS, *_WORKLOADS) and not seen.reads_workloads:
        return f"{message}, or it has made no pods"
    if resource in GROUP_RESOURCES:
        names = list(map(group_name, seen.groups()))
    else:
        names = [name for kind, name in seen.workloads if kind == resource]
    hint = nearest(target.partition("/")[2], islice(names, _MAX_COMPARED_NAMES)) if names else ""
    return f"{message}; {hint}" if hint else message


def _state_of(pods: list[Pod]) -> str:
    """If one of them waits, the queue has a more exact word."""
    live = [pod for pod in pods if not (pod.deletion or pod.finished)]
    if live:
        return "bound" if any(pod.node for pod in live) else "waiting"
    if any(pod.holds_room for pod in pods):
        return "terminating"
    return min((pod.phase.lower() if pod.finished else "terminating" for pod in pods), default="no pods")


def _workload_verdict(seen: Namespace, target: Name, group: str, state: str) -> dict[str, str] | None:
    """A workload that is suspended or over says more than its pods do. It speaks for its group too."""
    if target[0] in GROUP_RESOURCES:
        owners = [owner for owner, own in seen.groups_of.items() if own == group and owner in seen.workloads]
        if len(owners) != 1 or state in ("bound", "waiting"):
            return None
        target = owners[0]
    if (manifest := seen.workloads.get(target)) is None:
        return None
    spec, label = manifest.get("spec") or {}, f"{manifest['kind']} {target[1]}"
    for condition in (manifest.get("status") or {}).get("conditions") or ():
        if condition.get("type") in _ENDS and condition.get("status") == "True":
            end, why = _ENDS[condition["type"]], condition.get("message") or condition.get("reason")
            return {"state": end, "message": f"{label} has {end}" + (f": {why}" if why else "")}
    if spec.get("suspend") or (spec.get("runPolicy") or {}).get("suspend"):
        return {
            "state": "suspended",
            "message": f"{label} is suspended, and wants no pods until it is resumed",
        }
    return None


def _membership(seen: Namespace, group: str, pods: list[Pod]) -> dict[str, Any]:
    members, defined = seen.members(group), seen.state.group(group)
    counts = {
        part: sum(len(getattr(one, part)) for one in members) for part in ("bound", "succeeded", "waiting")
    }
    return {
        "group": group_name(group),
        "minimum": defined.min_count if defined else None,
        "members": {"exist": sum(counts.values())} | counts,
        "uncounted": sum(bool(pod.deletion) or pod.phase == "Failed" for pod in pods),
    }


def _evictions(
    seen: Namespace, target: Name, group: str, pods: list[Pod], events: list[Manifest]
) -> list[dict[str, Any]]:
    """Those of the target's pods, and those that it caused, for as long as their events are kept."""
    is_pod = target[0] == resources.PODS
    keys = {f"{seen.name}/{target[1]}"} if is_pod else {pod.key for pod in pods}
    below = set(seen.state.subtree(group)) if group and target[0] in GROUP_RESOURCES else set()
    groups = [one for one in (group, seen.state.root_of(group)) if one]
    entries = {*groups, *(f"{resources.PODS}/{key}" for key in keys)}
    # Events of a real cluster have only their message, where a preemptor goes by its uid or its key.
    words = {pod.uid for pod in pods} | {seen.uids[one] for one in groups if one in seen.uids}
    words |= {pod.key for pod in pods} | {one.partition("/")[2] for one in groups}
    found = []
    for event in events:
        if event.get("reason") != "Preempted":
            continue
        about, message = event["involvedObject"], event.get("message", "")
        marks = event.get("metadata", {}).get("annotations") or {}
        key, by = f"{about.get('namespace')}/{about.get('name')}", marks.get(preempted.PREEMPTOR, "")
        kind, _, name = marks.get(preempted.CONTROLLER, "").partition("/")
        victim = key in keys or marks.get(preempted.GROUP) in below
        victim |= about.get("namespace") == seen.name and seen.is_under((kind, name), target)
        if victim or (by in entries if by else not words.isdisjoint(message.split())):
            time = event.get("lastTimestamp") or event.get("eventTime") or ""
            found.append({"time": time, "pod": key, "message": message, "by": by or None, "victim": victim})
    return sorted(found, key=lambda item: item["time"])


def _preemptors(evictions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    counts = Counter((one["time"], one["by"]) for one in evictions if one["victim"] and one["by"])
    return [{"time": time, "entry": by, "pods": count} for (time, by), count in counts.items()][-_MAX_LISTED:]
