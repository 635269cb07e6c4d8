"""Follows every pod through a watch, decoding as little as it can."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from muster.experiments.load.pod_summary import pod_summary
from muster_core.model.json_search import mentioning
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.informer import Change


class _Condition(msgspec.Struct):
    type: str


class _Conditions(msgspec.Struct):
    conditions: list[_Condition] = []


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}


class _Details(msgspec.Struct):
    metadata: _Metadata
    status: _Conditions = msgspec.field(default_factory=_Conditions)


_mentions_node = mentioning("nodeName")
_details = msgspec.json.Decoder(_Details).decode


@dataclass
class NamespacePods:
    """One namespace. The counts only grow: a deleted pod was still seen, bound or started."""

    pods: dict[str, bytes] = field(default_factory=dict)
    unbound: dict[str, None] = field(default_factory=dict)
    unstarted: dict[str, None] = field(default_factory=dict)
    seen: int = 0
    bound: int = 0
    started: int = 0
    last_bind_s: float = 0.0
    last_start_s: float = 0.0

    def matching(self, selector: Mapping[str, str]) -> list[str]:
        return [key for key, data in self.pods.items() if _matches(data, selector)]

    def waiting(self, selector: Mapping[str, str], *, until_attempted: bool) -> Iterator[str]:
        for key in self.unbound:
            conditions = _details(self.pods[key]).status.conditions if until_attempted else ()
            if not any(one.type == "PodScheduled" for one in conditions) and _matches(
                self.pods[key], selector
            ):
                yield key


def _matches(data: bytes, selector: Mapping[str, str]) -> bool:
    return not selector or selector.items() <= _details(data).metadata.labels.items()


class PodTracker:
    def __init__(self) -> None:
        self.namespaces: defaultdict[str, NamespacePods] = defaultdict(NamespacePods)
        self.changed = Signal()
        self.synced = False

    def on_changes(self, changes: list[Change]) -> None:
        time_s, namespaces = now_s(), self.namespaces
        for _, key, data, deleted in changes:
            namespace = namespaces[key.partition("/")[0]]
            if key not in namespace.pods:
                namespace.seen += 1
                namespace.unbound[key] = namespace.unstarted[key] = None
            bound, started = not data, False
            if data:
                namespace.pods[key] = data
                if key in namespace.unstarted and _mentions_node(data):
                    node, phase, _, _ = pod_summary(data)
                    bound, started = bool(node), bool(node) and phase not in ("", "Pending")
            if bound and key in namespace.unbound:
                del namespace.unbound[key]
                namespace.bound += 1
                namespace.last_bind_s = time_s
            if started:
                del namespace.unstarted[key]
                namespace.started += 1
                namespace.last_start_s = time_s
            if deleted:
                del namespace.pods[key]
                namespace.unbound.pop(key, None)
                namespace.unstarted.pop(key, None)
        self.synced = True
        self.changed.notify()
