"""The client that submits jobs on time whatever the cluster does, resubmits them and clears them away."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count

from muster.client.client import Client
from muster.experiments.load.gangs import group_manifest, pod_manifests
from muster.experiments.load.job import Job, Submission
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.trainer import MAX_FRUITLESS_STARTS, Trainer
from muster.inputs.documents import brief
from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.model.pod import Progress
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change, with_progress

# Unix times in a float are no finer than this.
_CLOCK_STEP_S = 1e-6


class _Attempt:
    __slots__ = ("pods", "submission", "succeeded")

    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        self.pods: dict[str, bool] = {}  # those that have not ended: whether each is bound
        self.succeeded: list[str] = []  # kept to the end, because they count toward minCount


class Driver:
    """Feed `on_changes` from a watch on nodes and pods. Without kubelets, it ends pods by deleting them."""

    def __init__(
        self,
        client: Client,
        jobs: Iterable[Job],
        *,
        kubelets: bool,
        on_submit: Callable[[Submission], None],
        on_refusal: Callable[[ApiError], None],
    ) -> None:
        """`jobs` are in order of arrival, and are read only as they fall due."""
        self._client = client
        self._jobs = iter(jobs)
        self._kubelets = kubelets
        self._on_submit = on_submit
        self._on_refusal = on_refusal
        self._start_s = 0.0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self._outbox: list[Operation] = []
        self._attempts: dict[str, _Attempt] = {}  # by pod key
        self._work = Signal()
        self._stepped = Signal()
        self._arriving = True
        self._unsent = 0  # planned creations
        self._wanting = 0  # pods without a node
        self._timed = 0  # bound pods that will end by themselves
        self._trainer = Trainer(self._outbox, on_submit)
        self.submitted = 0

    @property
    def busy(self) -> bool:
        """Whether more will happen even if the scheduler does nothing."""
        return self._arriving or bool(self._unsent or self._timed or self._outbox) or self._trainer.busy

    @property
    def wanting(self) -> bool:
        """Whether a job lacks pods on nodes."""
        return bool(self._wanting) or self._trainer.wanting

    def notes(self) -> list[str]:
        if not (jobs := self._trainer.abandoned):
            return []
        why = f"interrupted {MAX_FRUITLESS_STARTS} times without reaching a checkpoint"
        return [f"jobs that gave up: {len(jobs):,}, such as {brief(jobs[0])}: {why}"]

    def node_crashed(self, node: str) -> None:
        """The truth, which the cluster learns only later."""
        self._trainer.node_crashed(node, self._now_s())
        self._work.notify()

    def node_repaired(self, node: str) -> None:
        self._trainer.node_repaired(node)
        self._work.notify()

    async def wait_arrived(self) -> None:
        while self._arriving or self._unsent:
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
        self._start_s = start_s
        self._plan_arrival()
        agenda = self._agenda
        while True:
            now = self._now_s()
            while agenda and agenda[0][0] <= now + _CLOCK_STEP_S:
                heapq.heappop(agenda)[2]()
            self._trainer.review(now)
            if batch := self._outbox[:]:
                for index, error in (await self._client.try_write(batch)).items():
                    if not (batch[index].verb == Operation.DELETE and error.code == 404):
                        self._on_refusal(error)
                del self._outbox[: len(batch)]
                continue
            self._stepped.notify()
            next_s = min(agenda[0][0] if agenda else math.inf, self._trainer.next_s() or math.inf)
            await self._work.wait(None if next_s == math.inf else next_s - now)

    def on_changes(self, changes: list[Change], progress: Sequence[Progress] = ()) -> None:
        started: dict[_Attempt, list[str]] = {}
        before = (self._wanting, self._timed, len(self._attempts))
        now = self._now_s()
        for (resource, key, data, deleted), moved in with_progress(changes, progress):
            if resource == resources.NODES:
                self._trainer.on_node(key, data)
            if resource != resources.PODS:
                continue
            if (attempt := self._attempts.get(key)) is None:
                self._trainer.on_pod(key, data, deleted, moved, now)
                continue
            node, phase, _, terminating = pod_summary(data, moved)
            if phase == "Succeeded":
                self._retire(attempt, [key], keep=True)
            elif deleted or terminating or phase == "Failed":
                self._lose(attempt, key)
            elif node and not attempt.pods[key]:
                attempt.pods[key] = True
                self._wanting -= 1
                if attempt.submission.job.gang.run_for is not None:
                    self._timed += 1
                    started.setdefault(attempt, []).append(key)
        for attempt, keys in () if self._kubelets else started.items():
            run_s = attempt.submission.job.gang.run_for or 0.0
            self._plan(self._now_s() + run_s, partial(self._retire, attempt, keys))
        if self._trainer.review(now) or (self._wanting, self._timed, len(self._attempts)) != before:
            self._work.notify()

    def _now_s(self) -> float:
        return now_s() - self._start_s

    def _plan(self, at_s: float, step: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (at_s, next(self._tickets), step))

    def _plan_arrival(self) -> None:
        if (job := next(self._jobs, None)) is None:
            self._arriving = False
        else:
            self._plan(job.at_s, partial(self._arrive, job))

    def _arrive(self, job: Job) -> None:
        self.submitted += 1
        if job.training is None:
            self._submit(Submission(job, job.gang.name, job.at_s))
        else:
            self._trainer.add(job, job.training)
        self._plan_arrival()

    def _submit(self, submission: Submission) -> None:
        self._on_submit(submission)
        job, attempt = submission.job, _Attempt(submission)
        pods = pod_manifests(job.gang, submission.name)
        attempt.pods = {f"default/{pod['metadata']['name']}": False for pod in pods}
        self._attempts.update(dict.fromkeys(attempt.pods, attempt))
        self._wanting += len(pods)
        group = [] if job.gang.lone else [group_manifest(job.gang, submission.name)]
        if not job.member_gap_s:
            self._outbox += map(operations.create, pods + group if job.group_last else group + pods)
            return
        turns = [[pod] for pod in pods]
        turns = [*turns, group] if job.group_last else [group + turns[0], *turns[1:]]
        for index, manifests in enumerate(turns):
            self._plan_creation(
                submission.at_s + index * job.member_gap_s, partial(self._create, attempt, manifests)
            )

    def _plan_creation(self, at_s: float, step: Callable[[], None]) -> None:
        def take() -> None:
            self._unsent -= 1
            step()

        self._unsent += 1
        self._plan(at_s, take)

    def _create(self, attempt: _Attempt, manifests: list[Manifest]) -> None:
        if attempt.pods:  # Otherwise it was given up while its members were arriving.
            self._outbox += map(operations.create, manifests)

    def _lose(self, attempt: _Attempt, key: str) -> None:
        job, number = attempt.submission.job, attempt.submission.number + 1
        if number > job.resubmits:
            self._retire(attempt, [key])
            return
        self._retire(attempt, list(attempt.pods))
        again = Submission(job, f"{job.gang.name}-r{number}", self._now_s() + job.resubmit_after_s, number)
        self._plan_creation(again.at_s, partial(self._submit, again))

    def _retire(self, attempt: _Attempt, keys: list[str], *, keep: bool = False) -> None:
        """Deletes pods, and their group with the last of them."""
        gang, pods = attempt.submission.job.gang, attempt.pods
        keys = [key for key in keys if key in pods]
        for key in keys:
            del self._attempts[key]
            bound = pods.pop(key)
            self._wanting -= not bound
            self._timed -= bound and gang.run_for is not None
        over = bool(keys) and not pods
        if over:
            keys += attempt.succeeded
        elif keep:
            attempt.succeeded += keys
            return
        self._outbox += [Operation(verb=Operation.DELETE, resource=resources.PODS, key=key) for key in keys]
        if over and not gang.lone:
            self._outbox.append(operations.delete(resources.POD_GROUPS, f"default/{attempt.submission.name}"))
