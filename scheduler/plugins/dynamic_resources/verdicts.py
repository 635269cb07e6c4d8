"""For one demand, what each node can do for it. Only nodes where something has changed are judged again."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from muster_core.model.devices.claims import DeviceClass
from muster_core.model.devices.inventory import MANY_NODES, Inventory, Shelf
from muster_core.model.devices.usage import Holding, Usage
from scheduler.cache.snapshot import Snapshot
from scheduler.placement.packing import OutOfSteps, Steps
from scheduler.plugins.dynamic_resources.allocator import Pick, allocate, at_most, holdings_of
from scheduler.plugins.dynamic_resources.candidates import Choices, Demand, Matcher, Unallocatable

SEARCH_STEPS = 5_000  # on one node
_PATIENT_NODES = 4  # Once the search has given up on this many, the other nodes get a short one.
_SHORT_SEARCH_STEPS = 250

CANNOT_ALLOCATE = "cannot allocate all claims"
GAVE_UP = f"node(s) where the search for devices gave up at its budget of {SEARCH_STEPS:,} steps"
_UNMODELLED = "node(s) had only devices with bindingConditions to offer, which Muster does not model"

Why = tuple[str, bool]  # the reason, and whether evictions could help


class Verdict(NamedTuple):
    picks: list[Pick]
    why: Why | None = None  # None if it fits
    most: int = 0  # an upper bound on how many times
    score: int = 0


class Verdicts:
    """Call `refresh` before reading the columns."""

    def __init__(
        self,
        demand: Demand,
        classes: Mapping[str, DeviceClass],
        snapshot: Snapshot,
        inventory: Inventory,
        usage: Usage,
        nominees_on: Callable[[str], list["Verdicts"]],
    ) -> None:
        self._snapshot, self._inventory, self._usage, self._nominees_on = (
            snapshot,
            inventory,
            usage,
            nominees_on,
        )
        self._matcher = Matcher(demand, classes)
        self._choices: dict[str, Choices | str] = {}  # by node
        self._alike: dict[tuple[Shelf, ...], Choices] = {}  # of nodes that have no devices of their own
        self._nodes_seen = len(snapshot.changed_nodes)
        self._verdicts: dict[int, Verdict] = {}
        self._gave_up = 0
        self.epoch = snapshot.epoch
        self.stale: set[str] = set(snapshot.state.nodes)  # MANY_NODES stands for all that share devices
        self.codes = np.zeros(snapshot.size, np.int64)  # 0 where it fits, or else the code of a reason
        self.reasons: dict[Why, int] = {}
        self.most = np.zeros(snapshot.size, np.int64)
        self.scores = np.zeros(snapshot.size, np.int64)

    def layout_changed(self, nodes: set[str]) -> None:
        if MANY_NODES in nodes:
            nodes = set(self._snapshot.state.nodes)
            self._alike.clear()
        self.stale |= nodes
        for node in nodes:
            self._choices.pop(node, None)

    def on(self, row: int) -> Verdict:
        self.refresh()
        return self._verdicts.get(row) or Verdict([], (CANNOT_ALLOCATE, False))

    def refresh(self) -> None:
        snapshot = self._snapshot
        if len(snapshot.changed_nodes) > self._nodes_seen:
            self.layout_changed({snapshot.names[row] for row in snapshot.changed_nodes[self._nodes_seen :]})
            self._nodes_seen = len(snapshot.changed_nodes)
        if not self.stale:
            return
        stale, self.stale, self._gave_up = self.stale, set(), 0
        if MANY_NODES in stale and any(map(self._may_use, self._inventory.shelves_of(MANY_NODES))):
            stale = set(snapshot.state.nodes)
        known: dict[int, Verdict] = {}  # by the identity of the choices
        for row in sorted(snapshot.row_of[name] for name in stale if name in snapshot.state.nodes):
            name = snapshot.names[row]
            choices, nominees = self._choices_on(name), self._nominees_on(name)
            if isinstance(choices, str):
                verdict = Verdict([], (choices, False))
            elif nominees:
                with self._served(nominees, name):
                    verdict = self._judge(choices)
            else:
                verdict = known.get(id(choices)) or known.setdefault(id(choices), self._judge(choices))
            self._verdicts[row] = verdict
            why = verdict.why
            self.codes[row] = 0 if why is None else self.reasons.setdefault(why, len(self.reasons) + 1)
            self.most[row], self.scores[row] = verdict.most, verdict.score

    def _may_use(self, shelf: Shelf) -> bool:
        try:
            return self._matcher.of_use(shelf)
        except Unallocatable:
            return False  # That does not depend on what is taken.

    def _choices_on(self, name: str) -> Choices | str:
        if name not in self._choices:
            try:
                reached = self._inventory.within_reach(self._snapshot.state.nodes[name])
                shelves = tuple(filter(self._matcher.of_use, reached))
                self._choices[name] = choices = self._alike.get(shelves) or self._matcher.choices(shelves)
                if not any(shelf.devices[0].node for shelf in shelves):
                    self._alike[shelves] = choices
            except Unallocatable as error:
                self._choices[name] = str(error)
        return self._choices[name]

    @contextmanager
    def _served(self, nominees: list["Verdicts"], name: str) -> Iterator[None]:
        """Nominated pods choose first. One that cannot be served yet keeps every device that it could use."""
        kept: list[Holding] = []
        for nominee in nominees:
            if isinstance(choices := nominee._choices_on(name), str):
                continue
            holdings = holdings_of(self._judge(choices).picks) or tuple(
                Holding(candidate.device.id, None)
                for options in choices.requests
                for option in options
                for candidate in option.candidates
                if not option.request.admin_access
            )
            self._usage.count(holdings, 1)
            kept += holdings
        try:
            yield
        finally:
            self._usage.count(kept, -1)

    def _judge(self, choices: Choices) -> Verdict:
        requests = choices.requests
        if not all(any(0 < one.wanted <= len(one.candidates) for one in options) for options in requests):
            return Verdict([], (_UNMODELLED if choices.unmodelled else CANNOT_ALLOCATE, False))
        if not (most := at_most(requests, self._usage)):
            return Verdict([], (CANNOT_ALLOCATE, True))
        steps = Steps(SEARCH_STEPS if self._gave_up < _PATIENT_NODES else _SHORT_SEARCH_STEPS)
        try:
            picks = allocate(requests, self._usage, steps)
        except OutOfSteps:
            self._gave_up += 1
            return Verdict([], (GAVE_UP, False))
        return (
            Verdict([], (CANNOT_ALLOCATE, True))
            if picks is None
            else Verdict(picks, None, most, self._score(picks))
        )

    def _score(self, picks: list[Pick]) -> int:
        """Earlier alternatives score higher, and so do shares that go where others are already."""
        if not picks:
            return 0
        preference = sum(50 // (1 + pick.option.rank) for pick in picks)
        packing = sum(self._packing(pick) for pick in picks if pick.candidate.share)
        return int(preference + packing) // len(picks)

    def _packing(self, pick: Pick) -> float:
        """From 25 to 50 on a device that is in use. Otherwise up to 25, for its neighbours that are."""
        if fullness := self._usage.fullness(pick.candidate.device):
            return 25 + 25 * fullness
        near = pick.option.candidates
        return 25 * sum(one.device.id in self._usage.holders for one in near) / len(near)
