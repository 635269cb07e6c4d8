"""No bind exceeds a quota, or goes round one."""

from muster.checker.case import Case, Transaction
from muster.checker.objects import Pod
from muster.checker.queues import VOLCANO, Claim, Flavor, record_of, use_of
from muster.checker.quota import sums
from muster.checker.world import Past
from muster_core.model import resources


def terms_changed(past: Past) -> bool:
    """Whether a queue, a group or a namespace has, so that a scheduler may have seen other terms."""
    return not past.complete or any(resource != resources.BUDGETS for resource, _ in past.others)


class Limits:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._queues = case.world.queues
        self._report = case.report

    def judge(self, transaction: Transaction) -> None:
        if not self._queues or transaction.plan is None:
            return
        by_queue: dict[str, list[Pod]] = {}
        for pod in transaction.bound:
            if (claim := self._queues.claim(pod)) is None:
                continue
            if (why := self._objection(pod, claim, transaction)) is None:
                continue
            if why:
                self._report.violation("quota-limit", f"pod {pod.key} was bound, although {why}", pod.subject)
                return
            by_queue.setdefault(claim.queue, []).append(pod)
        for name, pods in by_queue.items():
            asked = use_of(pods)
            self._report.counts["admissions"] += 1
            if not name.startswith(VOLCANO) and sums.borrows(self._queues, name, self._queues.used):
                self._report.counts["admissions of borrowers"] += 1
            if why := sums.excess(self._queues, name, asked, self._queues.used):
                others = self._queues.holders_near(name)
                message = f"pod {pods[0].key} was bound, although {why}"
                self._report.violation("quota-limit", message, *(pod.subject for pod in (*pods, *others)))

    def _objection(self, pod: Pod, claim: Claim, transaction: Transaction) -> str | None:
        """None if there is one that the scheduler need not have known of."""
        why = claim.barred or self._mischarged(pod, claim)
        if why:
            past = self._case.past(transaction)
            relabelled = any(old and old.labels != pod.labels for old in past.pods.get(pod.key, ()))
            if terms_changed(past) or relabelled or pod.node in past.nodes:
                return None
        return why

    def _mischarged(self, pod: Pod, claim: Claim) -> str:
        record, node = record_of(pod), self._case.world.nodes.get(pod.node)
        if record is None or record.queue != claim.queue:
            return f"it was not charged to its queue, {claim.queue}"
        if claim.queue.startswith(VOLCANO):
            named = self._queues.volcano[claim.queue.removeprefix(VOLCANO)].allowances
            missed = [name for _, name in named if name in pod.spec.requests and name not in record.flavors]
            return f"its {missed[0]} was not charged" if missed else ""
        groups = self._queues.queues[claim.queue].groups
        replaced = [it.input for it in self._case.config.quota.transformations if it.strategy == "Replace"]
        for name in (name for name in pod.spec.requests if name not in replaced):
            offered = next((flavors for covered, flavors in groups if name in covered), None)
            if offered is None and name == "pods":
                continue
            flavor = record.flavors.get(name, "")
            if flavor not in (offered or ()):
                return f"its {name} was charged to no flavor of its queue"
            if node and not self._queues.flavors.get(flavor, Flavor()).labels.items() <= node.labels.items():
                return f"node {pod.node} is not of its flavor, {flavor}"
        return ""
