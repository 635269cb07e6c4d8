"""The interface of a controller: synchronous, level-triggered, and told the time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change
from muster_core.rpc.timers import Timers

# Reconciling an owner reads all its pods, and its status may list them all. So one with many rests between
# reconciles, which keeps its cost to a small share of the time however often its pods change.
_REST_S_A_POD = 0.0005
_FEWEST_TO_REST = 200  # A shorter rest would be over before the watch's next batch.
_CHANGES_TO_END_A_REST = 1 / 8  # of its pods


@dataclass(slots=True)
class _Rest:
    until_s: float
    changes_left: float


class Controller(ABC):
    """Marks keys as it observes changes, then says for each marked key which writes are missing."""

    watches: tuple[str, ...]  # resources

    def __init__(self, view: View, config: ClusterConfig) -> None:
        self.view = view
        self.config = config
        self.marked: dict[str, None] = {}
        self.timers = Timers()
        self.resting: dict[str, _Rest] = {}  # until the key is next reconciled

    def mark(self, key: str) -> None:
        self.marked[key] = None

    def mark_at(self, key: str, time_s: float) -> None:
        """Marks the key at that time at the latest. An earlier request wins, so ask again each reconcile."""
        self.timers.set_earliest(key, time_s)

    def rest(self, key: str, pods: int, now_s: float) -> None:
        """Says that reconciling the key has read so many pods."""
        if pods >= _FEWEST_TO_REST:
            self.resting[key] = _Rest(now_s + pods * _REST_S_A_POD, pods * _CHANGES_TO_END_A_REST)

    def mark_after_rest(self, key: str) -> None:
        """For one change to the key's object or to one of its pods."""
        rest = self.resting.get(key)
        if rest is None or rest.changes_left <= 1:
            self.mark(key)
        else:
            rest.changes_left -= 1
            self.mark_at(key, rest.until_s)

    @abstractmethod
    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        """The view already holds the whole batch. Every pod change comes through here: leave early."""

    @abstractmethod
    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        """All the writes that the key still needs, in order.

        The view lags behind writes, so each must be safe to repeat: fixed names, uid preconditions.
        One that was asked for last time is not sent twice, and one that is no longer asked for is
        withdrawn. While any are asked for, the key is reconciled again, with a growing delay.
        """

    def metrics(self) -> str:
        """In Prometheus' text format."""
        return ""

    def busy_until_s(self) -> float:
        """Until when waiting pods have reason to hope for a write of its own accord."""
        return 0.0

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:  # noqa: B027
        """Told when the API server turns down one of the key's writes for good."""
