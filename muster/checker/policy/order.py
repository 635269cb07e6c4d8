"""Room goes to whoever is first in line: by priority, minimums before extras, or under `fifo` by age."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from muster.checker import rules
from muster.checker.case import Case, Transaction
from muster.checker.entries import Entry, cast, entry_of, is_extra, is_owed, root_of
from muster.checker.objects import Pod
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Holds
from muster.checker.policy.line import Line
from muster.checker.policy.sight import Sight, has_changed
from muster.checker.world import Past

_MAX_RIVALS = 16  # of the waiting entries, from the front, that one plan is compared with

# Given what has changed since some version: how the rival was wronged in every state since, or "".
_Proof = Callable[[Past], str]


class Order:
    """The queue chooses before the scheduler takes its snapshot, so the snapshot alone convicts nobody."""

    def __init__(self, case: Case, line: Line, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._line = line
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "the queue's order")
        self._fifo = case.config.queue.order == "fifo"
        # By pod key: findings that stand unless the scheduler soon shows that it has tried the pod.
        self._unless_tried: dict[str, Callable[[], None]] = {}

    def pod_written(self, key: str) -> None:
        if self._unless_tried.pop(key, None):
            self._case.clock.stop(("passed", key))

    def at_end(self, queue: dict[str, Any]) -> None:
        if not any(queue.get(state) for state in ("active", "backoff", "leased")):
            for key in list(self._unless_tried):
                self._confirm(key)

    def judge(self, transaction: Transaction) -> None:
        pods = transaction.bound or (transaction.nominated if self._fifo else [])
        if not pods or not self._world.waiting or transaction.plan is None:
            return
        taker = Entry(root_of(self._case, pods[0]), pods)
        with self._effort.searching():
            if self._fifo:
                self._judge_age(transaction, taker)
            else:
                rivals = self._line.heads(taker.priority + 1)
                if self._judge_room(transaction, taker, taker.pods, rivals, "priority-order"):
                    return
            if transaction.bound and (extras := self._extras(taker)):
                heads = itertools.islice(
                    self._line.heads(None if self._fifo else taker.priority), _MAX_RIVALS
                )
                rivals = (pod for pod in heads if not is_extra(self._case, root_of(self._case, pod)))
                self._judge_room(transaction, taker, extras, rivals, "minimums-first")

    def _extras(self, taker: Entry) -> list[Pod]:
        """Some of its pods without which the gang would be whole all the same."""
        groups, name = self._world.groups, taker.root
        if name is None or name != taker.pods[0].group or not self._case.promises.group_cycle:
            return []
        group = groups.get(name)
        if group is None or not group.minimum or group.slice_topology or not taker.plain:
            return []
        if not groups.needs_are_known(name, group, atomic=False):
            return []
        spare = groups.standing(name) - group.minimum
        return taker.pods[-spare:] if spare > 0 else []

    def _rival(self, head: Pod, taker: Entry) -> Entry | None:
        """The entry of a waiting pod, if it is a simple one that the queue must be offering."""
        case, groups, root = self._case, self._world.groups, root_of(self._case, head)
        if root is not None:
            if root == taker.root or root != head.group or not case.promises.group_cycle:
                return None
            self._effort.spend(len(groups.members(root).waiting) + len(groups.members(root).running))
        entry = entry_of(case, head)
        complete = root is None or groups.is_whole(root, {root: len(entry.pods)})
        return entry if complete and is_owed(case, entry) else None

    def _judge_room(
        self, transaction: Transaction, taker: Entry, taken: list[Pod], heads: Iterable[Pod], invariant: str
    ) -> bool:
        if self._case.promises.permit_stalls:
            return False
        for head in list(itertools.islice(heads, 1 if self._fifo else _MAX_RIVALS)):
            if not self._could_use(head, taken) or (rival := self._rival(head, taker)) is None:
                continue
            if not rival.plain:
                continue
            self._report.counts["order checks"] += 1
            prove: _Proof = partial(self._took_room, rival, taken)
            if len(taken) < len(taker.pods):
                prove = partial(self._on_snapshot, transaction, prove)
            if self._convict(transaction, taker, rival, invariant, prove):
                return True
        return False

    def _on_snapshot(self, transaction: Transaction, prove: _Proof, _: Past) -> str:
        """A gang's first plan has no extras while a minimum waits, however lately that has come to fit."""
        assert transaction.plan is not None
        return prove(self._effort.past(transaction.plan.snapshot_version))

    def _could_use(self, pod: Pod, taken: list[Pod]) -> bool:
        """A quick test: whether the pod has room on one of these pods' nodes without them."""
        freed: dict[str, list[Pod]] = {}
        for other in taken:
            freed.setdefault(other.node, []).append(other)
        for name, others in freed.items():
            node, used = self._world.nodes.get(name), self._world.used.get(name, {})
            if node is not None and not rules.node_objection(pod.spec, node):
                after = {
                    resource: used.get(resource, 0)
                    + amount
                    - sum(other.spec.requests.get(resource, 0) for other in others)
                    for resource, amount in pod.spec.requests.items()
                }
                if not rules.shortage(pod.spec, node, after):
                    return True
        return False

    def _took_room(self, rival: Entry, taken: list[Pod], past: Past) -> str:
        # One preemptor leaves another's room alone, whatever their priorities.
        if any(pod.nominated and not pod.reserved for pod in rival.pods) and any(
            old and old.nominated for pod in taken for old in past.pods.get(pod.key, ())
        ):
            return ""
        self._effort.spend(2 * len(self._world.nodes) + len(self._holds.pods))
        with self._sight.crowded(past, rival.keys | {pod.key for pod in taken}):
            where = self._effort.place(rival, self._sight.steady_nodes(past, rival.pods))
        if not where or self._effort.place(rival, list(self._world.nodes.values())):
            return ""
        return (
            f"pod {taken[0].key} of priority {taken[0].spec.priority} took the room of {rival}"
            f" of priority {rival.priority}, which was waiting and fitted: {where}"
        )

    def _judge_age(self, transaction: Transaction, taker: Entry) -> None:
        if taker.root and not self._case.promises.group_cycle:
            return
        came = self._line.first_seen(taker.pods, taker.root)
        for head in self._older_than(came.version):
            rival = self._rival(head, taker)
            if rival is None or is_extra(self._case, rival.root):
                continue
            # Age is kept to the second, and a queue that has listed afresh breaks ties otherwise.
            since_s = self._line.arrived[head.key].time_s
            if int(since_s) == int(came.time_s) and not self._case.scheduling_clock.is_calm(
                since_s, self._report.now_s
            ):
                continue
            # Bound pod by pod, the rival may be on its way already.
            if self._case.promises.atomic:
                self._report.counts["order checks"] += 1
                self._convict(transaction, taker, rival, "fifo-order", partial(self._passed, taker, rival))
            return

    def _older_than(self, version: int) -> Iterator[Pod]:
        for head in itertools.islice(self._line.heads(), _MAX_RIVALS):
            if self._line.arrived[head.key].version < version:
                yield head

    def _passed(self, taker: Entry, rival: Entry, past: Past) -> str:
        """A running gang's replacements go first, and so does an entry that has already evicted."""
        own, root = taker.keys, taker.root
        if root and any(pod.key not in own for pod in self._world.groups.running_under(root)):
            return ""
        for key, versions in past.pods.items():
            for old in filter(None, versions):
                mate = key in own or (root is not None and root_of(self._case, old) == root)
                if mate and (old.nominated or old.node):
                    return ""
        return f"{taker} passed {rival}, which came earlier and still waits"

    def _convict(
        self, transaction: Transaction, taker: Entry, rival: Entry, invariant: str, prove: _Proof
    ) -> bool:
        assert transaction.plan is not None
        snapshot_version, lag_s = transaction.plan.snapshot_version, self._sight.lag_s
        if not self._sight.is_calm(rival, lag_s):
            return False

        def finding(since_version: int) -> Callable[[], None] | None:
            past = self._effort.past(min(since_version, snapshot_version))
            changed = has_changed(rival, _but_nominations(rival, past) if invariant == "fifo-order" else past)
            if changed or not past.complete or not (message := prove(past)):
                return None
            subjects = [taker.pods[0].subject, *cast(self._case, rival)]
            return partial(self._report.violation, invariant, message, *subjects)

        arrivals = [self._line.arrived[key].version for key in rival.keys]
        alone = (self._case.config.schedulers == 1 or self._fifo) and self._case.promises.atomic
        in_order = alone and not self._sight.may_hide(transaction, min(arrivals))
        known, woken = self._world.versions_around(self._report.now_s - lag_s)
        if in_order:
            # The taker's turn came no sooner than the first recent change, or than its own arrival.
            known = max(known, woken)
            if max(arrivals) < self._line.first_seen(taker.pods, taker.root).version:
                known = max(known, *arrivals)
        # Under fifo the rival need not fit, so only the order of plans says that its own was not refused.
        if (in_order or invariant != "fifo-order") and (report := finding(known)):
            report()
            return True
        # An entry that has lost a race is tried right afterwards, and that shows.
        key = rival.pods[0].key
        untried = not any(pod.nominated or pod.key in self._line.tried for pod in rival.pods)
        if alone and untried and key not in self._unless_tried and (report := finding(snapshot_version)):
            self._unless_tried[key] = report
            self._case.clock.start(("passed", key), self._report.now_s, lag_s, partial(self._confirm, key))
            return True
        return False

    def _confirm(self, key: str) -> None:
        self._unless_tried.pop(key)()


def _but_nominations(entry: Entry, past: Past) -> Past:
    """An entry that has since been nominated was waiting all the same."""
    pods = dict(past.pods)
    for pod in entry.pods:
        same = (pod.uid, pod.spec, pod.group, True)
        if all(old and (old.uid, old.spec, old.group, old.waiting) == same for old in pods.get(pod.key, ())):
            pods.pop(pod.key, None)
    return replace(past, pods=pods)
