"""Runs controllers and keeps track of the writes that they have asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from muster.controllers.controller import Controller
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.writer import Writer

_FIRST_RECHECK_S = 2.0
_MAX_RECHECK_S = 60.0


@dataclass(slots=True)
class _Asked:
    slots: dict[bytes, None]  # an operation's slot is its own encoding
    recheck_s: float
    delay_s: float


class Reconciler:
    def __init__(self, controllers: Sequence[Controller], writer: Writer) -> None:
        self._controllers = controllers
        self._writer = writer
        self._asked: dict[tuple[Controller, str], _Asked] = {}
        self._askers: dict[bytes, tuple[Controller, str]] = {}

    def next_deadline_s(self) -> float | None:
        deadlines = (controller.timers.next_s() for controller in self._controllers)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def run_marked(self, now_s: float) -> None:
        for controller in self._controllers:
            for key in controller.timers.pop_due(now_s):
                controller.mark(key)
            while controller.marked:
                keys, controller.marked = controller.marked, {}
                for key in keys:
                    self._reconcile(controller, key, now_s)

    def on_refusal(self, operation: Operation, refusal: Refusal) -> None:
        if (asker := self._askers.get(operation.SerializeToString())) is not None:
            asker[0].refused(asker[1], operation, refusal)

    def _reconcile(self, controller: Controller, key: str, now_s: float) -> None:
        controller.resting.pop(key, None)
        wanted = {operation.SerializeToString(): operation for operation in controller.reconcile(key, now_s)}
        before = self._asked.pop((controller, key), None) or _Asked({}, 0.0, 0.0)
        for slot in before.slots:
            if slot not in wanted:
                self._writer.withdraw(slot)
                self._askers.pop(slot, None)
        if not wanted:
            return
        asked = self._asked[controller, key] = _Asked(dict.fromkeys(wanted), before.recheck_s, before.delay_s)
        overdue = now_s >= before.recheck_s
        if overdue:
            stuck = asked.slots == before.slots
            asked.delay_s = min(2 * before.delay_s, _MAX_RECHECK_S) if stuck else _FIRST_RECHECK_S
            asked.recheck_s = now_s + asked.delay_s
        for slot, operation in wanted.items():
            if overdue or slot not in before.slots:
                self._writer.submit(slot, operation)
                self._askers[slot] = (controller, key)
        rest = controller.resting.get(key)
        controller.mark_at(key, asked.recheck_s if rest is None else max(asked.recheck_s, rest.until_s))
