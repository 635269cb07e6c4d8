"""A recorded trace of node faults, as published with the InfiniteHBD paper."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from muster.inputs.documents import brief, load_document, nearest, source_name
from muster_core.model.errors import BadInput
from muster_core.model.quantity import measured_resource
from muster_core.model.resources import Manifest
from muster_core.model.times import MAX_DURATION_S

_DAY_S = 86400.0
_KEYS = ("node_id", "event_time", "event_type")
_START, _END = "fault_start", "fault_end"

Outage = tuple[float, float]  # from, until


class FaultTrace(NamedTuple):
    source: str
    outages: dict[str, list[Outage]]  # by the trace's id of a node, in order, and none overlaps

    @property
    def end_s(self) -> float:
        return max(outages[-1][1] for outages in self.outages.values())

    def on(self, nodes: Sequence[Manifest]) -> dict[str, list[Outage]]:
        """By the name of a node. Raises BadInput.

        Ids that are names of nodes stand for those. Anonymous ones are dealt out, first to nodes with GPUs.
        """
        names = dict.fromkeys(node["metadata"]["name"] for node in nodes)
        unknown = [one for one in self.outages if one not in names]
        if not unknown:
            return self.outages
        stems = set(map(_stem, names)) - {""}
        if len(unknown) < len(self.outages) or any(_stem(one) in stems for one in unknown):
            raise BadInput(
                f"{self.source}: unknown node {brief(unknown[0])}; {nearest(unknown[0], list(names)[:2000])}"
            )
        if len(unknown) > len(names):
            raise BadInput(
                f"{self.source}: has faults of {len(unknown):,} unknown nodes, such as {brief(unknown[0])},"
                f" and the cluster has only {len(names):,} nodes to stand for them"
            )
        dealt = (node["metadata"]["name"] for node in sorted(nodes, key=_turn))
        return dict(zip(dealt, self.outages.values(), strict=False))


def _stem(name: str) -> str:
    """Of a name such as gpu-12."""
    stem, _, number = name.rpartition("-")
    return stem if number.isdecimal() else ""


def _turn(node: Manifest) -> tuple[bool, bytes]:
    """Scattered over the racks, and the same in every run."""
    status = node.get("status") or {}
    lacks_gpus = measured_resource(status.get("allocatable") or status.get("capacity") or ()) == "cpu"
    return lacks_gpus, hashlib.blake2b(node["metadata"]["name"].encode(), digest_size=8).digest()


def load_fault_trace(path: str | Path) -> FaultTrace:
    """A node is down while any of its faults is open. Raises BadInput."""
    source, document = source_name(path), load_document(path)
    if not isinstance(document, list) or not document:
        raise BadInput(f"{source}: is no fault trace, which is a list of events with {', '.join(_KEYS)}")
    events = sorted(_event(item, number, source) for number, item in enumerate(document, 1))
    outages: dict[str, list[Outage]] = {}
    opened: dict[str, list[tuple[float, int]]] = {}  # by node: since when it is down, and each fault's event
    for time_s, is_end, node, number in events:
        faults = opened.setdefault(node, [])
        if not is_end:
            faults.append((time_s, number))
        elif not faults:
            raise BadInput(
                f"{source}: event {number}: a {_END} of node {brief(node)} with no {_START} before"
            )
        elif len(faults) > 1:
            faults.pop()
        else:
            outages.setdefault(node, []).append((faults.pop()[0], time_s))
    for node, faults in opened.items():
        if faults:
            raise BadInput(f"{source}: event {faults[0][1]}: a {_START} of node {brief(node)} has no {_END}")
    return FaultTrace(source, outages)


def _event(item: Any, number: int, source: str) -> tuple[float, bool, str, int]:
    """They sort by time, and starts before ends."""
    where = f"{source}: event {number}"
    for key in _KEYS:
        if not isinstance(item, dict) or item.get(key) in (None, ""):
            raise BadInput(f'{where}: the key "{key}" is required')
    node, days, kind = (item[key] for key in _KEYS)
    if not isinstance(node, str | int):
        raise BadInput(f"{where}: node_id: invalid value {brief(node)}: expected a name")
    if kind not in (_START, _END):
        raise BadInput(f"{where}: event_type: invalid value {brief(kind)}: expected {_START} or {_END}")
    try:
        time_s = math.nan if isinstance(days, bool) else float(days) * _DAY_S
    except (TypeError, ValueError, OverflowError):
        time_s = math.nan
    if not 0 <= time_s <= MAX_DURATION_S:
        raise BadInput(
            f"{where}: event_time: invalid value {brief(days)}: expected days, from 0 to 100 years"
        )
    return time_s, kind == _END, str(node), number
