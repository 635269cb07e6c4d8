"""Decides when jobs are submitted, resubmitted and cleared away. Times count from the jobs' time 0."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import count, filterfalse

from muster.experiments.load.effects import CreateGroup, CreatePods, Delete, Effect
from muster.experiments.load.gangs import pod_keys
from muster.experiments.load.job import Job, Submission
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.trainer import MAX_FRUITLESS_STARTS, Trainer
from muster.inputs.documents import brief
from muster_core.model import resources
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.pod import Progress
from muster_core.rpc.informer import Change, with_progress

# Unix times in a float are no finer than this.
CLOCK_STEP_S = 1e-6


class _Attempt:
    __slots__ = ("pods", "submission", "succeeded")

    def __init__(self, submission: Submission, keys: Iterable[str]) -> None:
        self.submission = submission
        self.pods = dict.fromkeys(keys, False)  # those that have not ended: whether each is bound
        self.succeeded: list[str] = []  # kept to the end, because they count toward minCount


class Submitter:
    """Feed it from a watch on nodes and pods. Without kubelets, it ends pods by deleting them."""

    def __init__(
        self, jobs: Iterable[Job], *, kubelets: bool, on_submit: Callable[[Submission], None]
    ) -> None:
        """`jobs` are in order of arrival, and are read only as they fall due."""
        self._jobs = iter(jobs)
        self._kubelets = kubelets
        self._on_submit = on_submit
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self.outbox: list[Effect] = []  # Take them out once they are carried out.
        self._attempts: dict[str, _Attempt] = {}  # by what their pods' keys have before the index
        self._started: dict[_Attempt, list[str]] = {}  # these two: in the batch that is being taken
        self._changed = False
        self._arriving = True
        self._unsent = 0  # planned creations
        self._wanting = 0  # pods without a node
        self._timed = 0  # bound pods that will end by themselves
        self.trainer = Trainer(self.outbox, on_submit)
        self.submitted = 0

    @property
    def arriving(self) -> bool:
        return self._arriving or bool(self._unsent)

    @property
    def busy(self) -> bool:
        """Whether more will happen even if the scheduler does nothing."""
        return self.arriving or bool(self._timed or self.outbox) or self.trainer.busy

    @property
    def wanting(self) -> bool:
        """Whether a job lacks pods on nodes."""
        return bool(self._wanting) or self.trainer.wanting

    def notes(self) -> list[str]:
        if not (jobs := self.trainer.abandoned):
            return []
        why = f"interrupted {MAX_FRUITLESS_STARTS} times without reaching a checkpoint"
        return [f"jobs that gave up: {len(jobs):,}, such as {brief(jobs[0])}: {why}"]

    def begin(self) -> None:
        self._plan_arrival()

    def step(self, now_s: float) -> None:
        """Puts what is due in the outbox."""
        agenda = self._agenda
        while agenda and agenda[0][0] <= now_s + CLOCK_STEP_S:
            heapq.heappop(agenda)[2]()
        self.trainer.review(now_s)

    def next_s(self) -> float:
        """When the next step is due. Infinite if none is planned."""
        return min(self._agenda[0][0] if self._agenda else math.inf, self.trainer.next_s() or math.inf)

    def take_changes(self, changes: list[Change], progress: Sequence[Progress], now_s: float) -> None:
        for (resource, key, data, deleted), moved in with_progress(changes, progress):
            if resource == resources.NODES:
                self.trainer.on_node(key, data)
            if resource != resources.PODS:
                continue
            if (attempt := self._attempt_of(key)) is None:
                self.trainer.on_pod(key, data, deleted, moved, now_s)
            else:
                node, phase, _, terminating = pod_summary(data, moved)
                self._take_pods(attempt, (key,), node, phase, deleted or terminating, now_s)

    def take_bulk_write(self, write: BulkWrite, now_s: float) -> None:
        first = write.first
        if (attempt := self._attempt_of(first.key)) is None:
            self.trainer.on_bulk_write(write, now_s)
        else:
            self._take_pods(attempt, write.pods, first.node, first.phase, write.deleted, now_s)

    def conclude(self, now_s: float) -> bool:
        """Call once a batch has been taken. Returns whether that has changed its plans."""
        if not self._kubelets:
            for attempt, keys in self._started.items():
                run_s = attempt.submission.job.gang.run_for or 0.0
                self._plan(now_s + run_s, partial(self._retire, attempt, keys))
        changed, self._changed = self._changed, False
        self._started.clear()
        return self.trainer.review(now_s) or changed

    def _attempt_of(self, key: str) -> _Attempt | None:
        attempt = self._attempts.get(key.rpartition("-")[0])
        return attempt if attempt is not None and key in attempt.pods else None

    def _take_pods(
        self, attempt: _Attempt, keys: Collection[str], node: str, phase: str, going: bool, now_s: float
    ) -> None:
        if phase == "Succeeded":
            self._retire(attempt, keys, keep=True)
        elif going or phase == "Failed":
            self._lose(attempt, keys, now_s)
        elif node and (fresh := list(filterfalse(attempt.pods.__getitem__, keys))):
            attempt.pods |= dict.fromkeys(fresh, True)
            self._wanting -= len(fresh)
            if attempt.submission.job.gang.run_for is not None:
                self._timed += len(fresh)
                self._started.setdefault(attempt, []).extend(fresh)
        else:
            return
        self._changed = True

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
            self.trainer.add(job, job.training)
        self._plan_arrival()

    def _submit(self, submission: Submission) -> None:
        self._on_submit(submission)
        job, gang, name = submission.job, submission.job.gang, submission.name
        attempt = _Attempt(submission, pod_keys(name, range(gang.size)))
        self._attempts[f"default/{name}"] = attempt
        self._wanting += gang.size
        group: list[Effect] = [] if gang.lone else [CreateGroup(gang, name)]
        if not job.member_gap_s:
            pods = CreatePods(gang, name, range(gang.size))
            self.outbox += [pods, *group] if job.group_last else [*group, pods]
            return
        turns: list[list[Effect]] = [
            [CreatePods(gang, name, range(one, one + 1))] for one in range(gang.size)
        ]
        turns = [*turns, group] if job.group_last else [group + turns[0], *turns[1:]]
        for index, effects in enumerate(turns):
            self._plan_creation(
                submission.at_s + index * job.member_gap_s, partial(self._create, attempt, effects)
            )

    def _plan_creation(self, at_s: float, step: Callable[[], None]) -> None:
        def take() -> None:
            self._unsent -= 1
            step()

        self._unsent += 1
        self._plan(at_s, take)

    def _create(self, attempt: _Attempt, effects: list[Effect]) -> None:
        if attempt.pods:  # Otherwise it was given up while its members were arriving.
            self.outbox += effects

    def _lose(self, attempt: _Attempt, keys: Collection[str], now_s: float) -> None:
        job, number = attempt.submission.job, attempt.submission.number + 1
        if number > job.resubmits:
            self._retire(attempt, keys)
            return
        self._retire(attempt, list(attempt.pods))
        again = Submission(job, f"{job.gang.name}-r{number}", now_s + job.resubmit_after_s, number)
        self._plan_creation(again.at_s, partial(self._submit, again))

    def _retire(self, attempt: _Attempt, keys: Collection[str], *, keep: bool = False) -> None:
        """Deletes pods, and their group with the last of them."""
        gang, pods = attempt.submission.job.gang, attempt.pods
        keys = list(filter(pods.__contains__, keys))
        bound = sum(map(pods.pop, keys))
        self._wanting -= len(keys) - bound
        self._timed -= 0 if gang.run_for is None else bound
        over = bool(keys) and not pods
        if over:
            self._attempts.pop(f"default/{attempt.submission.name}", None)
            keys += attempt.succeeded
        elif keep:
            attempt.succeeded += keys
            return
        if keys:
            self.outbox.append(Delete(resources.PODS, keys))
        if over and not gang.lone:
            self.outbox.append(Delete(resources.POD_GROUPS, [f"default/{attempt.submission.name}"]))
