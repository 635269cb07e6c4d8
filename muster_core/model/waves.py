"""How many more pods a gang needs, given that some of its members may have succeeded.

While a member runs, those that have succeeded count toward the minimum. Once none does, the next pods are
a new wave, which starts whole unless fewer completions remain. Everything is read from the pods as they
are, so that the queue, the schedulers and the API server agree, also after a restart.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

import msgspec

from muster_core.model.dialects.values import whole_number
from muster_core.model.group import COMPLETIONS_LEFT, MORE, Group
from muster_core.model.pod import JOB_UID_LABEL, Pod

Pods = Collection[Pod]


class Need(msgspec.Struct, frozen=True, gc=False):
    pods: int  # in all
    roles: dict[str, int]  # of those, how many must have each role


def need_of(group: Group, waiting: Pods, bound: Pods, succeeded: Pods, role_of: Callable[[Pod], str]) -> Need:
    minimum = max(group.min_count, 1)
    starting = bool(succeeded) and bool(waiting or bound) and not is_running(bound, succeeded)
    counted, earlier = _split(bound, succeeded) if starting else (succeeded, [])
    pods, last_wave = minimum - len(bound) - len(counted), False
    if pods > 0 and (group.counts_completions or earlier):
        live = [*waiting, *bound]
        left = _completions_left(live, minimum) if group.counts_completions else None
        last_wave = left is not None and left - len(bound) < pods
        if left is None and earlier:
            left = max(len(live), _left_of_run(minimum, live, earlier) - len(counted))
        if left is not None:
            pods = min(pods, left - len(bound))
    roles: dict[str, int] = {}
    if group.roles:
        placed, before = Counter(map(role_of, [*bound, *counted])), Counter(map(role_of, earlier))
        ready = Counter(map(role_of, waiting))
        for role in group.roles:
            short = role.min_count - placed[role.name]
            # No wave waits for a role that has had its turn, nor for pods that a Job will not make.
            owed = 0 if last_wave else short - before[role.name]
            if (short := min(short, max(owed, ready[role.name]))) > 0:
                roles[role.name] = short
    return Need(max(pods, sum(roles.values())), roles)


def is_running(bound: Pods, succeeded: Iterable[Pod]) -> bool:
    """Whether a wave is under way. Pods that were bound one by one are none until the last of them is."""
    if not bound or any(pod.binding_mark()[0] != "partial" for pod in bound):
        return bool(bound)
    first = min(pod.binding_mark()[1] for pod in bound)
    return any(word == "whole" and version >= first for word, version in map(Pod.binding_mark, succeeded))


def expects_another_wave(succeeded: Pods) -> bool:
    return bool(succeeded) and all(pod.annotations.get(COMPLETIONS_LEFT) == MORE for pod in succeeded)


def is_used_again(minimum: int, live: Pods, succeeded: Pods) -> bool:
    """Whether the live members begin a new run, rather than go on with one."""
    earlier = _split([pod for pod in live if pod.node], succeeded)[1]
    return bool(earlier) and _left_of_run(max(minimum, 1), live, earlier) >= minimum


def _split(bound: Pods, succeeded: Pods) -> tuple[Pods, list[Pod]]:
    """The succeeded members of the wave that is being bound, and those of earlier ones."""
    if not bound:
        return (), list(succeeded)
    first = min(pod.binding_mark()[1] for pod in bound)
    same = {pod.key: pod for pod in succeeded if pod.binding_mark()[1] >= first}
    return same.values(), [pod for pod in succeeded if pod.key not in same]


def _completions_left(live: Pods, minimum: int) -> int | None:
    """By the word of the members' Jobs, whose lowest figure is the newest. None if they say nothing."""
    sizes = Counter(pod.labels.get(JOB_UID_LABEL) for pod in live)
    said: dict[str | None, int] = {}
    for pod in live:
        if (text := pod.annotations.get(COMPLETIONS_LEFT)) is not None:
            job, left = pod.labels.get(JOB_UID_LABEL), whole_number(text) or minimum
            said[job] = min(left, said.get(job, left))
    return sum(max(size, said.get(job, 0)) for job, size in sizes.items()) if said else None


def _left_of_run(minimum: int, live: Pods, earlier: list[Pod]) -> int:
    """How many completions remain at least, where no Job says."""
    jobs = {pod.labels.get(JOB_UID_LABEL) for pod in earlier}
    live_jobs = {pod.labels.get(JOB_UID_LABEL) for pod in live}
    last_start = max(pod.started or pod.created for pod in earlier)
    same_job = bool(jobs & live_jobs - {None})
    if same_job or any(pod.created <= last_start for pod in live):
        return max(0, minimum - len(earlier))  # They are left over from the run, which may be ending.
    if None not in live_jobs or sum((pod.started or pod.created) == last_start for pod in earlier) >= minimum:
        return minimum
    return minimum - len(earlier) % minimum  # They stand in for members that failed.
