"""Evictions for a queue's work: whom they may strike, and that they are not in vain."""

from collections import Counter
from collections.abc import Mapping

from muster.checker.case import Case, Transaction
from muster.checker.objects import Pod
from muster.checker.queues import VOLCANO, Record, Use, record_of, use_of
from muster.checker.quota import sums
from muster.checker.quota.limits import terms_changed
from muster.checker.world import Past, World

_SPARE_TURNS = 10


def has_unrecorded(world: World, name: str) -> bool:
    """Whether a pod that was bound before its queue existed may hold some of this queue's quota."""
    tree = world.queues.tree(name)
    bare = (pod for pods in world.tenants.values() for pod in pods.values() if not pod.traits.admission)
    return any((claim := world.queues.claim(pod)) and claim.queue in tree for pod in bare)


def most_used(world: World, name: str, past: Past, holders: Mapping[str, Pod]) -> dict[str, Pod]:
    """By uid: each pod that has held quota near a queue since the past, or been nominated for it."""
    earlier = (old for versions in past.pods.values() for old in versions if old)
    claimants = (pod for pod in (*earlier, *holders.values()) if pod.occupies or pod.nominated)
    return {pod.uid: pod for pod in (*claimants, *world.queues.holders_near(name)) if record_of(pod)}


def could_spare(
    world: World, nominees: list[Pod], victims: list[Pod], spared: list[Pod], near: Mapping[str, Pod]
) -> bool:
    """Whether nominees would stay within their nominal quota, and every limit, if some victims stayed."""
    record = record_of(nominees[0])
    if record is None or record.queue not in world.queues.queues or world.queues.flaw(record.queue):
        return False
    others = {pod.uid for pod in (*nominees, *victims)}
    asked = use_of(nominees)
    use = use_of([*nominees, *spared, *(pod for uid, pod in near.items() if uid not in others)])
    if sums.borrows(world.queues, record.queue, use, sums.pots_of(asked)):
        return False
    over = sums.excess(world.queues, record.queue, asked, use, strictly=True)
    return not over and not has_unrecorded(world, record.queue)


class Evictions:
    def __init__(self, case: Case, holders: Mapping[str, Pod]) -> None:
        self._case = case
        self._world = case.world
        self._queues = case.world.queues
        self._report = case.report
        self._holders = holders  # the waiting pods that have a nominated node
        self._has_evicted: set[str] = set()  # the queues that have, since they last lost work
        self._turns: Counter[str] = Counter()  # how often each has then lost work

    def circumstances_changed(self) -> None:
        self._has_evicted.clear()
        self._turns.clear()

    def judge(self, transaction: Transaction, nominees: list[Pod]) -> list[Pod]:
        """Returns the victims that only their pods' priority can justify."""
        record = record_of(nominees[0])
        if record is None:
            return transaction.victims
        queued = [pod for pod in transaction.victims if record_of(pod) or self._queues.claim(pod)]
        past = self._case.past(transaction)
        if queued:
            self._report.counts["quota evictions"] += 1
            self._judge_turns(record, queued)
        known = record.queue in self._queues.queues and not self._queues.flaw(record.queue)
        if known and not terms_changed(past):
            unit = self._queues.unit_of(nominees[0])
            nominees = [
                pod for pod in self._holders.values() if self._queues.unit_of(pod) == unit
            ] or nominees
            self._judge_fit(record, nominees, past)
            if queued and not has_unrecorded(self._world, record.queue):
                self._judge_victims(record, nominees, queued, past)
        return [pod for pod in transaction.victims if pod not in queued]

    def _staying(self, name: str, past: Past) -> list[Pod]:
        """Those that hold quota near a queue, that the scheduler must have seen, and that are not leaving."""
        holders = (pod for pod in self._queues.holders_near(name) if pod.live)
        return [pod for pod in holders if all(old and old.node for old in past.pods.get(pod.key, ()))]

    def _judge_fit(self, record: Record, nominees: list[Pod], past: Past) -> None:
        use = use_of([*nominees, *self._staying(record.queue, past)])
        if why := sums.excess(self._queues, record.queue, use_of(nominees), use):
            message = f"pods were evicted for pod {nominees[0].key}, although once they have left {why}"
            self._report.violation("quota-in-vain", message, nominees[0].subject)

    def _judge_victims(self, record: Record, nominees: list[Pod], victims: list[Pod], past: Past) -> None:
        by_queue: dict[str, list[Pod]] = {}
        for pod in victims:
            if (theirs := record_of(pod)) is not None:
                by_queue.setdefault(theirs.queue, []).append(pod)
        most = use_of(most_used(self._world, record.queue, past, self._holders).values())
        least = use_of([*nominees, *self._staying(record.queue, past)])
        borrowing = sums.borrows(self._queues, record.queue, least, sums.pots_of(use_of(nominees)))
        for name, pods in by_queue.items():
            why = self._forbidden(record, name, pods, borrowing=borrowing)
            if not why and name != record.queue and self._case.promises.atomic:
                self._report.counts["reclaims"] += 1
                why = self._within_quota(name, pods, most)
            if why:
                message = (
                    f"pod {pods[0].key} of queue {name} was evicted for pod {nominees[0].key}, but {why}"
                )
                subjects = [pod.subject for pod in (nominees[0], *pods)]
                self._report.violation("quota-victim", message, *subjects)

    def _forbidden(self, record: Record, name: str, victims: list[Pod], *, borrowing: bool) -> str:
        """What the preemption policies of the preemptor's queue say against these victims."""
        queue = self._queues.queues[record.queue]
        top = max(theirs.priority for pod in victims if (theirs := record_of(pod)))
        if name not in self._queues.tree(record.queue):
            return "the two share no cohort"
        if self._queues.flaw(name) and not self._queues.queues[name].stopped:
            return "that queue is inactive only for a fault in its definition"
        field, policy = "reclaimWithinCohort", queue.reclaim
        if name == record.queue:
            field, policy = "withinClusterQueue", queue.within
        allowed = {"Any": True, "LowerPriority": top < record.priority, "Never": False}
        if not allowed.get(policy, top <= record.priority):
            return f"{field} is {policy}, and the priorities are {top} and {record.priority}"
        # Across cohorts, what counts is whether the preemptor's own cohort borrows.
        siblings = name != record.queue and self._queues.queues[name].parent == queue.parent
        if siblings and borrowing and not self._case.config.quota.fair_sharing:
            below = min(record.priority - 1, top if queue.threshold is None else queue.threshold)
            if not queue.evicts_to_borrow or top > below:
                return "the preemptor borrows, and borrowWithinCohort does not allow that"
        return ""

    def _within_quota(self, name: str, victims: list[Pod], most: Use) -> str:
        """A queue must still be borrowing when it loses the last of its victims."""
        after = most - use_of(victims)
        for unit in self._queues.by_unit(victims):
            if sums.borrows(self._queues, name, after + (own := use_of(unit)), sums.pots_of(own)):
                return ""
        return "that queue was within its nominal quota by then"

    def _judge_turns(self, record: Record, victims: list[Pod]) -> None:
        now_s = self._report.now_s
        if self._case.clock.calm_for(now_s, 0) > now_s:
            self.circumstances_changed()
        losers = dict.fromkeys(theirs.queue for pod in victims if (theirs := record_of(pod)))
        losers.pop(record.queue, None)
        if losers:
            self._has_evicted.add(record.queue)
        for name in [name for name in losers if name in self._has_evicted]:
            self._has_evicted.remove(name)
            self._turns[name] += 1
            workloads = self._queues.by_unit(self._queues.holders_near(name))
            if self._turns[name] > _SPARE_TURNS + len(workloads):
                message = (
                    f"queue {name.removeprefix(VOLCANO)} has evicted others and been evicted in turn"
                    f" {self._turns.pop(name)} times, while nothing else changed"
                )
                self._report.violation("quota-livelock", message, *(pod.subject for pod in victims))

    def judge_bind(self, transaction: Transaction) -> None:
        """Quota that victims have given up is the preemptor's."""
        record = record_of(transaction.bound[0])
        if record is None or not self._holders or record.queue not in self._queues.queues:
            return
        past, tree = self._case.past(transaction), self._queues.tree(record.queue)
        if terms_changed(past) or self._queues.flaw(record.queue) or not self._case.promises.atomic:
            return
        if any(old and old.nominated for pod in transaction.bound for old in past.pods.get(pod.key, ())):
            return
        taken, staying = use_of(transaction.bound), use_of(self._staying(record.queue, past))
        borrowing = sums.borrows(self._queues, record.queue, staying + taken, sums.pots_of(taken))
        for nominees in self._queues.by_unit(pod for pod in self._holders.values() if not pod.reserved):
            theirs, asked = record_of(nominees[0]), use_of(nominees)
            if theirs is None or theirs.queue not in tree or any(pod.key in past.pods for pod in nominees):
                continue
            if self._queues.unit_of(nominees[0]) == self._queues.unit_of(transaction.bound[0]):
                continue
            owner = not sums.borrows(self._queues, theirs.queue, staying + asked, sums.pots_of(asked))
            goes_first = (
                record.priority <= theirs.priority if theirs.queue == record.queue else owner and borrowing
            )
            if not goes_first or sums.excess(
                self._queues, theirs.queue, asked, staying + asked, strictly=True
            ):
                continue
            self._report.counts["binds beside nominated quota"] += 1
            if why := sums.excess(self._queues, theirs.queue, asked, staying + asked + taken):
                taker, nominee = transaction.bound[0], nominees[0]
                message = f"pod {taker.key} took the quota for which pod {nominee.key} has evicted: {why}"
                self._report.violation("quota-in-vain", message, taker.subject, nominee.subject)
