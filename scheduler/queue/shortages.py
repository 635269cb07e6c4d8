"""Units that cannot fit for sheer lack of room. No event wakes them until the room is there.

Say 500 different gangs wait, and one pod ends. Trying them all would cost 500 cycles. Instead the queue
keeps, for each, an upper bound on how many of its pods the cluster could take, going by resources alone.
A node's change moves all the bounds in one numpy step, and a gang is tried once its bound reaches its size.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState
from scheduler.queue.occupancy import Occupancy, RoomView
from scheduler.queue.rooms import Floats, Room, Rooms

T = TypeVar("T", bound=Hashable)

_MAX_RESOURCES = 6  # Further resources are left out, which only makes the bounds looser.
_MAX_VIEWS = 16
_MAX_UNUSED_KINDS = 32


class Demand(NamedTuple):
    """The unit cannot start unless `pods` pods with these requests fit."""

    requests: dict[str, int]
    pods: int
    view: RoomView
    priority: float  # NaN if reservations may not bind it
    runtime_s: float  # infinite if unknown


class _Table(Generic[T]):
    """The demands of one view, in queue order."""

    def __init__(self, nodes: list[str]) -> None:
        self.items: list[T] = []
        self.orders: list[Any] = []
        self.rows: Floats = np.zeros((0, 4))  # the kind in `rooms`, the pods, the priority and the run time
        self.resources: tuple[str, ...] = ()
        self.free_on: dict[str, Room] = {}  # by node
        self.rooms = Rooms(0)
        self.stale = dict.fromkeys(nodes)

    def widen(self, resources: list[str]) -> None:
        kinds, self.resources = self.rooms.kinds, (*self.resources, *resources)
        self.stale |= dict.fromkeys(self.free_on)
        self.free_on, self.rooms = {}, Rooms(len(self.resources))
        for requests in kinds:
            self.rooms.kind_of(requests + (0,) * len(resources))

    def drop_unused_kinds(self) -> None:
        if len(self.rooms.kinds) > len(self.items) + _MAX_UNUSED_KINDS:
            kinds, self.rows[:, 0] = np.unique(self.rows[:, 0].astype(int), return_inverse=True)
            self.rooms.keep_only(kinds.tolist())


class Shortages(Generic[T]):
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._occupancy = Occupancy(state)
        self._tables: dict[RoomView, _Table[T]] = {}
        self._table_of: dict[T, _Table[T]] = {}
        self._may_have_ended = [False, False]  # by `with_tickets`

    def pods_changed(self, old: list[Pod], pods: list[Pod]) -> None:
        """Each list is empty, or has the pods of one write."""
        left, taken = self._occupancy.remove(old), self._occupancy.add(pods)
        if old and pods and old[0].node and left == taken and _counts_alike(old[0], pods[0]):
            return
        # A new reservation may admit more backfill.
        if left or taken:
            self.nodes_changed(left + taken, gained=bool(left) or not pods[0].node)

    def nodes_changed(self, names: list[str], *, gained: bool = True) -> None:
        if gained:
            self._may_have_ended = [True, True]
        for table in self._tables.values():
            table.stale |= dict.fromkeys(names)

    def add(self, item: T, order: Any, demand: Demand, now_s: float) -> bool:
        """Takes the item in, unless there may be room for it already."""
        if demand.view not in self._tables and len(self._tables) >= _MAX_VIEWS // 2:
            # A looser bound that many share is better than none.
            demand = demand._replace(view=demand.view._replace(tolerations=None))
        table = self._table_for(demand.view)
        if table is None:
            return False
        fresh = [name for name in demand.requests if name not in table.resources]
        if fresh := fresh[: _MAX_RESOURCES - len(table.resources)]:
            table.widen(fresh)
        table.drop_unused_kinds()
        self._refresh(demand.view, table)
        kind = table.rooms.kind_of(tuple([demand.requests.get(name, 0) for name in table.resources]))
        kept_out = self._kept_out(demand.priority, demand.runtime_s, now_s)
        if table.rooms.slots.item(kind, int(kept_out)) >= demand.pods:
            return False
        row = [(kind, demand.pods, demand.priority, demand.runtime_s)]
        position = bisect_right(table.orders, order)
        table.items.insert(position, item)
        table.orders.insert(position, order)
        table.rows = np.concatenate((table.rows[:position], row, table.rows[position:]))
        self._table_of[item] = table
        return True

    def discard(self, item: T) -> None:
        if (table := self._table_of.pop(item, None)) is not None:
            position = table.items.index(item)
            del table.items[position], table.orders[position]
            table.rows = np.concatenate((table.rows[:position], table.rows[position + 1 :]))

    def reorder(self, order_of: Callable[[T], Any]) -> None:
        for table in self._tables.values():
            orders = [order_of(item) for item in table.items]
            positions = sorted(range(len(orders)), key=orders.__getitem__)
            table.items = [table.items[position] for position in positions]
            table.orders = [orders[position] for position in positions]
            table.rows = table.rows[positions]

    def ended(self, limit: int, now_s: float, *, with_tickets: bool = False) -> list[T]:
        """The first of the items for which there may be room now, in queue order."""
        if not self._may_have_ended[with_tickets]:
            return []
        found: list[tuple[Any, T]] = []
        for view, table in self._tables.items():
            if table.items and view.with_tickets == with_tickets:
                self._refresh(view, table)
                kinds, pods, priorities, runtimes_s = table.rows.T
                kept_out = self._kept_out(priorities, runtimes_s, now_s)
                slots = table.rooms.slots[kinds.astype(int), kept_out.astype(int)]
                positions = (slots >= pods).nonzero()[0][:limit].tolist()
                found += [(table.orders[position], table.items[position]) for position in positions]
        self._may_have_ended[with_tickets] = bool(found)
        return [item for _, item in sorted(found, key=lambda pair: pair[0])[:limit]]

    def _table_for(self, view: RoomView) -> _Table[T] | None:
        if view not in self._tables:
            if len(self._tables) >= _MAX_VIEWS:
                self._tables = {key: table for key, table in self._tables.items() if table.items}
            if len(self._tables) < _MAX_VIEWS:
                self._tables[view] = _Table(list(self._state.nodes))
        return self._tables.get(view)

    def _kept_out(self, priority: Any, runtime_s: Any, now_s: float) -> Any:
        """Whether such work may not use reserved room. For one demand, or for columns."""
        reserving_priority, latest_start_s = self._occupancy.reservations()
        return (priority == reserving_priority) & (now_s + runtime_s > latest_start_s)

    def _refresh(self, view: RoomView, table: _Table[T]) -> None:
        change: dict[Room, int] = {}  # in the number of nodes that have it
        for name in table.stale:
            old, new = table.free_on.get(name), self._occupancy.free(name, table.resources, view)
            if new != old:
                table.free_on[name], change[new] = new, change.get(new, 0) + 1
                if old is not None:
                    change[old] = change.get(old, 0) - 1
        table.stale = {}
        if change:
            table.rooms.change(change)


def _counts_alike(old: Pod, pod: Pod) -> bool:
    return old.shape is pod.shape and old.deletion == pod.deletion and old.annotations == pod.annotations
