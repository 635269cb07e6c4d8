"""What a scheduler must have seen, and what it may have counted on that the log does not show."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from muster.checker import rules
from muster.checker.case import REACTION_S, Case, Transaction
from muster.checker.entries import Entry
from muster.checker.objects import Node, Pod
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Holds
from muster.checker.policy.line import Line, Moment
from muster.checker.specs import Spec
from muster.checker.world import Past, total_requests
from muster_core.model import resources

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
            if now_s - missed_s > self._slowest_s and self._case.scheduling_clock.is_calm(missed_s, now_s):
                self._slowest_s = now_s - missed_s

    @property
    def lag_s(self) -> float:
        """How long, without a fault, it may take from a write to the plan that answers it."""
        return REACTION_S + 2 * self._slowest_s + _BACKLOG_S_PER_POD * len(self._world.waiting)

    def is_calm(self, entry: Entry, for_s: float) -> bool:
        """Whether no fault has struck lately, or can have left this entry in a backoff."""
        now_s, backoff_s = self._case.report.now_s, self._case.config.queue.max_backoff
        return self._case.scheduling_clock.is_calm(
            now_s - for_s - backoff_s * (math.sqrt(len(entry.pods)) - 1), now_s
        )

    def may_hide(self, transaction: Transaction, since_version: int) -> bool:
        """Whether its scheduler may have had a plan, made after this version, that the log does not show.

        A scheduler counts on its own plans at once. They reach the log in order, unless they are
        refused, are bound pod by pod, or wait for their claims.
        """
        promises = self._case.promises
        unordered = not promises.atomic or promises.permit_stalls or self._case.storage.went_ahead
        return unordered or self._may_refuse(transaction, since_version)

    def _may_refuse(self, transaction: Transaction, since_version: int) -> bool:
        now_s = self._case.report.now_s
        if not self._case.scheduling_clock.is_calm(now_s, now_s):
            return True
        for writer, moment in reversed(self._conflicts.items()):
            if writer != transaction.writer:
                return moment.version > since_version and moment.time_s >= now_s - self.lag_s
        return False

    def clear_nodes(
        self, transaction: Transaction, pods: list[Pod], own: Collection[str], past: Past, effort: Effort
    ) -> list[Node]:
        """The steady nodes on which no hidden plan, for a pod other than `own`, can have stood in the way."""
        world, nodes = self._world, self.steady_nodes(past, pods)
        effort.spend(len(world.nodes))
        if not self.may_hide(transaction, 0):
            return nodes
        effort.spend(len(world.waiting))
        earlier = (old for versions in past.pods.values() for old in versions if old and old.waiting)
        oldest: dict[Spec, int] = {}  # the version at which the first of each kind arrived
        for pod in (*world.waiting.values(), *earlier):
            if pod.key not in own and not pod.spec.gated:
                arrived = self._line.arrived[pod.key].version if pod.key not in past.pods else 0
                oldest[pod.spec] = min(arrived, oldest.get(pod.spec, arrived))
        for spec, version in oldest.items():
            if not self.may_hide(transaction, version):
                continue
            effort.spend(len(nodes))
            if spec.anti_affinity or any(pod.spec.anti_affinity for pod in pods):
                return []
            # A nomination or a reservation needs no free room.
            may_hold = spec.priority >= pods[0].spec.priority and self._may_refuse(transaction, version)
            nodes = [node for node in nodes if not self._may_go(spec, node, 0 if may_hold else version)]
        return nodes

    def _may_go(self, spec: Spec, node: Node, version: int) -> bool:
        """Whether a pod fits on a node beside those that were there before this version."""
        tenants = self._world.tenants.get(node.name, {}).values()
        used = total_requests(pod for pod in tenants if self._line.placed[pod.key].version < version)
        used.update(spec.requests)
        return not (rules.node_objection(spec, node) or rules.shortage(spec, node, used))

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
