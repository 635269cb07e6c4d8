"""Which nodes that are not ready may lose their pods, and when. The rules are Kubernetes'."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from muster_core.config import NodeLifecycle
from muster_core.model.node import ZONE
from muster_core.model.node_conditions import (
    eviction_taint_key,
    is_eviction_taint,
    ready_condition,
    taints_of,
)
from muster_core.model.resources import Manifest

_REGION = "topology.kubernetes.io/region"
_EXCLUDED = "node.kubernetes.io/exclude-disruption"  # such a node says nothing about its zone's health
_FEWEST_FOR_UNHEALTHY = 3
# kube-controller-manager's defaults, for the limits that are left out when another is set.
_RATE, _SECONDARY_RATE, _UNHEALTHY_SHARE, _LARGE_ZONE = 0.1, 0.01, 0.55, 50

_ZoneKey = tuple[str, str]


@dataclass(slots=True)
class _Zone:
    members: set[str] = field(default_factory=set)
    ready: set[str] = field(default_factory=set)
    not_ready: set[str] = field(default_factory=set)
    waiting: dict[str, None] = field(default_factory=dict)  # for their turn, longest first
    last_turn_s: float = -math.inf


class EvictionPace:
    def __init__(self, settings: NodeLifecycle) -> None:
        self._settings = settings
        self._zones: dict[_ZoneKey, _Zone] = {}
        self._zone_of: dict[str, _ZoneKey] = {}
        self._evicting: dict[str, None] = {}  # nodes that have had their turn
        self._stopped = False
        self._resume_s = -math.inf

    def may_evict(self, name: str) -> bool:
        return name in self._evicting

    def set_node(self, name: str, node: Manifest | None) -> None:
        labels = (node["metadata"].get("labels") or {}) if node else {}
        key = (labels.get(_REGION, ""), labels.get(ZONE, ""))
        if name in self._zone_of and (node is None or key != self._zone_of[name]):
            self._leave_zone(name)
        if node is None:
            self._evicting.pop(name, None)
            return
        zone = self._zones.get(key) or self._zones.setdefault(key, _Zone())
        self._zone_of[name] = key
        zone.members.add(name)
        zone.ready.discard(name)
        zone.not_ready.discard(name)
        if _EXCLUDED not in labels and (status := ready_condition(node).get("status")):
            (zone.ready if status == "True" else zone.not_ready).add(name)
        if eviction_taint_key(node) is None:
            zone.waiting.pop(name, None)
            self._evicting.pop(name, None)
        elif any(map(is_eviction_taint, taints_of(node))) and not self._stopped:
            zone.waiting.pop(name, None)  # It had its turn, perhaps before a restart.
            self._evicting[name] = None
        elif name not in self._evicting:
            zone.waiting[name] = None

    def advance(self, now_s: float, is_quiet: Callable[[str], bool]) -> tuple[list[str], float]:
        """The nodes for which `may_evict` has changed, and the time of the next turn.

        `is_quiet` tells a node that still counts as ready, but has stopped reporting.
        """
        zones = self._zones.values()
        if any(zone.not_ready for zone in zones) and not any(zone.ready for zone in zones):
            # More likely than the end of every node is that the control plane is cut off from them.
            self._stopped = True
            spared, self._evicting = list(self._evicting), {}
            for name in spared:
                self._zones[self._zone_of[name]].waiting[name] = None
            return spared, math.inf
        if self._stopped:  # The first node is back. The others get a whole grace period to follow it.
            self._stopped, self._resume_s = False, now_s + self._settings.grace_period
        if not any(zone.waiting for zone in zones):
            return [], math.inf
        # Nodes that are cut off together are given up on one by one, as their heartbeats fall due.
        if any(zone.ready for zone in zones) and all(is_quiet(name) for zone in zones for name in zone.ready):
            return [], math.inf
        changed, next_s = [], math.inf
        for zone in zones:
            rate = self._rate(zone)
            for name in list(zone.waiting) if rate else ():
                turn_s = max(self._resume_s, zone.last_turn_s + 1 / rate)
                if turn_s > now_s:
                    next_s = min(next_s, turn_s)
                    break
                del zone.waiting[name]
                zone.last_turn_s, self._evicting[name] = now_s, None
                changed.append(name)
        return changed, next_s

    def _rate(self, zone: _Zone) -> float:
        """Nodes a second."""
        settings = self._settings
        given = (
            settings.node_eviction_rate,
            settings.secondary_node_eviction_rate,
            settings.unhealthy_zone_threshold,
            settings.large_cluster_size_threshold,
        )
        if all(value is None for value in given):
            return math.inf
        rate, secondary_rate, unhealthy_share, large_zone = (
            default if value is None else value
            for value, default in zip(
                given, (_RATE, _SECONDARY_RATE, _UNHEALTHY_SHARE, _LARGE_ZONE), strict=True
            )
        )
        down, size = len(zone.not_ready), len(zone.not_ready) + len(zone.ready)
        # A zone that is lost whole keeps the normal rate: its pods have the other zones to go to.
        if zone.ready and down >= _FEWEST_FOR_UNHEALTHY and down / size >= unhealthy_share:
            return secondary_rate if size > large_zone else 0.0
        return rate

    def _leave_zone(self, name: str) -> None:
        key = self._zone_of.pop(name)
        zone = self._zones[key]
        for names in (zone.members, zone.ready, zone.not_ready):
            names.discard(name)
        zone.waiting.pop(name, None)
        if not zone.members:
            del self._zones[key]
