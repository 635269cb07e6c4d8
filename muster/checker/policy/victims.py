"""A preemption evicts nobody who could stay, and breaks no budget or priority that it need not."""

from collections import Counter
from collections.abc import Callable

from muster.checker import rules
from muster.checker.budgets import Budget
from muster.checker.case import Case, Transaction
from muster.checker.entries import root_of
from muster.checker.objects import GroupId, Node, Pod
from muster.checker.packing import Packer
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Holds
from muster.checker.policy.sight import Sight
from muster.checker.quota.evictions import could_spare, most_used
from muster.checker.world import Past
from muster_core.model import resources


class Victims:
    def __init__(self, case: Case, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "the choice of victims")

    def judge(self, transaction: Transaction) -> None:
        if transaction.plan and transaction.nominated:
            with self._effort.searching():
                self._judge(transaction, transaction.plan.snapshot_version)

    def _judge(self, transaction: Transaction, snapshot_version: int) -> None:
        case, world, first = self._case, self._world, transaction.nominated[0]
        root = root_of(case, first)
        self._effort.spend(len(self._holds.pods))
        # A plan writes only the nominations that it changes.
        nominees = [pod for pod in self._holds.pods.values() if root and root_of(case, pod) == root]
        nominees = nominees or [first]
        # More pods can help affinity and spreading, so a crowded world proves nothing about them.
        if any(pod.spec.affinity or pod.spec.spreading for pod in nominees):
            return
        if any(pod.spec.has_claims for pod in nominees):  # Room alone says neither where nor beside whom.
            return
        if root and not case.promises.delayed_preemption:
            return
        past = self._effort.past(snapshot_version)
        own = {pod.key for pod in nominees}
        for name in world.groups.tree(root) if root else ():
            own.update(world.groups.members(name).waiting)
        victims = list({pod.key: pod for pod in transaction.victims}.values())
        nodes = self._sight.clear_nodes(transaction, [*nominees, *victims], own, past, self._effort)
        if past.others or not nodes:
            return
        self._report.counts["victim choices"] += 1
        without = own | {pod.key for pod in victims}

        def leaves(pod: Pod) -> bool:
            return pod.spec.priority < first.spec.priority and pod.grace_end_s > self._report.now_s

        near = {pod.nominated for pod in nominees}
        if near.isdisjoint(past.nodes) and near <= world.nodes.keys():
            with self._sight.crowded(past, without, leaves, near):
                if self._find_needless(nominees, victims, near - {node.name for node in nodes}, past):
                    return
        if world.queues.claim(first):  # Its victims are in Kueue's order, not in that of their priorities.
            return
        with self._sight.crowded(past, without), world.supposing(victims, []):
            self._find_cheaper(root, nominees, victims, past, nodes)

    def _find_needless(self, nominees: list[Pod], victims: list[Pod], doubtful: set[str], past: Past) -> bool:
        """`doubtful`: nodes on which the scheduler may have counted more pods than the log shows."""
        world = self._world
        units: dict[GroupId | str, list[Pod]] = {}
        for pod in victims:
            unit = world.groups.disruption_unit(pod) if self._case.promises.gangs else None
            units.setdefault(unit or pod.key, []).append(pod)
        placed = [pod.on(pod.nominated) for pod in nominees]
        by_node: dict[str, list[Pod]] = {}
        for pod in placed:
            by_node.setdefault(pod.node, []).append(pod)
        repelling = any(pod.spec.anti_affinity for pod in (*nominees, *victims))
        with world.supposing(placed, []):
            if not all(rules.fits(world, pod) for pod in placed):
                return False
            for spared in units.values():
                if any(pod.node in doubtful for pod in spared):
                    continue
                beside = placed if repelling else [it for pod in spared for it in by_node.get(pod.node, ())]
                self._effort.spend(len(beside))
                with world.supposing(spared, []):
                    needless = all(rules.fits(world, pod) for pod in beside)
                if needless and self._has_quota(nominees, victims, spared, past):
                    message = (
                        f"pod {spared[0].key} was evicted for pod {nominees[0].key},"
                        " whose plan would have fitted with it in place"
                    )
                    subjects = [pod.subject for pod in (nominees[0], *spared, *victims)]
                    self._report.violation("needless-victim", message, *subjects)
                    return True
        return False

    def _has_quota(self, nominees: list[Pod], victims: list[Pod], spared: list[Pod], past: Past) -> bool:
        if (claim := self._world.queues.claim(nominees[0])) is None:
            return True
        near = most_used(self._world, claim.queue, past, self._holds.pods)
        return self._case.promises.atomic and could_spare(self._world, nominees, victims, spared, near)

    def _find_cheaper(
        self, root: GroupId | None, nominees: list[Pod], victims: list[Pod], past: Past, nodes: list[Node]
    ) -> None:
        """Looks for the same pods' place among victims that break no budget."""
        world, budgets, priority = self._world, self._world.budgets, nominees[0].spec.priority
        evicted = {pod.key for pod in victims}
        changed = [
            version
            for key, versions in past.pods.items()
            for version in (world.pods.get(key), *versions)
            if version and (key not in evicted or len(versions) > 1)
        ]
        # What a budget allowed is in doubt if one of its pods has changed, beyond being nominated.
        doubtful = set(budgets.usage(pod for pod in changed if not _only_nominated(pod, past, world.pods)))
        usage = budgets.usage(victims)
        if doubtful.intersection(usage):
            return
        known: dict[Budget, int] = {}

        def allowed(budget: Budget) -> int:
            if budget not in known:
                known[budget] = 0 if budget in doubtful else budgets.allowed(budget, before=victims)
            return known[budget]

        broken = [budget for budget, count in usage.items() if count > allowed(budget)]
        top = max(victims, key=lambda pod: pod.spec.priority)
        below = priority if broken else min(priority, top.spec.priority)
        if not broken and not any(it < below for it, count in world.priorities.items() if count):
            return

        def evictable(pod: Pod) -> bool:
            steady = pod.key in evicted or (world.pods.get(pod.key) is pod and pod.key not in past.pods)
            alone = not (self._case.promises.gangs and world.groups.disruption_unit(pod))
            return pod.spec.priority < below and pod.live and steady and alone

        with self._effort.packer() as packer:
            scopes = packer.scopes(root, nodes) if root else [nodes]
            trial = _Trial(self._case, packer, evictable, allowed)
            other = next(filter(None, (trial.run(nominees, scope) for scope in scopes)), "")
        if other and broken:
            message = f"the victims of pod {nominees[0].key} break budget {broken[0].key}, but {other}"
            subjects = [(resources.BUDGETS, broken[0].key), *(pod.subject for pod in victims)]
            self._report.violation("victim-budgets", message, nominees[0].subject, *subjects)
        elif other:
            message = (
                f"pod {top.key} of priority {top.spec.priority} was evicted for pod {nominees[0].key},"
                f" but lower priorities would have done: {other}"
            )
            self._report.violation("lowest-victims", message, nominees[0].subject, top.subject)


def _only_nominated(pod: Pod, past: Past, pods: dict[str, Pod]) -> bool:
    versions = (pods.get(pod.key), *past.pods[pod.key])
    return all(it and it.waiting and it.labels == pod.labels for it in versions)


class _Trial:
    """First-fit with evictions, which never exceed a budget."""

    def __init__(
        self, case: Case, packer: Packer, evictable: Callable[[Pod], bool], allowed: Callable[[Budget], int]
    ) -> None:
        self._world = case.world
        self._packer = packer
        self._evictable = evictable
        self._allowed = allowed
        self._evicted: list[Pod] = []
        self._usage: Counter[Budget] = Counter()

    def run(self, pods: list[Pod], nodes: list[Node]) -> str:
        """Describes a placement, or returns "". Leaves the world as it was."""
        try:
            for pod in pods:
                if not self._packer.place_pod(pod, nodes) and not any(self._evict(pod, it) for it in nodes):
                    return ""
            names = ", ".join(pod.key for pod in self._evicted[:8]) or "nobody"
            return f"evicting {names} makes room for {self._packer.describe()}"
        finally:
            self._packer.undo()
            self._restore(0)

    def _evict(self, pod: Pod, node: Node) -> bool:
        """Places the pod on this node, evicting first those that no budget covers, and the largest."""
        budgets, before = self._world.budgets, len(self._evicted)
        tenants = list(self._world.tenants.get(node.name, {}).values())
        self._packer.effort -= len(tenants)
        if rules.node_objection(pod.spec, node):
            return False

        def order(other: Pod) -> tuple[int, float]:
            share = sum(other.spec.requests.get(name, 0) / it for name, it in pod.spec.requests.items())
            return len(budgets.covering(other)), -share

        for other in sorted(filter(self._evictable, tenants), key=order):
            covering = budgets.covering(other)
            if all(self._usage[budget] < self._allowed(budget) for budget in covering):
                self._world.vacate(other)
                self._evicted.append(other)
                self._usage.update(covering)
                if self._packer.place_pod(pod, [node]):
                    return True
        self._restore(before)
        return False

    def _restore(self, keep: int) -> None:
        while len(self._evicted) > keep:
            pod = self._evicted.pop()
            self._world.occupy(pod)
            self._usage.subtract(self._world.budgets.covering(pod))
