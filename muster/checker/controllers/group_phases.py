"""A coscheduling PodGroup does not say Finished while one of its pods waits."""

from collections.abc import Iterable
from functools import partial

from muster.checker.case import Case
from muster.checker.objects import GroupId
from muster.checker.specs import Plain
from muster_core.model import resources


class GroupPhases:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._finished: set[GroupId] = set()

    def group_written(self, key: str, manifest: Plain, deleted: bool) -> None:
        name = GroupId(resources.COSCHEDULING_GROUPS, key)
        if (manifest.get("status") or {}).get("phase") == "Finished" and not deleted:
            self._finished.add(name)
            self.review([name])
        else:
            self._finished.discard(name)
            self._case.clock.stop(("finished", name))

    def review(self, names: Iterable[GroupId]) -> None:
        case = self._case
        for name in filter(self._finished.__contains__, names):
            if case.world.groups.members(name).waiting:
                case.clock.start(("finished", name), case.report.now_s, 0, partial(self._overdue, name))
            else:
                case.clock.stop(("finished", name))

    def _overdue(self, name: GroupId) -> None:
        pod = next(iter(self._case.world.groups.members(name).waiting.values()))
        message = f"group {name} stays Finished while its pod {pod.key} waits"
        self._case.report.violation("group-phase", message, name.subject, pod.subject)
