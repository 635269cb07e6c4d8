"""Gangs that must not stay as they are: partly bound ones, and `all` groups that have lost members."""

from collections.abc import Container
from typing import NamedTuple

from muster_core.config import SchedulingSettings
from muster_core.model.group import ROLLBACK, group_name
from muster_core.model.pod import BINDING, Pod
from muster_core.model.state import NO_MEMBERS, ClusterState
from scheduler.cache.grouping import Grouping
from scheduler.heap import Heap

RELEASE = "GangReleased"
SETTLED = "settled"


class Teardown(NamedTuple):
    pods: list[Pod]
    cause: str
    message: str


class Watchdog:
    """Works from the API's state, so a crashed scheduler's half-done binding is found like any other.

    A pod that was bound by itself carries a mark: "partial@V", or "whole@V" for the last of its plan, where
    V is the plan's snapshot version. A whole mark thus vouches for every pod of that or an earlier plan.
    When a gang that was whole loses members, the rest are marked "settled", for the one that vouched
    for them may be gone by the time that the queue restarts.

    Another scheduler's pod is never deleted or marked, and a group that runs one is never released.
    """

    def __init__(
        self,
        state: ClusterState,
        settings: SchedulingSettings,
        grouping: Grouping,
        scheduler_names: Container[str],
    ) -> None:
        self._scheduler_names = scheduler_names
        self._grouping = grouping
        self._state = state
        self._settings = settings
        self._settled: dict[str, set[str]] = {}  # uids that were bound when the group was last whole
        self._lost: dict[str, None] = {}  # groups that lost a running member since they were last whole
        self._per_pod: dict[str, None] = {}  # groups with a member that was bound by itself
        self._most_bound: dict[str, int] = {}  # the most unsettled members that a partial gang has had
        self.deadlines: Heap[tuple[str, str]] = Heap()  # of (group, cause)

    def member_bound(self, pod: Pod) -> None:
        if self._was_bound_by_itself(pod):
            self._per_pod[pod.group] = None

    def member_lost(self, group: str) -> None:
        """The composites above remember it too, for the group itself may be deleted next."""
        self._lost[group] = None
        if (root := self._state.root_of(group)) != group:
            guaranteed = self._grouping.guaranteed_groups(root, self._state)
            self._lost |= {
                above.key: None for above in self._state.ancestors(group) if above.key in guaranteed
            }

    def review(self, root: str, now_s: float, *, relisted: bool = False, overdue: str = "") -> list[Pod]:
        """Starts and stops the tree's timers. Returns the pods that should now be marked as settled.

        `overdue` is the cause of a teardown that was refused: its time is up already.
        """
        if not (relisted or self._lost or self._per_pod or self.deadlines):
            return []
        state = self._state
        keys = self._grouping.guaranteed_groups(root, state)
        if not (relisted or self.deadlines or any(key in self._lost or key in self._per_pod for key in keys)):
            return []
        timeouts_s = {
            ROLLBACK: self._settings.partial_gang_timeout,
            RELEASE: self._settings.broken_gang_timeout,
            overdue: 0.0,
        }
        survivors: dict[str, Pod] = {}
        for key in keys:
            group, bound, below = state.group(key), state.bound_under(key), state.subtree(key)
            whole = state.reaches_minimum(key)
            per_pod = any(name in self._per_pod for name in below)
            if relisted and bound and group is not None and not group.resized:
                # A member may have come and gone unseen. Nothing else leaves such a group short.
                self._lost[key] = None
            if whole and per_pod:
                self._settled[key] = {pod.uid for pod in bound}
            elif per_pod:
                # A watch that lagged, or was not there, has skipped the moment when the gang was whole.
                self._settled.setdefault(key, set()).update(self._vouched_for(key))
            short = group is not None and bool(bound) and not whole
            lost = any(name in self._lost for name in below)
            unsettled = len(self._unsettled(key)) if short else 0
            self._time(key, ROLLBACK, bool(unsettled), now_s + timeouts_s[ROLLBACK])
            self._note_progress(key, unsettled, now_s)
            broken = short and lost and bool(state.disruption_group(key))
            self._time(key, RELEASE, broken, now_s + timeouts_s[RELEASE])
            if short and (settled := self._settled.get(key)):
                survivors.update((pod.key, pod) for pod in bound if pod.uid in settled)
        for key in keys:
            if survivors and not state.reaches_minimum(key):
                for pod in self._unsettled(key):
                    survivors.pop(pod.key, None)
        all_whole = state.reaches_minimum(root)
        for key in keys:
            if not state.bound_under(key):
                self._settled.pop(key, None)
                self._per_pod.pop(key, None)
            if not state.bound_under(root) or (
                all_whole and (state.reaches_minimum(key) or not state.bound_under(key))
            ):
                self._lost.pop(key, None)
        return [
            pod
            for pod in survivors.values()
            if self._was_bound_by_itself(pod) and pod.annotations[BINDING] != SETTLED
        ]

    def due(self, now_s: float) -> list[Teardown]:
        found = []
        for key, cause in self.deadlines.pop_through(now_s):
            if cause == ROLLBACK:
                pods, why = self._unsettled(key), f"partly bound for {self._settings.partial_gang_timeout:g}s"
            else:
                pods = self._state.bound_under(self._state.disruption_group(key) or key)
                if any(pod.shape.scheduler_name not in self._scheduler_names for pod in pods):
                    continue
                why = f"below its minimum for {self._settings.broken_gang_timeout:g}s"
            found.append(Teardown(pods, cause, f'gang "{group_name(key)}" stayed {why}'))
        return found

    def _vouched_for(self, key: str) -> list[str]:
        state = self._state
        members = [pod for name in state.subtree(key) for pod in state.members.get(name, NO_MEMBERS)]
        marks = {pod.uid: pod.binding_mark() for pod in members if pod.node}
        last = max((version for word, version in marks.values() if word == "whole"), default=-1)
        return [uid for uid, (word, version) in marks.items() if word == SETTLED or version <= last]

    def _unsettled(self, key: str) -> list[Pod]:
        settled = self._settled.get(key, ())
        return [
            pod
            for pod in self._state.bound_under(key)
            if self._was_bound_by_itself(pod) and pod.uid not in settled
        ]

    def _was_bound_by_itself(self, pod: Pod) -> bool:
        """By us: another Muster, under another name, leaves the same marks."""
        return BINDING in pod.annotations and pod.shape.scheduler_name in self._scheduler_names

    def _note_progress(self, key: str, unsettled: int, now_s: float) -> None:
        """A gang's time starts again whenever it gets further than before. Replacing a member does not."""
        if not unsettled:
            self._most_bound.pop(key, None)
        elif unsettled > self._most_bound.get(key, 0):
            self._most_bound[key] = unsettled
            self.deadlines.push((key, ROLLBACK), now_s + self._settings.partial_gang_timeout)

    def _time(self, key: str, cause: str, running: bool, deadline_s: float) -> None:
        if not running:
            self.deadlines.discard((key, cause))
        elif (key, cause) not in self.deadlines:
            self.deadlines.push((key, cause), deadline_s)
