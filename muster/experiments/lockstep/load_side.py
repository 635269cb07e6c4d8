"""What load/driver.py does for a submitter: it steps it on time, and sends its effects."""

from collections.abc import Callable

from muster.experiments.load.submitter import Submitter
from muster.experiments.lockstep.ledger import Refusals
from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.loop import Loop, StepSignal
from muster.experiments.lockstep.writes import Write
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.errors import ApiError
from muster_core.model.resources import NODES

OnRefusal = Callable[[ApiError], None]


class LoadSide:
    def __init__(self, submitter: Submitter, on_refusal: OnRefusal, link: Link, loop: Loop) -> None:
        self._submitter, self._on_refusal, self._link, self._loop = submitter, on_refusal, link, loop
        self._work = StepSignal(loop)
        self.wake = self._work.notify
        link.watchers.append(self._observe)

    def begin(self) -> None:
        self._submitter.begin()
        self._submit()

    def node_crashed(self, node: str) -> None:
        self._submitter.trainer.node_crashed(node, self._loop.elapsed_s)
        self.wake()

    def node_repaired(self, node: str) -> None:
        self._submitter.trainer.node_repaired(node)
        self.wake()

    def _submit(self, refusals: Refusals | None = None) -> None:
        for _, error in refusals or ():
            self._on_refusal(error)
        submitter = self._submitter
        submitter.step(self._loop.elapsed_s)
        if submitter.outbox:
            self._link.write(submitter.outbox, self._submit)
            submitter.outbox.clear()
        else:
            self._work.append(self._submit)

    def _observe(self, writes: list[Write]) -> None:
        time_s = self._loop.elapsed_s
        for write in writes:
            if isinstance(write, BulkWrite):
                self._submitter.take_bulk_write(write, time_s)
            elif write.resource == NODES:
                self._submitter.take_changes([write.as_change()], (), time_s)
        if self._submitter.conclude(time_s):
            self.wake()
