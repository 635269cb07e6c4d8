"""What holds room waits out no backoff, so it does not go on holding while it fits."""

import math

from muster.checker.case import GRACE_S, Case
from muster.checker.entries import cast, entry_of, is_owed
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Hold, Holds
from muster.checker.policy.sight import Sight, has_changed
from muster.checker.world import Past


class NeedlessHolds:
    def __init__(self, case: Case, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "needless-hold")
        self._looked_s = -math.inf
        self._reported: set[str] = set()

    def time_passes(self, now_s: float) -> None:
        promises = self._case.promises
        if not self._holds.pods or now_s < self._looked_s + 1 or not promises.no_other_filters:
            return
        if promises.permit_stalls:
            return
        patience_s = self._sight.lag_s + GRACE_S
        # Without a change since, the last look has seen all that this one would.
        if self._world.changed_s + patience_s < self._looked_s and self._case.scheduling_clock.is_calm(
            self._looked_s - patience_s, now_s
        ):
            return
        self._looked_s = now_s
        with self._effort.searching():
            self._effort.spend(len(self._holds.by_owner))
            for hold in list(self._holds.by_owner.values()):
                if hold.since_s + patience_s < now_s and hold.first.uid not in self._reported:
                    self._judge_need(hold, patience_s)

    def _may_be_blocked(self, past: Past) -> bool:
        """In strict order a nominee gets no attempt while an earlier one waits."""
        earlier = (old and old.nominated for versions in past.pods.values() for old in versions)
        return self._case.config.queue.order == "fifo" and (len(self._holds.by_owner) > 1 or any(earlier))

    def _judge_need(self, hold: Hold, patience_s: float) -> None:
        self._effort.spend(len(self._world.nodes) + len(self._holds.pods))
        entry = entry_of(self._case, hold.first)
        simple = entry.plain and entry.root in (None, hold.owner) and is_owed(self._case, entry)
        if not simple or not self._sight.is_calm(entry, patience_s):
            return
        past = self._effort.past(self._world.versions_around(self._report.now_s - patience_s)[0])
        if has_changed(entry, past) or self._may_be_blocked(past):
            return
        self._report.counts["hold checks"] += 1
        with self._sight.crowded(past, entry.keys):
            where = self._effort.place(entry, self._sight.steady_nodes(past, entry.pods))
        if where:
            self._reported.add(hold.first.uid)
            message = (
                f"{entry} still holds node {hold.first.nominated},"
                f" although it has fitted for {patience_s:.0f}s: {where}"
            )
            self._report.violation("needless-hold", message, *cast(self._case, entry))
