"""The nodes, and the pods on them. Updated in place; trials are reverted through an undo log."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeVar

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Selector
from muster_core.model.shape import Shape
from muster_core.model.state import ClusterState
from scheduler.cache.columns import (
    NOMINATED,
    RUNNING,
    Accounts,
    Counter,
    Ints,
    LabelView,
    PlacedPod,
    PodKind,
    Presence,
    Tracker,
    fingerprint,
    terms_of,
)
from scheduler.cache.kinds import EVERY_KIND, Kinds, requesting, sums
from scheduler.cache.node_table import NodeTable
from scheduler.cache.requested import Requested

_MAX_LOGGED_TOUCHES = 100_000
_KIND = attrgetter("pod.shape", "pod.label_key", "presence")
_Accounts = TypeVar("_Accounts", bound=Accounts)


class Snapshot(NodeTable):
    def __init__(self, state: ClusterState) -> None:
        super().__init__()
        self.state = state  # for namespaces and services
        self.placed: dict[str, PlacedPod] = {}  # by pod key
        self.on_node: list[dict[str, PlacedPod]] = []
        self.fingerprints: list[int] = []  # of what each row has, and of what is requested of it
        self.kinds = Kinds()
        self.touched = array("q")  # rows whose pods or nodes changed since `epoch` began
        self.trackers: list[Tracker] = []  # told of every pod that comes or goes
        self._accounts: dict[object, Any] = {}  # by class
        self._rule_changes = 0
        self._keys_on_pods: set[str] = set()  # of labels; known only once some selector reads any
        self._requested = Requested(self._sum_up)
        self._undo: list[tuple[list[PlacedPod], bool]] = []  # pods of one kind; True: they were added

    @property
    def rules_epoch(self) -> int:
        """Moves on when the placed pods' terms, a namespace, a service or a watched object changes."""
        return self._rule_changes + self.kinds.term_changes

    @property
    def priorities(self) -> dict[int, int]:
        return self.kinds.priorities

    def objects(self, resource: str) -> dict[str, Manifest]:
        """By key, for a resource that a plugin `watches`."""
        return self.state.objects.get(resource, {})

    def accounts(self, kind: Callable[["Snapshot"], _Accounts]) -> _Accounts:
        """The one instance of a class, which is told of every object that it watches and every placed pod.

        It is built when first asked for, so it costs nothing in a cluster whose pods have no use for it.
        """
        found: _Accounts | None = self._accounts.get(kind)
        if found is None:
            found = self._accounts[kind] = kind(self)
            for resource in found.watches:
                for key, manifest in self.objects(resource).items():
                    found.set_object(resource, key, manifest)
            for item in self.placed.values():
                found.add_pod(item.pod, self.names[item.row])
            self.trackers.append(found)
        return found

    def object_changed(self, resource: str, key: str, manifest: Manifest | None) -> None:
        self.rules_changed()
        for accounts in self._accounts.values():
            if resource in accounts.watches:
                accounts.set_object(resource, key, manifest)

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.row_for(name)
        self.fingerprints[row] += _fingerprint_of(node) - _fingerprint_of(self.nodes[row])
        super().set_node(name, node)
        self.touched.append(row)
        self._release_if_unused(row)

    # Pods

    def requested(self, resource: str) -> Ints:
        """Ask again after a change."""
        return self._requested.column(resource)

    def label_view(self, pod: Pod) -> LabelView:
        return self.kinds.label_view(pod)

    def read_labels(self, selector: Selector | None) -> None:
        """Makes kinds differ in the selector's keys from now on."""
        read = self.kinds.label_keys
        fresh = [term.key for term in selector or () if term.key not in read]
        if not fresh:
            return
        if read and self._keys_on_pods.isdisjoint(fresh):
            self.kinds.read(fresh)  # No kind has to be split.
            return
        self._rule_changes = self.rules_epoch + 1
        self.kinds = kinds = Kinds()
        kinds.read([*read, *fresh])
        self._keys_on_pods = {key for item in self.placed.values() for key in item.pod.labels}
        for item in self.placed.values():
            pod, row, presence = item.pod, item.row, item.presence
            kind = kinds.by_key.get((pod.shape, kinds.label_view(pod), presence)) or kinds.create(
                pod, presence
            )
            kind.rows[pod.key] = row

    def read_labels_of(self, shape: Shape) -> None:
        for _, _, term in terms_of(shape):
            self.read_labels(term.selector)
        for constraint in shape.spread:
            self.read_labels(constraint.selector)

    def counter(
        self, key: Hashable, weigh: Callable[[PodKind], int], tags: Sequence[Hashable] = EVERY_KIND
    ) -> Counter:
        """Counts placed pods by `weigh`, which must give the same answers for the same key.

        It may read the labels that pods' rules and services read, and those given to `read_labels`.
        Kinds that have none of `tags` weigh nothing: see kinds.py.
        """
        return self.kinds.counter(key) or self.kinds.new_counter(key, weigh, tags, self.size)

    def selector_counter(
        self, key: Hashable, weigh: Callable[[PodKind], int], selector: Selector | None
    ) -> Counter:
        """`counter`, if only the kinds that the selector selects weigh anything."""
        return self.kinds.counter(key) or self.counter(key, weigh, self.kinds.tags_for(selector))

    def rules_changed(self) -> None:
        self._rule_changes += 1

    def forget_counters(self) -> None:
        """For when namespaces change what selectors select."""
        self.rules_changed()
        self.kinds.drop_counters()

    def add(self, pod: Pod, row: int, presence: Presence = RUNNING) -> None:
        items = [PlacedPod(pod, row, presence)]
        self._undo.append((items, True))
        self._count(items, 1)

    def add_all(self, pods: list[Pod], rows: list[int]) -> None:
        """As many as there are rows, of pods that agree in shape and in `label_view`."""
        if items := list(map(PlacedPod, pods, rows)):
            self._undo.append((items, True))
            self._count(items, 1)

    def remove(self, key: str) -> PlacedPod:
        items = [self.placed[key]]
        self._undo.append((items, False))
        self._count(items, -1)
        return items[0]

    def remove_all(self, keys: Iterable[str]) -> None:
        for items in _by_kind([self.placed[key] for key in keys]):
            self._undo.append((items, False))
            self._count(items, -1)

    def settle(self, key: str, pod: Pod | None, node: str, presence: Presence = RUNNING) -> None:
        """Outside any trial: puts `pod` on `node`, or takes it off given None."""
        old = self.placed.get(key)
        new = None if pod is None else PlacedPod(pod, self.row_for(node), presence)
        if old is not None and new is not None and old.row == new.row and old.presence is presence:
            was, now = old.pod, new.pod
            if was.shape is now.shape and was.label_key == now.label_key and not self.trackers:
                self.placed[key] = self.on_node[new.row][key] = new  # Nothing that is counted changed.
                return
        if old is not None:
            self._count([old], -1)
        if new is not None:
            self._count([new], 1)
        if old is not None:
            self._release_if_unused(old.row)

    def put_on(self, pods: Iterable[tuple[Pod, str]], presence: Presence) -> None:
        """`settle` for many pods that are not placed, each with its node."""
        for items in _by_kind([PlacedPod(pod, self.row_for(node), presence) for pod, node in pods]):
            self._count(items, 1)

    def take_off(self, keys: Iterable[str]) -> None:
        """`settle` with None, for many pods."""
        placed = list(filter(None, map(self.placed.get, keys)))
        for items in _by_kind(placed):
            self._count(items, -1)
        if len(self.row_of) > len(self.state.nodes):
            for row in {item.row: None for item in placed}:
                self._release_if_unused(row)

    def renew(self, pod: Pod) -> bool:
        """Swaps in a pod's next version, which has the same labels, if the last is on the same node.

        False if it is not, or if an Admit plugin has narrowed its shape.
        """
        key, old = pod.key, self.placed.get(pod.key)
        if old is None or old.presence is NOMINATED:
            return False
        if self.names[old.row] != pod.node or old.pod.shape is not pod.shape:
            return False
        self.placed[key] = self.on_node[old.row][key] = PlacedPod(pod, old.row, old.presence)
        return True

    def renew_all(self, pods: Mapping[str, Pod]) -> None:
        """Once its first pod has been renewed."""
        placed, on_node = self.placed, self.on_node
        for key, pod in pods.items():
            old = placed[key]
            placed[key] = on_node[old.row][key] = PlacedPod(pod, old.row, old.presence)

    # Trials

    def mark(self) -> int:
        return len(self._undo)

    def rollback(self, mark: int) -> None:
        while len(self._undo) > mark:
            items, added = self._undo.pop()
            self._count(items[::-1], -1 if added else 1)

    def added_since(self, mark: int) -> list[PlacedPod]:
        found: list[PlacedPod] = []
        for items, added in self._undo[mark:]:
            if added:
                found += items
        return found

    def keep(self) -> None:
        """Makes the trial permanent."""
        self._undo.clear()

    def _count(self, items: list[PlacedPod], sign: int) -> None:
        """Puts on or takes off pods of one kind."""
        pod, presence, kinds = items[0].pod, items[0].presence, self.kinds
        kind = kinds.by_key.get((pod.shape, kinds.label_view(pod) if kinds.label_keys else (), presence))
        if kind is None:
            self.read_labels_of(pod.shape)
            kinds = self.kinds
            kind = kinds.create(pod, presence)
        if sign > 0 and kinds.label_keys:
            for item in items:
                self._keys_on_pods.update(item.pod.labels)
        placed, on_node, of_kind, rows = self.placed, self.on_node, kind.rows, [item.row for item in items]
        fingerprints, fingerprint = self.fingerprints, kind.fingerprint
        if sign > 0:
            for item in items:
                key, row = item.pod.key, item.row
                placed[key] = on_node[row][key] = item
                of_kind[key] = row
                fingerprints[row] += fingerprint
        else:
            for item in items:
                key, row = item.pod.key, item.row
                del placed[key], on_node[row][key], of_kind[key]
                fingerprints[row] -= fingerprint
        self._requested.add(kind.amounts, rows, sign, len(placed))
        for counter, weight in kind.counters.items():
            counter.add(rows, sign * weight)
        if not of_kind:
            kinds.delete(kind)
        for tracker in self.trackers:
            for item in items:
                (tracker.add_pod if sign > 0 else tracker.remove_pod)(item.pod, self.names[item.row])
        self.touched.fromlist(rows)
        if len(self.touched) > _MAX_LOGGED_TOUCHES:
            self.touched = array("q")
            self.epoch += 1

    def _sum_up(self, resource: str) -> Ints:
        return sums(
            {kind: kind.amounts[resource] for kind in self.kinds.tagged(requesting(resource))}, self.size
        )

    def _release_if_unused(self, row: int) -> None:
        if self.nodes[row] is None and not self.on_node[row]:
            self._release(row)

    def _grow(self, extra: int) -> None:
        super()._grow(extra)
        self.on_node += [{} for _ in range(extra)]
        self.fingerprints += [0] * extra
        self._requested = Requested(self._sum_up)
        self.forget_counters()

    def _start_epoch(self) -> None:
        super()._start_epoch()
        self.touched = array("q")


def _by_kind(items: Iterable[PlacedPod]) -> list[list[PlacedPod]]:
    """In order, cut wherever the kind may change."""
    return [list(run) for _, run in groupby(items, _KIND)]


def _fingerprint_of(node: Node | None) -> int:
    return fingerprint("allocatable", node.allocatable) if node else 0
