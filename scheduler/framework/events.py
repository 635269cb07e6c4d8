"""Cluster events, and which of them could help a unit that was found unschedulable."""

from collections.abc import Collection
from enum import IntFlag
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.shape import Shape


class Wake(IntFlag):
    ROOM = 1  # a node that the pod could use was added or changed, or room on it was freed
    PODS = 2  # any node changed, or a bound pod came or went and the plugin's `could_help` says so
    ANYTHING = 4  # any node, bound pod or watched object changed
    RESERVED = 8  # it would fit but for a reservation, so its run time matters too
    OBJECTS = 16  # an object that the plugin `watches` changed, and its `could_help` says so
    ADMISSION = 32  # something changed in its pool: see `GiveTurns`
    EVICTABLE = 64  # with ADMISSION: there are pods that it may evict by priority
    HELD = RESERVED  # its released name

    # Python takes a microsecond for each of these, and a failed attempt needs a dozen.
    if not TYPE_CHECKING:
        __and__, __or__, __contains__ = map(cache, (IntFlag.__and__, IntFlag.__or__, IntFlag.__contains__))


class Revision(NamedTuple):
    resource: str
    old: Manifest | None
    new: Manifest | None


class ClusterEvents(msgspec.Struct, dict=True):
    """One batch of watch events, reduced to what could help."""

    version: int = 0
    room_on: dict[str, Node] = {}  # nodes that are new, changed or less full
    nodes_changed: set[str] = set()  # or deleted
    arrived: list[Pod] = []  # bound, or relabelled
    left: list[Pod] = []
    selectors_changed: bool = False  # a namespace's labels, or a service
    objects: dict[str, list[str]] = {}  # that plugins watch: keys, by resource
    revisions: list[Revision] = []  # the same changes, with the manifests
    pools: Collection[str] = ()  # see `GiveTurns`
    everything: bool = False

    def __bool__(self) -> bool:
        pods_or_nodes = self.room_on or self.arrived or self.left or self.nodes_changed
        return bool(pods_or_nodes or self.selectors_changed or self.objects or self.pools or self.everything)

    @cached_property
    def moved_labels(self) -> list[dict[str, str]]:
        """The distinct label sets of the pods that arrived or left."""
        return list({pod.label_key: pod.labels for pod in self.arrived + self.left}.values())

    @cached_property
    def disturbed_nodes(self) -> set[str]:
        """Where a nomination may have stopped being of use."""
        return self.nodes_changed | {pod.node for pod in self.arrived}

    @cached_property
    def left_shapes(self) -> list[Shape]:
        return list(dict.fromkeys(pod.shape for pod in self.left))
