"""Runs the jobs that resume from checkpoints, as a training operator and the programs in its pods would.

Changes and the time go in, and writes come out. No kubelet can know when such a job is done, because that
depends on what befalls it, so it is ended from here, by deleting its pods.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby

import msgspec
from msgspec.structs import replace

from muster.experiments.load.effects import CreateGroup, CreatePods, Delete, Effect
from muster.experiments.load.gangs import Gangs, pod_keys
from muster.experiments.load.job import Job, Stint, Submission
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.work import Training, Work
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Progress
from muster_core.model.times import MAX_DURATION_S
from muster_core.rpc.timers import Timers

SPARE = "muster/spare"  # the taint of a spare node
MAX_FRUITLESS_STARTS = 200

_SAVE_SLACK_S = 0.25  # On real processes a kubelet may hear of an eviction before the trainer does.
_CRASH_LOOP_S = 1.0  # A job that loses pods again this soon backs off before it replaces them.
_MAX_BACKOFF_S = 60.0
_mentions_lost_node = mentioning("DeletionByTaintManager")


class _Metadata(msgspec.Struct, gc=False):
    labels: dict[str, str] | None = None


class _Node(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_node = msgspec.json.Decoder(_Node).decode


class _Run:
    """A job, over all its attempts."""

    def __init__(self, job: Job, training: Training) -> None:
        self.job = job
        self.training = training
        self.work = Work(training, job.gang.size, job.gang.run_for)
        self.submission: Submission | None = None  # None between two attempts
        self.attempts = 0
        self.bound: dict[str, str] = {}  # the node of each member, by its key
        self.pending: dict[str, None] = {}
        self.dead: dict[str, None] = {}  # members whose node has crashed, which nobody has noticed yet
        self.failed: list[str] = []  # since the last review
        self.evicted: list[str] = []  # likewise
        self.vanished = False  # whether one of those has gone already, too soon to save
        self.leaving: dict[str, str] = {}  # like `bound`, for pods that are saving in their grace period
        self.saved_by_s = 0.0  # when they should be done
        self.members = 0  # that the work was last started with
        self.after_failure = False  # so its new pods may take spare nodes
        self.create_s = 0.0  # no pod is created before this
        self.backoff_s = 0.0
        self.release_s = math.inf  # when it gives its nodes up, unless it is whole again
        self.last_saved = (0.0, 0)  # how much work was saved, and after how many interruptions


class Trainer:
    def __init__(self, outbox: list[Effect], on_submit: Callable[[Submission], None]) -> None:
        self._outbox = outbox
        self._on_submit = on_submit
        self._runs: dict[str, _Run] = {}  # by the name of the gang
        self._owners: dict[str, _Run] = {}  # by pod key
        self._on_node: defaultdict[str, dict[str, _Run]] = defaultdict(dict)
        self._labels: dict[str, dict[str, str]] = {}  # by node
        self._crashed: Counter[str] = Counter()  # how many faults keep each node down
        self._touched: dict[_Run, None] = {}
        self._timers = Timers()  # by the name of the gang
        self._wanting: set[str] = set()
        self.abandoned: list[str] = []  # jobs that could make no progress

    @property
    def busy(self) -> bool:
        """Whether a job will move on by itself."""
        return self._timers.next_s() is not None

    @property
    def wanting(self) -> bool:
        """Whether a job stands still for lack of members."""
        return bool(self._wanting)

    def next_s(self) -> float | None:
        return self._timers.next_s()

    def add(self, job: Job, training: Training) -> None:
        run = self._runs[job.gang.name] = _Run(job, training)
        self._submit(run, job.at_s)
        self._wanting.add(job.gang.name)

    def on_node(self, name: str, data: bytes) -> None:
        self._labels[name] = _decode_node(data).metadata.labels or {}

    def on_pod(self, key: str, data: bytes, deleted: bool, progress: Progress, now_s: float) -> None:
        """Call `review` after a batch."""
        if (run := self._owners.get(key)) is None:
            return
        node, phase, _, terminating = pod_summary(data, progress)
        ended = phase in ("Succeeded", "Failed")
        if key in run.leaving:
            if deleted or ended:
                self._forget(run, key)
                if now_s < run.saved_by_s - _SAVE_SLACK_S:
                    self._interrupt(run, now_s)
        elif deleted or terminating or ended:
            (run.failed if ended or _mentions_lost_node(data) else run.evicted).append(key)
            run.vanished |= deleted and key in run.bound and run.training.checkpoint_takes_s > _SAVE_SLACK_S
            self._touched[run] = None
        elif node and key in run.pending:
            del run.pending[key]
            run.bound[key] = node
            self._on_node[node][key] = run
            if node in self._crashed:
                run.dead[key] = None
            self._touched[run] = None

    def on_bulk_write(self, write: BulkWrite, now_s: float) -> None:
        if self._owners:
            for key, pod in write.pods.items():
                self.on_pod(key, pod.data, write.deleted, pod, now_s)

    def node_crashed(self, node: str, now_s: float) -> None:
        """Work stops at once. The pods are replaced only when they are reported as failed."""
        self._crashed[node] += 1
        for key, run in self._on_node[node].items():
            if key in run.bound:
                run.dead[key] = None
            self._interrupt(run, now_s)

    def node_repaired(self, node: str) -> None:
        self._crashed[node] -= 1
        if self._crashed[node] <= 0:
            del self._crashed[node]
            for key, run in self._on_node[node].items():
                if key in run.dead:
                    run.failed.append(key)
                    self._touched[run] = None

    def review(self, now_s: float) -> bool:
        """Acts on all that has changed or fallen due. Returns whether there was any."""
        if not (self._runs or self._touched):
            return False
        for name in self._timers.pop_due(now_s + 1e-6):
            self._touched[self._runs[name]] = None
        touched, self._touched = self._touched, {}
        for run in touched:
            if run.job.gang.name in self._runs:
                self._review(run, now_s)
        return bool(touched)

    def _interrupt(self, run: _Run, now_s: float) -> None:
        run.work.crash(now_s)
        run.members, run.saved_by_s = 0, 0.0
        self._touched[run] = None

    def _review(self, run: _Run, now_s: float) -> None:
        work, gang = run.work, run.job.gang
        work.advance(now_s)
        if not work.done and (run.failed or run.evicted):
            self._take_losses(run, now_s)
        if work.done or self._gives_up(run):
            return self._end(run, now_s)
        if now_s >= run.release_s - 1e-6:
            self._withdraw(run, now_s)
        saving = now_s < run.saved_by_s - 1e-6
        if not saving:
            self._stop_saving(run)
        if not saving and now_s >= run.create_s - 1e-6:
            if run.submission is None:
                self._submit(run, now_s)
            elif missing := gang.size - len(run.bound) - len(run.pending):
                self._create(run, run.submission, missing)
        if len(run.bound) >= gang.minimum:
            run.release_s = math.inf
            if not (saving or run.dead) and len(run.bound) != run.members:
                run.members = len(run.bound)
                work.start(now_s, run.members, self._slowdown(run))
                if work.done:
                    return self._end(run, now_s)
        return self._set_timer(run, now_s)

    def _set_timer(self, run: _Run, now_s: float) -> None:
        name = run.job.gang.name
        waits = (due_s for due_s in (run.saved_by_s, run.create_s, run.release_s) if due_s > now_s + 1e-6)
        if (next_s := min([run.work.end_s(), *waits])) < math.inf:
            self._timers.set(name, max(next_s, now_s + 1e-5))
        else:
            self._timers.cancel(name)
        (self._wanting.discard if run.members else self._wanting.add)(name)

    def _take_losses(self, run: _Run, now_s: float) -> None:
        lost = [
            key for key in dict.fromkeys(run.failed + run.evicted) if key in run.bound or key in run.pending
        ]
        failed, may_save = set(run.failed).intersection(lost), not run.vanished
        run.failed, run.evicted, run.vanished = [], [], False
        if not lost:
            return
        if any(key in run.bound for key in lost):
            if failed or not (may_save and run.training.save_when_evicted):
                self._interrupt(run, now_s)
            elif run.members:
                run.work.save_and_stop(now_s)
                run.members, run.saved_by_s = 0, now_s + run.training.checkpoint_takes_s
        for key in lost:
            if key in failed:
                self._delete(run, [key], at_once=True)
            else:
                self._let_go(run, key)
        run.after_failure = bool(failed)
        looping = now_s < run.create_s + _CRASH_LOOP_S and run.work.interruptions > 1
        run.backoff_s = min(2 * run.backoff_s + 1, _MAX_BACKOFF_S) if failed and looping else 0.0
        run.create_s = now_s + run.backoff_s
        short = len(run.bound) < run.job.gang.minimum
        if not run.bound or (short and len(failed) < len(lost)):
            self._withdraw(run, now_s)
        elif short:
            run.release_s = min(run.release_s, now_s + run.training.replace_within_s)

    def _gives_up(self, run: _Run) -> bool:
        if run.submission is None and 0 < run.job.resubmits < run.attempts:
            return True
        if run.work.saved_s > run.last_saved[0]:
            run.last_saved = run.work.saved_s, run.work.interruptions
        if run.work.interruptions - run.last_saved[1] < MAX_FRUITLESS_STARTS:
            return False
        self.abandoned.append(run.job.name)
        return True

    def _slowdown(self, run: _Run) -> float:
        slowdown = 1.0
        for label, factor in run.training.slowdown_across.items():
            if len({self._labels.get(node, {}).get(label) for node in run.bound.values()}) > 1:
                slowdown = max(slowdown, factor)
        return slowdown

    def _submit(self, run: _Run, now_s: float) -> None:
        job, number = run.job, run.attempts
        name = f"{job.gang.name}-r{number}" if number else job.gang.name
        run.submission = Submission(job, name, now_s, number, Stint(run.work))
        run.attempts += 1
        if not job.gang.lone:
            self._outbox.append(CreateGroup(job.gang, name))
        self._create(run, run.submission, job.gang.size)
        self._on_submit(run.submission)

    def _create(self, run: _Run, submission: Submission, count: int) -> None:
        assert submission.stint is not None
        indexes = range(submission.stint.pods, submission.stint.pods + count)
        for key in pod_keys(submission.name, indexes):
            run.pending[key], self._owners[key] = None, run
        self._outbox.append(CreatePods(_template(run), submission.name, indexes))
        submission.stint.pods += count

    def _withdraw(self, run: _Run, now_s: float) -> None:
        """Gives up the attempt, to queue again as a whole."""
        self._clear_away(run)
        run.create_s = max(run.create_s, now_s + run.job.resubmit_after_s)
        run.members, run.release_s = 0, math.inf

    def _stop_saving(self, run: _Run) -> None:
        run.saved_by_s = 0.0
        for key in list(run.leaving):
            self._forget(run, key)

    def _end(self, run: _Run, now_s: float) -> None:
        if run.submission is not None and run.submission.stint is not None:
            run.submission.stint.finished_s = now_s if run.work.done else math.inf
        self._clear_away(run)
        self._stop_saving(run)
        name = run.job.gang.name
        del self._runs[name]
        self._timers.cancel(name)
        self._wanting.discard(name)

    def _clear_away(self, run: _Run) -> None:
        members = [*run.bound, *run.pending]
        for at_once, keys in groupby(members, lambda key: run.work.done or key in run.dead):
            self._delete(run, list(keys), at_once=at_once)
        if run.submission is not None and not run.job.gang.lone:
            self._outbox.append(Delete(resources.POD_GROUPS, [f"default/{run.submission.name}"]))
        run.submission = None

    def _delete(self, run: _Run, keys: list[str], *, at_once: bool) -> None:
        self._outbox.append(Delete(resources.PODS, keys, 0 if at_once else None))
        for key in keys:
            (self._forget if at_once else self._let_go)(run, key)

    def _let_go(self, run: _Run, key: str) -> None:
        """Of a pod that is being deleted. It is followed for as long as the job needs it to save."""
        if key in run.bound and run.saved_by_s and key not in run.dead:
            run.leaving[key] = run.bound.pop(key)
        else:
            self._forget(run, key)

    def _forget(self, run: _Run, key: str) -> None:
        del self._owners[key]
        run.pending.pop(key, None)
        run.dead.pop(key, None)
        if (node := run.bound.pop(key, None) or run.leaving.pop(key, None)) is not None:
            del self._on_node[node][key]


def _template(run: _Run) -> Gangs:
    """Of the pods to create now."""
    gang, training = run.job.gang, run.training
    if gang.run_for is not None:
        if gang.expected_runtime is not None and gang.run_for:
            told_s = run.work.left_s() * gang.expected_runtime / gang.run_for
            gang = replace(gang, expected_runtime=Duration(min(told_s, MAX_DURATION_S)))
        # The scheduler may count on the pods' end, and no kubelet brings it about.
        gang = replace(gang, run_for=Duration(MAX_DURATION_S))
    if training.save_when_evicted:
        gang = replace(gang, stop_takes=Duration(max(gang.stop_takes or 0, training.checkpoint_takes_s)))
    if run.after_failure:
        tolerations = [*(gang.pod_spec.get("tolerations") or ()), {"key": SPARE, "operator": "Exists"}]
        gang = replace(gang, pod_spec=gang.pod_spec | {"tolerations": tolerations})
    return gang
