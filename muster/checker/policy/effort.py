"""Searches are paid for by writes, which keeps the whole check linear in the history."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.checker.case import Case
from muster.checker.entries import Entry
from muster.checker.objects import Node
from muster.checker.packing import OutOfEffort, Packer
from muster.checker.world import Past

_EFFORT_AT_START = 200_000
_EFFORT_PER_WRITE = 2


class Effort:
    """What one invariant may spend on searching, in nodes and pods looked at."""

    def __init__(self, case: Case, invariant: str) -> None:
        self._case = case
        self._invariant = invariant
        self._spent = 0

    @property
    def left(self) -> int:
        return _EFFORT_AT_START + _EFFORT_PER_WRITE * self._case.report.counts["writes"] - self._spent

    def spend(self, amount: int) -> None:
        """Raises OutOfEffort."""
        if amount > self.left:
            raise OutOfEffort
        self._spent += amount

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Gives up, and says so, when the effort is used up."""
        try:
            yield
        except OutOfEffort:
            self._case.report.note(f"{self._invariant} is judged only in part: the cluster is too large")

    def past(self, after_version: int) -> Past:
        self.spend(max(0, self._case.report.version - after_version))
        return self._case.world.past(after_version, 0)

    @contextmanager
    def packer(self) -> Iterator[Packer]:
        """Takes its trial placements back afterwards."""
        before = self.left
        packer = Packer(self._case.world, before)
        try:
            yield packer
        finally:
            packer.undo()
            self._spent += before - packer.effort

    def place(self, entry: Entry, nodes: list[Node]) -> str:
        """Where a waiting entry fits, or ""."""
        with self.packer() as packer:
            found = (
                packer.place_group(entry.root, nodes)
                if entry.root
                else packer.place_pod(entry.pods[0], nodes)
            )
            return packer.describe() if found else ""
