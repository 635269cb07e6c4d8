"""An Indexed Job runs each index once at a time."""

from functools import partial

from muster.checker.case import Case
from muster.checker.objects import Pod
from muster.checker.specs import Plain

_Index = tuple[str, str, str]  # namespace, Job and index


class JobIndexes:
    """A controller with a stale view may make a second pod, and must then delete it. Otherwise it may not."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._running: dict[_Index, dict[str, Pod]] = {}
        self._made_in_a_fault: set[str] = set()
        self._not_indexed: set[str] = set()  # of Jobs' uids
        self._replacing_late: set[str] = set()  # those with podReplacementPolicy Failed

    def job_written(self, manifest: Plain, deleted: bool) -> None:
        uid, spec = manifest["metadata"].get("uid") or "", manifest.get("spec") or {}
        if spec.get("completionMode") == "NonIndexed" and not deleted:
            self._not_indexed.add(uid)
        else:
            self._not_indexed.discard(uid)
        if spec.get("podReplacementPolicy") == "Failed" and not deleted:
            self._replacing_late.add(uid)
        else:
            self._replacing_late.discard(uid)

    def pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        clock, now_s = self._case.clock, self._case.report.now_s
        if old is not None and (index := _index_of(old)) in self._running:
            self._running[index].pop(old.key, None)
            if not self._running[index]:
                del self._running[index]
        if (
            pod is None
            or not pod.traits.completion_index
            or not pod.traits.job
            or pod.traits.job in self._not_indexed
        ):
            if old is not None:
                self._made_in_a_fault.discard(old.key)
            return
        if old is None and not clock.is_calm(now_s, now_s):
            self._made_in_a_fault.add(pod.key)
        if not pod.occupies:
            return
        self._running.setdefault(_index_of(pod), {})[pod.key] = pod
        if pod.live and (old is None or not old.node) and len(twins := self._twins(_index_of(pod))) > 1:
            if self._made_in_a_fault.isdisjoint(twin.key for twin in twins):
                self._judge(_index_of(pod), twins)
            else:
                clock.start(("index", pod.key), now_s, 0, partial(self._judge, _index_of(pod), twins))

    def _twins(self, index: _Index) -> list[Pod]:
        pods = self._running.get(index, {}).values()
        return [pod for pod in pods if pod.live or pod.traits.job in self._replacing_late]

    def _judge(self, index: _Index, twins: list[Pod]) -> None:
        uids = {twin.uid for twin in twins}
        # A surplus pod that has been deleted is mended, however long it takes to stop.
        left = [pod for pod in self._twins(index) if pod.uid in uids]
        left = [pod for pod in left if pod.live or self._made_in_a_fault.isdisjoint(it.key for it in twins)]
        if len(left) > 1:
            message = f"pods {left[0].key} and {left[1].key} both run index {index[2]} of their Job"
            self._case.report.violation("job-index", message, *(pod.subject for pod in left))


def _index_of(pod: Pod) -> _Index:
    return pod.namespace, pod.traits.job, pod.traits.completion_index
