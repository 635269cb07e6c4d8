"""Who waits, in order of arrival, and since when each pod has run."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from muster.checker.case import Case
from muster.checker.objects import GroupId, Pod

_REMEMBERED_GROUPS = 50_000

_Places = OrderedDict[GroupId | str, OrderedDict[str, None]]  # by group or lone pod: the keys that wait


class Moment(NamedTuple):
    version: int
    time_s: float


class Line:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self.arrived: dict[str, Moment] = {}  # by pod key
        self.placed: dict[str, Moment] = {}
        self._started_s: dict[str, float] = {}  # of the placed pods that a kubelet has started
        self.tried: set[str] = set()  # waiting pods that have been told why they wait
        self.longest_run_s = 0.0  # of the pods that have left a node
        self._group_arrived: OrderedDict[GroupId, Moment] = OrderedDict()
        self._places: _Places = OrderedDict()
        self._by_priority: dict[int, _Places] = {}

    def pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        now = Moment(self._case.report.version, self._case.report.now_s)
        same = old is not None and pod is not None and old.uid == pod.uid
        stays = old and pod and same and old.waiting and pod.waiting and old.group == pod.group
        if old is not None:
            if old.waiting and not stays:
                self._leave(old)
            if old.key in self.placed and not (pod and same and pod.occupies):
                self.longest_run_s = max(self.longest_run_s, now.time_s - self.placed.pop(old.key).time_s)
                self._started_s.pop(old.key, None)
            if pod is None:
                del self.arrived[old.key]
        if pod is None:
            return
        if not same or (pod.waiting and not stays):
            self.arrived[pod.key] = now
        if pod.waiting and not stays:
            self._join(pod, now)
        elif pod.occupies:
            self.placed.setdefault(pod.key, now)

    def pod_started(self, key: str) -> None:
        if key in self.placed:
            self._started_s.setdefault(key, self._case.report.now_s)

    def start_s(self, pod: Pod) -> float:
        """Its binding stands for its start until a kubelet reports one."""
        return self._started_s.get(pod.key, self.placed[pod.key].time_s)

    def _place_of(self, pod: Pod) -> GroupId | str:
        return pod.group if pod.group and self._case.promises.gangs else pod.key

    def _join(self, pod: Pod, now: Moment) -> None:
        place = self._place_of(pod)
        for places in (self._places, self._by_priority.setdefault(pod.spec.priority, OrderedDict())):
            places.setdefault(place, OrderedDict())[pod.key] = None
        if isinstance(place, GroupId):
            self._group_arrived.setdefault(place, now)
            self._group_arrived.move_to_end(place)
            if len(self._group_arrived) > _REMEMBERED_GROUPS + len(self._places):
                self._group_arrived.popitem(last=False)

    def _leave(self, pod: Pod) -> None:
        place = self._place_of(pod)
        self.tried.discard(pod.key)
        for priority in (None, pod.spec.priority):
            places = self._places if priority is None else self._by_priority.get(priority, OrderedDict())
            places.get(place, OrderedDict()).pop(pod.key, None)
            if not places.get(place):
                places.pop(place, None)
            if priority is not None and not places:
                self._by_priority.pop(priority, None)

    def first_seen(self, pods: Iterable[Pod], root: GroupId | None) -> Moment:
        """No queue can have known these pods' entry any earlier."""
        if root is None:
            return min(self.arrived.get(pod.key, Moment(0, 0)) for pod in pods)
        known = [self._group_arrived.get(name) for name in self._world.groups.tree(root)]
        return min(filter(None, known), default=Moment(0, 0))

    def heads(self, lowest_priority: int | None = None) -> Iterator[Pod]:
        """The oldest waiting pod of each group, and each lone one: by age, or by priority down to this."""
        lines = [self._places]
        if lowest_priority is not None:
            priorities = sorted((it for it in self._by_priority if it >= lowest_priority), reverse=True)
            lines = [self._by_priority[priority] for priority in priorities]
        for places in lines:
            for keys in places.values():
                if pod := self._world.waiting.get(next(iter(keys))):
                    yield pod
