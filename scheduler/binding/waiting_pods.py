"""Kubernetes 1.35's gang Permit: members keep their room until enough of them have some."""

from dataclasses import dataclass, field

from muster_core.model.pod import Pod
from scheduler.binding.attempt import Attempt
from scheduler.cache.cache import Cache
from scheduler.cycle.outcome import Bind

MAX_PERMIT_WAIT_S = 900.0


@dataclass
class _Gang:
    uid: str
    since_s: float
    deadline_s: float
    members: dict[Attempt[Bind], float] = field(default_factory=dict)  # with the time when each came


@dataclass
class Verdicts:
    # A gang's one plan, and each member's wait.
    allowed: list[tuple[Attempt[Bind], list[float]]] = field(default_factory=list)
    # A member, why, and its wait.
    rejected: list[tuple[Attempt[Bind], str, float]] = field(default_factory=list)


class WaitingPods:
    def __init__(self, cache: Cache, timeout_s: float) -> None:
        self._cache = cache
        self._timeout_s = timeout_s
        self._gangs: dict[str, _Gang] = {}

    def __len__(self) -> int:
        return len(self._gangs)

    def next_deadline_s(self) -> float | None:
        return min((gang.deadline_s for gang in self._gangs.values()), default=None)

    def enter(self, attempt: Attempt[Bind], now_s: float) -> Verdicts:
        key, verdicts = attempt.outcome.pods[0].group, Verdicts()
        if key not in self._gangs:
            group = self._cache.state.group(key)
            timeout_s = (
                min(group.permit_timeout_s, MAX_PERMIT_WAIT_S) if group and group.permit_timeout_s else None
            )
            self._gangs[key] = _Gang(
                group.uid if group else "", now_s, now_s + (timeout_s or self._timeout_s)
            )
        self._gangs[key].members[attempt] = now_s
        self._judge(key, now_s, verdicts)
        return verdicts

    def review(self, now_s: float, victims: list[Pod] | None = None) -> Verdicts:
        """After the cluster has changed or time has passed. A gang with one of `victims` is turned out."""
        verdicts = Verdicts()
        for pod in victims or ():
            if pod.group in self._gangs and not pod.node:
                self._reject(pod.group, "preempted while waiting on permit", now_s, verdicts)
        for key, gang in list(self._gangs.items()):
            gone = [
                member for member in gang.members if member.outcome.pods[0].key not in self._cache.assumed
            ]
            for member in gone:
                verdicts.rejected.append((member, "the pod was deleted", now_s - gang.members.pop(member)))
            self._judge(key, now_s, verdicts)
        return verdicts

    def _judge(self, key: str, now_s: float, verdicts: Verdicts) -> None:
        gang, state = self._gangs[key], self._cache.state
        group = state.group(key)
        if group is None or group.uid != gang.uid or group.deleting or not gang.members:
            self._reject(key, "the pod group was deleted while its pods waited on permit", now_s, verdicts)
        elif state.reaches_minimum(key, {key: [member.outcome.pods[0] for member in gang.members]}):
            del self._gangs[key]
            waits_s = [now_s - since_s for since_s in gang.members.values()]
            verdicts.allowed.append((_merged(key, list(gang.members)), waits_s))
        elif now_s >= gang.deadline_s:
            waited = f"{gang.deadline_s - gang.since_s:g}s"
            self._reject(
                key,
                f"rejected due to timeout after waiting {waited} at plugin GangScheduling",
                now_s,
                verdicts,
            )

    def _reject(self, key: str, why: str, now_s: float, verdicts: Verdicts) -> None:
        gang = self._gangs.pop(key)
        verdicts.rejected += [(member, why, now_s - since_s) for member, since_s in gang.members.items()]


def _merged(key: str, members: list[Attempt[Bind]]) -> Attempt[Bind]:
    """One plan for the whole gang."""
    first = members[0].outcome
    for member in members[1:]:
        plan = member.outcome.plan
        first.plan.pods.extend(plan.pods)
        first.plan.uids.extend(plan.uids)
        first.plan.nodes.extend(plan.nodes)
        first.plan.claims = [*first.plan.claims, *plan.claims]
        if plan.amendments:
            first.plan.amendments = {**first.plan.amendments, **plan.amendments}
        first.plan.dependent |= plan.dependent
    first.plan.entry, first.plan.whole = key, True
    first.pods = [member.outcome.pods[0] for member in members]
    return Attempt(first, tuple(lease for member in members for lease in member.leases), members[0].started_s)
