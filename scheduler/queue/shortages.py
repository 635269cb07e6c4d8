"""Units that cannot fit for sheer lack of room. No event wakes them until the room is there.

Say 500 different gangs wait, and one pod ends. Trying them all would cost 500 cycles. Instead the queue
keeps, for each, an upper bound on how many of its pods the cluster could take, going by resources alone.
A node's change moves all the bounds in one numpy step, and a gang is tried once its bound reaches its size.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState
from scheduler.queue.occupancy import Occupancy, Standpoint
from scheduler.queue.rooms import Floats, Room, Rooms

T = TypeVar("T", bound=Hashable)

_WIDTH = 6  # Further resources are left out, which only makes the bounds looser.
_MAX_STANDPOINTS = 16
# The columns of a table, after one for each resource.
_NEEDED, _PRIORITY, _RUNTIME_S, _SLOTS, _UNRESERVED_SLOTS = range(_WIDTH, _WIDTH + 5)


class Demand(NamedTuple):
    """The unit cannot start unless `pods` pods with these requests fit."""

    requests: dict[str, int]
    pods: int
    standpoint: Standpoint
    priority: float  # NaN if reservations may not bind it
    runtime_s: float  # infinite if unknown


class _Table(Generic[T]):
    """The demands of one standpoint, in queue order."""

    def __init__(self, nodes: list[str]) -> None:
        self.items: list[T] = []
        self.orders: list[Any] = []
        self.rows: Floats = np.zeros((0, _UNRESERVED_SLOTS + 1))
        self.resources: list[str] = []
        self.free_on: dict[str, Room] = {}  # by node
        self.rooms = Rooms(0)
        self.stale = dict.fromkeys(nodes)


class Shortages(Generic[T]):
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._occupancy = Occupancy(state)
        self._tables: dict[Standpoint, _Table[T]] = {}
        self._table_of: dict[T, _Table[T]] = {}
        self._may_have_ended = [False, False]  # by `with_tickets`

    def pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        left, taken = old and self._occupancy.remove(old), pod and self._occupancy.add(pod)
        if old and pod and old.node and left == taken and _counts_alike(old, pod):
            return
        if left:
            self.node_changed(left)
        if taken and pod:
            self.node_changed(taken, gained=not pod.node)  # A new reservation may admit more backfill.

    def node_changed(self, name: str, *, gained: bool = True) -> None:
        if gained:
            self._may_have_ended = [True, True]
        for table in self._tables.values():
            table.stale[name] = None

    def add(self, item: T, order: Any, demand: Demand, now_s: float) -> bool:
        """Takes the item in, unless there may be room for it already."""
        if demand.standpoint not in self._tables and len(self._tables) >= _MAX_STANDPOINTS // 2:
            # A looser bound that many share is better than none.
            demand = demand._replace(standpoint=demand.standpoint._replace(tolerations=None))
        table = self._table_for(demand.standpoint)
        if table is None:
            return False
        if fresh := [name for name in demand.requests if name not in table.resources][
            : _WIDTH - len(table.resources)
        ]:
            table.resources += fresh
            table.stale |= dict.fromkeys(table.free_on)
            table.free_on, table.rooms, table.rows[:, _SLOTS:] = {}, Rooms(len(table.resources)), 0
        self._refresh(demand.standpoint, table)
        row = np.zeros((1, _UNRESERVED_SLOTS + 1))
        row[0, : len(table.resources)] = [demand.requests.get(name, 0) for name in table.resources]
        row[0, _NEEDED:_SLOTS] = demand.pods, demand.priority, demand.runtime_s
        row[:, _SLOTS:] = table.rooms.slots(row[:, : len(table.resources)])
        if self._have_room(row, now_s)[0]:
            return False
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
        for standpoint, table in self._tables.items():
            if table.items and standpoint.with_tickets == with_tickets:
                self._refresh(standpoint, table)
                positions = np.flatnonzero(self._have_room(table.rows, now_s))[:limit].tolist()
                found += [(table.orders[position], table.items[position]) for position in positions]
        self._may_have_ended[with_tickets] = bool(found)
        return [item for _, item in sorted(found, key=lambda pair: pair[0])[:limit]]

    def _table_for(self, standpoint: Standpoint) -> _Table[T] | None:
        if standpoint not in self._tables:
            if len(self._tables) >= _MAX_STANDPOINTS:
                self._tables = {key: table for key, table in self._tables.items() if table.items}
            if len(self._tables) < _MAX_STANDPOINTS:
                self._tables[standpoint] = _Table(list(self._state.nodes))
        return self._tables.get(standpoint)

    def _have_room(self, rows: Floats, now_s: float) -> NDArray[np.bool_]:
        priority, latest_start_s = self._occupancy.reservations()
        kept_out = (rows[:, _PRIORITY] == priority) & (now_s + rows[:, _RUNTIME_S] > latest_start_s)
        enough: NDArray[np.bool_] = (
            np.where(kept_out, rows[:, _UNRESERVED_SLOTS], rows[:, _SLOTS]) >= rows[:, _NEEDED]
        )
        return enough

    def _refresh(self, standpoint: Standpoint, table: _Table[T]) -> None:
        change: dict[Room, int] = {}  # in the number of nodes that have it
        for name in table.stale:
            old, new = table.free_on.get(name), self._occupancy.free(name, table.resources, standpoint)
            if new != old:
                table.free_on[name], change[new] = new, change.get(new, 0) + 1
                if old is not None:
                    change[old] = change.get(old, 0) - 1
        table.stale = {}
        if change:
            table.rows[:, _SLOTS:] += table.rooms.change(change, table.rows[:, : len(table.resources)])


def _counts_alike(old: Pod, pod: Pod) -> bool:
    return old.shape is pod.shape and old.deletion == pod.deletion and old.annotations == pod.annotations
