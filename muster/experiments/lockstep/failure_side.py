"""What failures/crasher.py does for a failure model: it steps it on time, and sends its writes."""

import math
from functools import partial

from muster.experiments.failures.crashes import RETRY_S, Crashes
from muster.experiments.lockstep.ledger import Refusals
from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.loop import Loop, Step, StepSignal
from muster.experiments.lockstep.writes import Write
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.resources import NODES
from muster_core.rpc.generated.apiserver_pb2 import Operation


class FailureSide:
    def __init__(self, crashes: Crashes, link: Link, loop: Loop) -> None:
        self.crashes, self._link, self._loop = crashes, link, loop
        self._work = StepSignal(loop)
        self._retry_s = math.inf  # finite while it pauses after a conflict
        link.watchers.append(self._observe)

    def begin(self, then: Step) -> None:
        """`then` comes once the spares are set aside."""

        def start() -> None:
            self._loop.soon(self._run)
            then()

        self.crashes.begin()
        self._write(start)

    def next_s(self) -> float:
        """When `wake` is due."""
        return self.crashes.next_s() if self._work else self._retry_s

    def wake(self) -> None:
        if self._work:
            self._work.notify()
        else:
            self._retry_s = math.inf
            self._loop.soon(self._run)

    def stop(self, *, repair: bool) -> None:
        self.crashes.step(self._loop.elapsed_s)
        self.crashes.stop(self._loop.elapsed_s, repair=repair)
        self._work.notify()

    def _run(self) -> None:
        self.crashes.step(self._loop.elapsed_s)
        if self.crashes.fleet.has_writes:
            self._write(self._run)
        else:
            self._work.append(self._run)

    def _write(self, then: Step) -> None:
        patches = self.crashes.fleet.node_writes(self._loop.now_s)
        self._link.write(patches, partial(self._fail_pods, then))

    def _fail_pods(self, then: Step, conflicts: Refusals) -> None:
        for patch, _ in conflicts:
            assert isinstance(patch, Operation)
            self.crashes.fleet.refused(patch.key)
        self._link.write(self.crashes.fleet.pod_writes(), lambda _: self._pause() if conflicts else then())

    def _pause(self) -> None:
        self._retry_s = self._loop.elapsed_s + RETRY_S

    def _observe(self, writes: list[Write]) -> None:
        for write in writes:
            if isinstance(write, BulkWrite):
                for key, pod in write.pods.items():
                    self.crashes.fleet.set_pod(key, pod.data, write.deleted, pod)
            elif write.resource == NODES:
                self.crashes.take_changes([write.as_change()], (), self._loop.elapsed_s)
        if self.crashes.has_work:
            self._work.notify()
