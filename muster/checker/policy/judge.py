"""Keeps what the policy's invariants share, and hands each of them the writes that concern it."""

from muster.checker.case import Case, Transaction
from muster.checker.objects import Pod
from muster.checker.policy.held_room import HeldRoom
from muster.checker.policy.holds import Holds
from muster.checker.policy.line import Line
from muster.checker.policy.needless_holds import NeedlessHolds
from muster.checker.policy.order import Order
from muster.checker.policy.preferred import Preferred
from muster.checker.policy.sight import Sight
from muster.checker.policy.taken_room import TakenRoom
from muster.checker.policy.victims import Victims


class Policy:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.line = Line(case)
        self.holds = Holds(case)
        self._sight = Sight(case, self.line, self.holds)
        self.held_room = HeldRoom(case, self.line, self.holds)
        self.needless_holds = NeedlessHolds(case, self.holds, self._sight)
        self.order = Order(case, self.line, self.holds, self._sight)
        self.preferred = Preferred(case, self.holds, self._sight)
        self._taken_room = TakenRoom(case, self.line, self.holds, self._sight)
        self._victims = Victims(case, self.holds, self._sight)
        if not case.promises.default_order:
            case.report.note("the queue's order is not judged: a profile changes the queueSort plugin")

    def pod_written(
        self, transaction: Transaction, old: Pod | None, pod: Pod | None, *, planned: bool, tried: bool
    ) -> None:
        """`planned`: a scheduler wrote its nomination. `tried`: its condition says why it waits."""
        either = pod or old
        if either is None or not self._case.promises.own_scheduler:
            return
        key = either.key
        self.order.pod_written(key)
        if pod != old:
            self.line.pod_changed(old, pod)
            self.held_room.node_touched(either.node)
        if tried:
            self.line.tried.add(key)
        holder = self.holds.pods.get(key)
        if holder and pod and pod.waiting and not pod.nominated:
            self._taken_room.clearing(transaction, holder)
        if holder or either.nominated:
            plan = transaction.plan
            snapshot_version = plan.snapshot_version if plan else transaction.first_version
            self.holds.set_pod(key, pod, snapshot_version if planned else None)
            self.held_room.pod_changed(key, planned)

    def judge(self, transaction: Transaction) -> None:
        promises = self._case.promises
        if not promises.own_scheduler:
            return
        self.held_room.judge(transaction)
        if transaction.plan and promises.no_other_filters:
            self._sight.time_plan(transaction)
            if transaction.victims:
                self._victims.judge(transaction)
            if transaction.bound:
                self._taken_room.judge(transaction)
                self.preferred.judge(transaction)
            if promises.default_order:
                self.order.judge(transaction)
        self._sight.note(transaction)
