"""The pods of one group, and what they ask of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from muster_core.model import dialects
from muster_core.model.group import NO_WISHES, Group, Wishes
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import Alike
from muster_core.model.waves import Need, need_of

_NO_NEED = Need(0, {})


class Members:
    """A group's pods, by key. Failed and terminating ones are in none of the three."""

    __slots__ = ("_by_labels", "_counts", "_granted", "alike", "bound", "succeeded", "waiting", "wishes")

    def __init__(self, group: str) -> None:
        self._by_labels = group.startswith(dialects.DEFINED_BY_LABELS)
        self.waiting: dict[str, Pod] = {}
        self.alike: Alike | None = None  # those that wait, for as long as every write has been to them all
        self.bound: dict[str, Pod] = {}
        self.succeeded: dict[str, Pod] = {}
        self.wishes: dict[str, Wishes] = {}  # by pod key, of those that have any
        self._counts: dict[Wishes, int] = {}
        self._granted: tuple[Group | None, Group | None] | None = None  # what `grant` was given, and gave

    @property
    def placed(self) -> int:
        return len(self.bound) + len(self.succeeded)

    def __iter__(self) -> Iterator[Pod]:
        return chain(self.waiting.values(), self.bound.values(), self.succeeded.values())

    def waiting_pods(self) -> list[Pod]:
        return self.alike or [*self.waiting.values()]

    def live(self) -> list[Pod]:
        return [*self.waiting.values(), *self.bound.values()]

    def set_pod(self, key: str, pod: Pod | None) -> bool:
        """Returns whether any member is left."""
        self.alike = None
        old = self.waiting.pop(key, None) or self.bound.pop(key, None) or self.succeeded.pop(key, None)
        if pod is None or pod.deletion or pod.phase == "Failed":
            if self.wishes:
                self._reread(key, old, None)
            return bool(self.waiting or self.bound or self.succeeded)
        (self.succeeded if pod.phase == "Succeeded" else self.bound if pod.node else self.waiting)[key] = pod
        if pod.annotations or self.wishes or self._by_labels:
            self._reread(key, old, pod)
        return True

    def _reread(self, key: str, old: Pod | None, pod: Pod | None) -> None:
        self._granted = None
        if old and pod and old.annotations is pod.annotations and old.label_key == pod.label_key:
            return
        if (before := self.wishes.pop(key, None)) is not None:
            self._counts[before] -= 1
            if not self._counts[before]:
                del self._counts[before]
        if pod is not None and dialects.is_marked(pod.label_key, pod.annotations):
            wishes = dialects.read_wishes(pod.labels, pod.annotations)
            if wishes is not NO_WISHES:
                self.wishes[key] = wishes
                self._counts[wishes] = self._counts.get(wishes, 0) + 1

    def wishes_of(self, pod: Pod) -> Wishes:
        return self.wishes.get(pod.key, NO_WISHES)

    def grant(self, key: str, given: Group | None) -> Group | None:
        """The group with what its members ask. `given` is that of its object, if it has one."""
        if self._granted is None or self._granted[0] != given:
            live, wishes = len(self.waiting) + len(self.bound), list(self._counts)
            if len(self.wishes) < live + len(self.succeeded):
                wishes.append(NO_WISHES)
            group = given or dialects.group_without_object(key, wishes, live)
            self._granted = given, group and dialects.with_wishes(group, wishes)
        return self._granted[1]

    def need(self, group: Group, pods: Sequence[Pod] = ()) -> Need:
        """What is missing for the group to be whole, or would still be with these waiting members placed."""
        if not (self.succeeded or self.wishes or group.roles):
            missing = (group.min_count or 1) - len(self.bound) - len(pods)
            return Need(missing, {}) if missing > 0 else _NO_NEED
        waiting, bound, succeeded = self.waiting.values(), self.bound.values(), self.succeeded.values()
        need = need_of(group, waiting, bound, succeeded, lambda pod: self.wishes_of(pod).role)
        if not (pods and need.roles):
            return Need(max(0, need.pods - len(pods)), need.roles)
        roles = Counter(need.roles) - Counter(self.wishes_of(pod).role for pod in pods)
        return Need(max(need.pods - len(pods), roles.total()), roles)


NO_MEMBERS = Members("")
