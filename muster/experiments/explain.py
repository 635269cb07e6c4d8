"""`muster explain` for a history: the objects as they were at one time, with a scheduler run on them."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from muster.checker.history import Header, Write, load_history
from muster.client.explain.objects import Namespace, describe, parse_target
from muster.inputs.documents import brief
from muster.kube.explain import explain_waiting
from muster.kube.what_if import WhatIf
from muster_core.config import ClusterConfig
from muster_core.model import preempted
from muster_core.model.errors import BadInput
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import PODS, Manifest
from muster_core.model.times import format_time, parse_duration, parse_time
from muster_core.rpc.informer import Change
from scheduler.cache.nominator import Viewer
from scheduler.configuration import load_profiles, watched_resources
from scheduler.cycle.explain_scores import score_nodes
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.scheduler import Scheduler
from scheduler.gates import choose_parts

Objects = dict[tuple[str, str], bytes]  # by resource and key


@dataclass
class _Moment:
    """What a history holds up to one time."""

    config: ClusterConfig
    start_s: float = 0.0
    time_s: float = 0.0
    objects: Objects = field(default_factory=dict)
    events: list[Manifest] = field(default_factory=list)
    binding: Write | None = None  # the target's, if that is a pod
    written_s: list[float] = field(default_factory=list)  # the target's first and last writes, whenever


def explain_history(
    path: Path, at: str | None, target: str, namespace: str, profiles_from: ClusterConfig | None = None
) -> dict[str, Any]:
    """`at` is a timestamp, or a time after the first write; None is the end. Raises BadInput."""
    resource, name = parse_target(target)
    moment, seen = _read(path, at, (resource, f"{namespace}/{name}")), Namespace(namespace)
    for (kind, key), data in moment.objects.items():
        seen.add(kind, key, data)
    when = f"{format_time(moment.time_s)}, {moment.time_s - moment.start_s:g}s into the history"
    try:
        found, pod = describe(seen, target, moment.events)
    except BadInput as error:
        span = " to ".join(f"{time_s - moment.start_s:g}s" for time_s in moment.written_s)
        hint = f"; its writes run from {span}: choose a time with --at" if span else ""
        raise BadInput(f"{path}: at {when}, {error}{hint}") from None
    found["at"] = when
    if pod is None:
        return found
    config = _with_profiles(moment.config, profiles_from, path)
    if pod.node:
        scores = moment.binding and _scores(path, config, moment.binding, pod)
        return found | {"scores": scores} if scores else found
    if choose_parts(config.feature_gates).grouping.members_are_lone:
        return found  # Members then wait at Permit, of which a history knows nothing.
    what_if = WhatIf(config)
    what_if.apply(_for_scheduler(moment.objects, config), moment.time_s)
    return explain_waiting(found, pod, what_if, moment.time_s)


def _read(path: Path, at: str | None, target: tuple[str, str]) -> _Moment:
    records = load_history(path)
    header = next(records)
    assert isinstance(header, Header)
    moment, until_s = _Moment(header.config), None
    for write in records:
        if not isinstance(write, Write):
            continue
        if until_s is None:
            moment.start_s, until_s = write.time, _parse_at(at, write.time)
        if is_target := (write.resource, write.key) == target:
            moment.written_s = [*(moment.written_s[:1] or [write.time]), write.time]
        moment.time_s = min(max(moment.time_s, write.time), until_s)
        if write.time > until_s:
            continue
        _apply(write, moment.objects)
        if write.verb == "preempt" and write.resource == PODS:
            moment.events.append(_preempted_event(write))
        elif is_target and write.verb in ("bind", "create"):
            moment.binding = write if write.verb == "bind" else None
    if until_s is None:
        raise BadInput(f"{path}: has no writes")
    if until_s < moment.start_s:
        raise BadInput(f"--at: {brief(at)} is before the first write, at {format_time(moment.start_s)}")
    return moment


def _parse_at(at: str | None, start_s: float) -> float:
    if at is None:
        return math.inf
    with suppress(ValueError):
        return start_s + parse_duration(at)
    with suppress(ValueError):
        if at.endswith("Z") or "+" in at or "-" in at[10:]:  # Without a zone it would be this machine's.
            return parse_time(at)
    raise BadInput(f"--at: {brief(at)} is not a time such as 90s, 1h30m or 2026-01-01T00:01:30Z")


def _apply(write: Write, objects: Objects) -> None:
    if write.deleted:
        objects.pop((write.resource, write.key), None)
    else:
        objects[write.resource, write.key] = bytes(write.object)


def _preempted_event(write: Write) -> Manifest:
    """A history has no events, but the write says as much."""
    victim, entry = decode_pod(bytes(write.object)), write.plan.entry if write.plan else ""
    by = f" for {entry.partition('/')[2]}" if entry else ""
    return {
        "reason": "Preempted",
        "metadata": {"annotations": preempted.annotations(victim, entry)},
        "involvedObject": {"namespace": victim.namespace, "name": victim.name, "uid": victim.uid},
        "message": f"Preempted{by} on node {victim.node}, by {write.writer.partition('/')[0]}",
        "lastTimestamp": format_time(write.time),
    }


def _with_profiles(config: ClusterConfig, given: ClusterConfig | None, path: Path) -> ClusterConfig:
    """A history is data, perhaps somebody else's. So it never decides which code is imported."""
    if given is not None:
        scheduling = replace(config.scheduling, configuration=given.scheduling.configuration)
        return replace(config, scheduling=scheduling)
    if named := next(filter(lambda name: ":" in name, _names(config.scheduling.configuration)), None):
        raise BadInput(
            f"{path}: its scheduler ran the plugin {brief(named)}, and code that a history names is not run:"
            " give the cluster.yaml with that profile as --config"
        )
    return config


def _names(value: object) -> list[str]:
    """Every "name" in a document."""
    if isinstance(value, dict):
        return [str(value.get("name", "")), *_names(list(value.values()))]
    return [name for item in value for name in _names(item)] if isinstance(value, list) else []


def _for_scheduler(objects: Objects, config: ClusterConfig) -> list[Change]:
    order = {resource: place for place, resource in enumerate(watched_resources(load_profiles(config)))}
    changes = [(resource, key, data, False) for (resource, key), data in objects.items() if resource in order]
    return sorted(changes, key=lambda change: order[change[0]])


def _scores(path: Path, config: ClusterConfig, binding: Write, pod: Pod) -> dict[str, Any] | None:
    """With what the scheduler knew: its snapshot, its own plans since, and the members placed before."""
    objects, gang = _known_to(path, binding)
    scheduler = Scheduler(
        config, choose_parts(config.feature_gates), load_profiles(config), SchedulerMetrics(lambda: 0.0)
    )
    cache, cycle = scheduler.cache, scheduler.cycles.get(pod.shape.scheduler_name)
    cache.apply(_for_scheduler(objects, config), 1, now_s=binding.time)
    waiting = cache.state.pods.get(pod.key)
    if cycle is None or waiting is None or waiting.node or pod.node not in cache.state.nodes:
        return None
    nominated, unit_key = waiting.nominated_node == pod.node, cache.grouping.unit_key(waiting, cache.state)
    if nominated:  # No reservation stands between a unit and the room that was kept for it.
        cache.nominator.show_to(Viewer(unit_key, cache.state.priority_of(waiting), only_behind=()))
    elif unit := scheduler.find(unit_key):
        cycle.show_nominations(unit[0], binding.time)
    for member in gang:
        if member.key == pod.key:
            break
        if member.key not in cache.snapshot.placed and member.node in cache.snapshot.row_of:
            cache.snapshot.add(member, cache.snapshot.row_of[member.node])
    peers = [one.node for one in (*gang, *cache.state.bound_under(pod.group)) if one.group == pod.group]
    found = score_nodes(decode_pod(bytes(binding.object)), pod.node, peers, cycle.placer)
    return found | {"asOf": "binding", "nominated": nominated}


def _known_to(path: Path, binding: Write) -> tuple[Objects, list[Pod]]:
    """The objects before a binding's transaction, as its writer saw them, and the pods that it bound."""
    objects: Objects = {}
    bound = []
    seen_version = binding.plan.snapshot_version if binding.plan else binding.txn
    for write in load_history(path):
        if not isinstance(write, Write):
            continue
        if write.txn > binding.txn:
            break
        if write.txn < binding.txn and (write.version <= seen_version or write.writer == binding.writer):
            _apply(write, objects)
        elif write.txn == binding.txn and write.verb == "bind":
            bound.append(decode_pod(bytes(write.object)))
    return objects, bound
