"""When a write reaches the ledger, when it is answered, and when the watchers see it."""

from collections.abc import Callable, Sequence
from functools import partial

from muster.client.client import BATCH_OPERATIONS
from muster.experiments.load.effects import Effect, in_batches
from muster.experiments.lockstep.ledger import Ledger, Refusals
from muster.experiments.lockstep.loop import Loop, Step, StepSignal
from muster.experiments.lockstep.writes import Write

Answer = Callable[[int], None]  # with the version that shows the write
Written = Callable[[Refusals], None]


class Link:
    def __init__(self, ledger: Ledger, loop: Loop) -> None:
        self.ledger = ledger
        self._loop = loop
        self.watchers: list[Callable[[list[Write]], None]] = []
        self._durable = self._read = ledger.version
        self.seen = 0  # by the watchers
        self._answers: list[Step] = []  # to the writes that are not yet durable
        self._published, self._advanced = StepSignal(loop), StepSignal(loop)

    def begin(self) -> None:
        """Shows the watchers what is there."""
        self._deliver()

    def call(self, write: Step, answer: Answer) -> None:
        self._loop.soon(partial(self._arrive, write, answer))

    def write(self, effects: Sequence[Effect], then: Written) -> None:
        """As a client does: one batch after the other."""
        self._send(in_batches(effects, BATCH_OPERATIONS)[::-1] if effects else [], [], then)

    def _send(self, batches: list[list[Effect]], refusals: Refusals, then: Written, version: int = 0) -> None:
        if batches:
            write = partial(self.ledger.carry_out, batches.pop(), self._loop.now_s, refusals)
            self.call(write, partial(self._send, batches, refusals, then))
        else:
            then(refusals)

    def when_seen(self, version: int, step: Step) -> None:
        if self.seen >= version:
            step()
        else:
            self._advanced.append(partial(self.when_seen, version, step))

    def _arrive(self, write: Step, answer: Answer) -> None:
        write()
        if (version := self.ledger.version) == self._durable:
            self._loop.answer(partial(answer, version))
            return
        if not self._answers:
            self._loop.soon(self._store)
        self._answers.append(partial(self._loop.answer, partial(answer, version)))

    def _store(self) -> None:
        self._durable = self.ledger.version
        self._published.notify()
        self._loop.all_soon(self._answers)
        self._answers = []

    def _watch(self) -> None:
        if self._read == self._durable:
            self._published.append(self._watch)
        else:
            self._read = self._durable
            self._loop.answer(self._deliver)

    def _deliver(self) -> None:
        self.seen = self._read
        writes = self.ledger.take_through(self.seen)
        for watcher in self.watchers:
            watcher(writes)
        self._advanced.notify()
        self._loop.soon(self._watch)
