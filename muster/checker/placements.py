"""Every bind obeys the pod's constraints."""

from collections.abc import Iterator

from muster.checker import rules
from muster.checker.case import Case, Transaction
from muster.checker.objects import Node, Pod
from muster.checker.specs import Spreading, Term
from muster.checker.world import Past
from muster_core.model import resources


class Placements:
    """Room, ports and anti-affinity hold exactly. The rest is judged on what a scheduler could have seen.

    The state at the bind is tried first, which is cheap and nearly always enough. Otherwise each pod
    and node that changed since the plan's snapshot is read in whichever version suits the scheduler.
    """

    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._plans: dict[str, tuple[str, int]] = {}  # of pods with spreading rules: writer and snapshot

    def forget(self, pod: Pod) -> None:
        self._plans.pop(pod.key, None)

    def judge(self, transaction: Transaction) -> None:
        for pod in transaction.bound:
            if pod.spec.spreading and transaction.plan:
                self._plans[pod.key] = (transaction.writer, transaction.plan.snapshot_version)
        for pod in transaction.bound:
            # A later write of the same transaction may have ended it.
            if pod.key in self._world.tenants.get(pod.node, ()):
                self._judge(pod, transaction)

    def _judge(self, pod: Pod, transaction: Transaction) -> None:
        world, node = self._world, self._world.nodes.get(pod.node)
        filtered = self._case.promises.default_filters
        if (objection := rules.node_objection(pod.spec, node)) and filtered:
            versions = [] if transaction.plan else world.node_versions(pod.node, self._case.past(transaction))
            if all(rules.node_objection(pod.spec, version) for version in versions):
                self._violation("node-rules", pod, f"which {objection}")
        if node is None:
            return
        if short := rules.shortage(pod.spec, node, world.used[pod.node]):
            self._violation("room", pod, f"whose pods now request {short}", *world.tenants[pod.node].values())
        if rival := rules.port_rival(world, pod):
            self._violation("host-ports", pod, f"where pod {rival.key} uses the same host port", rival)
        if not filtered:
            return
        if world.repellers and (rival := next(rules.anti_affinity_rivals(world, pod, node), None)):
            self._violation("anti-affinity", pod, f"too close to pod {rival.key} on {rival.node}", rival)
        if rules.lacks_affinity(world, pod, node) and not self._affinity_seen(pod, transaction):
            self._violation("pod-affinity", pod, "away from the pods that it must be near")
        for rule in pod.spec.spreading:
            if rules.skewed(world, pod, node, rule) and not self._spread_seen(pod, rule, transaction):
                self._violation("spreading", pod, f"beyond a skew of {rule.max_skew} over {rule.term.key}")

    def _violation(self, invariant: str, pod: Pod, why: str, *others: Pod) -> None:
        subjects = [pod.subject, (resources.NODES, pod.node), *(other.subject for other in others)]
        self._report.violation(invariant, f"pod {pod.key} was bound to node {pod.node}, {why}", *subjects)

    def _unseen(self, term: Term, pod: Pod, transaction: Transaction, past: Past) -> Iterator[Pod]:
        """Pods that the scheduler may have assumed anywhere, without a write that shows it."""
        promises = self._case.promises
        if (
            transaction.plan
            and promises.atomic
            and not (promises.permit_stalls or self._case.storage.went_ahead)
        ):
            return
        lately = (old for versions in past.pods.values() for old in versions if old and old.waiting)
        for other in {other.key: other for other in (*self._world.waiting.values(), *lately)}.values():
            now = self._world.pods.get(other.key)
            shown = now is not None and now.uid == other.uid and now in transaction.bound
            if other.key != pod.key and not shown and self._world.selects(term, other):
                yield other

    def _domains(self, version: Pod | None, key: str, past: Past) -> set[str | None]:
        """Where a version of a pod may have been seen. None: in no domain."""
        if version is None or not version.occupies:
            return {None}
        nodes = self._world.node_versions(version.node, past)
        return {node.labels.get(key) if node else None for node in nodes}

    def _affinity_seen(self, pod: Pod, transaction: Transaction) -> bool:
        world, past, terms = self._world, self._case.past(transaction), pod.spec.affinity
        if not past.complete or any(resource == resources.NAMESPACES for resource, _ in past.others):
            return True
        nodes = [node for node in world.node_versions(pod.node, past) if node]
        nodes = [node for node in nodes if all(term.key in node.labels for term in terms)]
        if not nodes:
            return False
        if any(rules.attracts(world, pod.spec, it) for it in self._unseen(terms[0], pod, transaction, past)):
            return True
        near: dict[str, set[str | None]] = {term.key: set() for term in terms}
        certain = False  # whether the scheduler must have seen some pod that attracts this one
        for versions in world.pod_versions(terms[0], past):
            attractive = [it for it in versions if it and it.key != pod.key]
            attractive = [it for it in attractive if rules.attracts(world, pod.spec, it)]
            for key in near:
                domains = set().union(*(self._domains(it, key, past) for it in attractive))
                near[key] |= domains
                certain |= len(attractive) == len(versions) and None not in domains
        if any(all(node.labels[key] in near[key] for key in near) for node in nodes):
            return True
        return rules.attracts(world, pod.spec, pod) and not certain and self._was_first(pod, transaction)

    def _was_first(self, pod: Pod, transaction: Transaction) -> bool:
        """Of two equal pods in one plan, the later saw the earlier, so they cannot both be the first."""
        world, past = self._world, self._case.past(transaction)
        if any(other.node in past.nodes for other in transaction.bound):
            return True
        twins = [it for it in transaction.bound if it.spec is pod.spec and it.labels == pod.labels]
        alone = [
            twin
            for twin in twins
            if twin.node in world.nodes and rules.lacks_affinity(world, twin, world.nodes[twin.node])
        ]
        gone = (old for key, versions in past.pods.items() for old in versions if old and old.occupies)
        hidden = self._unseen(pod.spec.affinity[0], pod, transaction, past)
        return len(alone) < 2 or any(rules.attracts(world, pod.spec, it) for it in (*gone, *hidden))

    def _spread_seen(self, pod: Pod, rule: Spreading, transaction: Transaction) -> bool:
        world, past, key = self._world, self._case.past(transaction), rule.term.key
        if not past.complete or pod.node in past.nodes:
            return True
        here = world.nodes[pod.node].labels.get(key)
        if here is None:
            return False

        def eligible(node: Node | None) -> bool:
            return rules.spreads_over(pod.spec, rule, node)

        most = {
            node.labels[key]: 0
            for node in world.nodes.values()
            if node.name not in past.nodes and eligible(node)
        }
        changing = (node for name in past.nodes for node in world.node_versions(name, past))
        domain_count = len(most.keys() | {node.labels[key] for node in changing if node and eligible(node)})
        least_here = 0
        for versions in world.pod_versions(rule.term, past):
            counted = [
                it for it in versions if it and it.occupies and rules.counts_in_spread(world, rule, it)
            ]
            if not counted:
                continue
            for domain in set().union(*(self._domains(it, key, past) for it in counted)):
                if domain in most:
                    most[domain] += 1
            first = counted[0]
            node = world.nodes.get(first.node)
            if node and node.name not in past.nodes and eligible(node) and node.labels[key] == here:
                steady = len(counted) == len(versions) and all(it.node == first.node for it in counted)
                least_here += steady or (first is versions[0] and self._same_plan(first, pod))
        hidden = sum(1 for _ in self._unseen(rule.term, pod, transaction, past))
        floor = min(most.values(), default=least_here) + hidden if domain_count >= rule.min_domains else 0
        return least_here - floor <= rule.max_skew

    def _same_plan(self, other: Pod, pod: Pod) -> bool:
        """Of the equal pods that a scheduler placed on one snapshot, the last in a domain saw the rest."""
        if other.key == pod.key:
            return True
        plan = self._plans.get(pod.key)
        alike = other.spec is pod.spec and other.labels == pod.labels
        return alike and plan is not None and self._plans.get(other.key) == plan
