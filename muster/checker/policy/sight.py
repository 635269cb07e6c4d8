"""What a scheduler must have seen, what it may have hidden from the log, and what it costs to find out."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from muster.checker.case import REACTION_S, Case, Transaction
from muster.checker.entries import Entry
from muster.checker.objects import Node, Pod
from muster.checker.packing import OutOfEffort, Packer
from muster.checker.policy.holds import Holds
from muster.checker.policy.line import Line, Moment
from muster.checker.world import Past
from muster_core.model import resources

# Searches are paid for by writes, which keeps the whole check linear in the history.
_EFFORT_AT_START = 200_000
_EFFORT_PER_WRITE = 2
_BACKLOG_S_PER_POD = 0.002


class Sight:
    def __init__(self, case: Case, line: Line, holds: Holds) -> None:
        self._case = case
        self._world = case.world
        self._line = line
        self._holds = holds
        self._slowest_s = 0.0
        # By writer, most recent last: its last write for which the API server may have refused a plan.
        self._conflicts: dict[str, Moment] = {}

    def note(self, transaction: Transaction) -> None:
        """For each transaction, once it has been judged."""
        report = self._case.report
        if transaction.plan or transaction.may_conflict:
            writer = transaction.writer if transaction.plan else ""
            self._conflicts.pop(writer, None)
            self._conflicts[writer] = Moment(report.version, report.now_s)

    def time_plan(self, transaction: Transaction) -> None:
        """A plan that missed a write shows how slow this cluster is."""
        now_s = self._case.report.now_s
        if transaction.plan and transaction.plan.snapshot_version + 1 < transaction.first_version:
            missed_s = self._world.time_after(transaction.plan.snapshot_version)
            if now_s - missed_s > self._slowest_s and self._case.clock.is_calm(missed_s, now_s):
                self._slowest_s = now_s - missed_s

    @property
    def lag_s(self) -> float:
        """How long, without a fault, it may take from a write to the plan that answers it."""
        return REACTION_S + 2 * self._slowest_s + _BACKLOG_S_PER_POD * len(self._world.waiting)

    def is_calm(self, entry: Entry, for_s: float) -> bool:
        """Whether no fault has struck lately, or can have left this entry in a backoff."""
        now_s, backoff_s = self._case.report.now_s, self._case.config.queue.max_backoff
        return self._case.clock.is_calm(now_s - for_s - backoff_s * (math.sqrt(len(entry.pods)) - 1), now_s)

    def may_hide(self, transaction: Transaction, since_version: int) -> bool:
        """Whether its scheduler may have had a plan, made after this version, that the log does not show.

        A scheduler counts on its own plans at once. They reach the log in order, unless they are
        refused, or are bound pod by pod.
        """
        promises, now_s = self._case.promises, self._case.report.now_s
        if not promises.atomic or promises.permit_stalls or not self._case.clock.is_calm(now_s, now_s):
            return True
        for writer, moment in reversed(self._conflicts.items()):
            if writer != transaction.writer:
                return moment.version > since_version and moment.time_s >= now_s - self.lag_s
        return False

    def may_hide_others(self, transaction: Transaction, own: Collection[str], past: Past) -> bool:
        """Whether it may have assumed a place for any pod but these."""
        waited = (key for key, versions in past.pods.items() if any(it and it.waiting for it in versions))
        left = [key for key in waited if key not in own and key not in self._world.waiting]
        if any(key not in self._line.placed for key in left):
            return self.may_hide(transaction, 0)
        heads = (pod.key for pod in self._line.heads() if pod.key not in own)
        keys = [*left, *itertools.islice(heads, 1)]
        arrivals = [self._line.arrived[key].version for key in keys]
        return bool(arrivals) and self.may_hide(transaction, min(arrivals))

    @contextmanager
    def crowded(
        self,
        past: Past,
        without: Collection[str],
        leaves: Callable[[Pod], bool] = lambda _: False,
        near: Iterable[str] | None = None,
    ) -> Iterator[None]:
        """The world with every pod wherever it has been, or has held room, since the past.

        What fits there fitted in each state since. The pods `without` are left out, and so are those
        that `leaves` accepts, on the nodes `near`.
        """
        world = self._world
        added = [pod.on(pod.nominated) for pod in self._holds.pods.values() if pod.key not in without]
        for key, versions in past.pods.items():
            if key in without:
                continue
            now = world.pods.get(key)
            counted = [_footprint(now)] if now and not (now.occupies and leaves(now)) else []
            for number, old in enumerate(filter(None, versions)):
                node = old.node if old.occupies else old.nominated if old.waiting else ""
                if node and _footprint(old) not in counted and not (old.occupies and leaves(old)):
                    counted.append(_footprint(old))
                    added.append(replace(old, key=f"{key}#{number}", node=node))
        removed = {key: pod for key in without if (pod := world.pods.get(key)) and pod.occupies}
        for name in near or ():
            removed |= {key: pod for key, pod in world.tenants.get(name, {}).items() if leaves(pod)}
        with world.supposing(added, list(removed.values())):
            yield

    def steady_nodes(self, past: Past, pods: Iterable[Pod], among: Iterable[str] | None = None) -> list[Node]:
        """The nodes that have not changed. None, if a change may have moved what repels these pods."""
        world = self._world
        moved = past.nodes or any(resource == resources.NAMESPACES for resource, _ in past.others)
        if not past.complete or (moved and (world.repellers or any(pod.spec.anti_affinity for pod in pods))):
            return []
        names = world.nodes if among is None else among
        return [world.nodes[name] for name in names if name in world.nodes and name not in past.nodes]


def _footprint(pod: Pod) -> tuple[object, ...]:
    node = pod.node if pod.occupies else pod.nominated if pod.waiting else ""
    return pod.uid, node, pod.spec, pod.labels


def has_changed(entry: Entry, past: Past) -> bool:
    """Whether any of its pods, its other members or its group is not as it was."""
    if entry.root is None:
        return entry.pods[0].key in past.pods
    if entry.root.subject in past.others or not entry.keys.isdisjoint(past.pods):
        return True
    return any(old and old.group == entry.root for versions in past.pods.values() for old in versions)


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
