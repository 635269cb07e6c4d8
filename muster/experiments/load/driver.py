"""The client that carries out a Submitter's effects on time, whatever the cluster does."""

import math
from collections.abc import Callable, Iterable, Sequence

from muster.client.client import Client
from muster.experiments.load.effects import operations_of
from muster.experiments.load.job import Job, Submission
from muster.experiments.load.submitter import Submitter
from muster_core.model.errors import ApiError
from muster_core.model.pod import Progress
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change


class Driver:
    """Feed `on_changes` from a watch on nodes and pods."""

    def __init__(
        self,
        client: Client,
        jobs: Iterable[Job],
        *,
        kubelets: bool,
        on_submit: Callable[[Submission], None],
        on_refusal: Callable[[ApiError], None],
    ) -> None:
        self._client = client
        self._submitter = Submitter(jobs, kubelets=kubelets, on_submit=on_submit)
        self._on_refusal = on_refusal
        self._start_s = 0.0
        self._work = Signal()
        self._stepped = Signal()

    @property
    def submitted(self) -> int:
        return self._submitter.submitted

    @property
    def busy(self) -> bool:
        return self._submitter.busy

    @property
    def wanting(self) -> bool:
        return self._submitter.wanting

    def notes(self) -> list[str]:
        return self._submitter.notes()

    def node_crashed(self, node: str) -> None:
        """The truth, which the cluster learns only later."""
        self._submitter.trainer.node_crashed(node, self._now_s())
        self._work.notify()

    def node_repaired(self, node: str) -> None:
        self._submitter.trainer.node_repaired(node)
        self._work.notify()

    async def wait_arrived(self) -> None:
        while self._submitter.arriving:
            await self._stepped.wait()

    async def wait_drained(self, patience_s: float) -> None:
        """Returns when every job has ended, or for `patience_s` none has run and none has been due."""
        stalled_s = None
        while self.busy or self.wanting:
            if self.busy:
                stalled_s = None
                await self._stepped.wait()
                continue
            stalled_s = stalled_s or now_s()
            if (left_s := stalled_s + patience_s - now_s()) <= 0:
                return
            await self._stepped.wait(left_s)

    async def run(self, start_s: float) -> None:
        """`start_s` is the Unix time of the jobs' time 0. Runs until cancelled."""
        self._start_s, submitter = start_s, self._submitter
        submitter.begin()
        while True:
            now = self._now_s()
            submitter.step(now)
            if effects := submitter.outbox[:]:
                batch = [operation for effect in effects for operation in operations_of(effect)]
                for index, error in (await self._client.try_write(batch)).items():
                    if not (batch[index].verb == Operation.DELETE and error.code == 404):
                        self._on_refusal(error)
                del submitter.outbox[: len(effects)]
                continue
            self._stepped.notify()
            next_s = submitter.next_s()
            await self._work.wait(None if next_s == math.inf else next_s - now)

    def on_changes(self, changes: list[Change], progress: Sequence[Progress] = ()) -> None:
        self._submitter.take_changes(changes, progress, now := self._now_s())
        if self._submitter.conclude(now):
            self._work.notify()

    def _now_s(self) -> float:
        return now_s() - self._start_s
