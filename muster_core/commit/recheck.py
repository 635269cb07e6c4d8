"""Where a commit is refused: `recheck` says whether a plan still holds, and changes nothing.

A scheduler plans on a snapshot, and the cluster moves on meanwhile. Each `check_` function below looks
for one way in which that can spoil the plan, and raises `Refused` with the name of its guard. To guard
something new, write another such function and call it from `recheck`.
"""

from collections.abc import Iterable, Sequence

import msgspec

from muster_core.commit.index import EMPTY_NODE, QUEUES, ClusterIndex
from muster_core.commit.quota import check_admissions
from muster_core.commit.refusals import Guard, Refused, stale
from muster_core.config import FeatureGates
from muster_core.model import errors
from muster_core.model.claims import Claim, ObjectKey
from muster_core.model.pod import Pod
from muster_core.model.resources import CSI_NODES, PODS, RESOURCE_CLAIMS, Manifest
from muster_core.model.selectors import matches
from muster_core.model.state import BrokenTree, ClusterState
from muster_core.model.volumes import volumes_of
from muster_core.rpc.plans import Plan


class Cluster:
    """What plans are checked against."""

    def __init__(self, index: ClusterIndex, gates: FeatureGates) -> None:
        self.index = index
        self.state = index.state
        self.gangs = gates.generic_workload and gates.gang_scheduling
        self.trees = gates.workload_scheduling_cycle  # whether composites' minimums count
        # Binds that were sent to Kubernetes and may not be in the index yet: by node, then pod uid.
        self.in_flight: dict[str, dict[str, Pod]] = {}


class Rivals:
    """What other writers have bound or nominated since a plan's snapshot."""

    def __init__(self, pods: Sequence[Pod], state: ClusterState) -> None:
        self.roots = {state.root_of(pod.group) for pod in pods if pod.group}
        self.nominated_nodes = {pod.nominated_node for pod in pods if not pod.node}
        self.nodes = {pod.node or pod.nominated_node for pod in pods}
        # One pod stands for all that have the same shape and labels.
        self.bound = list({(pod.shape, pod.label_key): pod for pod in pods if pod.node}.values())
        with_volumes = [pod for pod in pods if pod.node and pod.shape.has_volumes]
        self.volume_nodes = {pod.node for pod in with_volumes}
        self.volumes = {name for pod in with_volumes for names in volumes_of(pod) for name in names}
        self.with_anti_affinity = [pod for pod in self.bound if pod.shape.anti_affinity]


class Proposal(msgspec.Struct, gc=False):
    """A plan, with the objects that it names as they are now."""

    plan: Plan
    rivals: Rivals
    pods: list[Pod]  # parallel to `plan.nodes`
    added: dict[str, list[Pod]]  # by group: the members that the plan gives a node
    groups: Sequence[str]  # those groups, and the composites above them
    victims: Sequence[Pod]  # Those that have left on their own are no reason to refuse, and are not here.
    claimed: dict[ObjectKey, Manifest] = {}  # as they would be after the plan; `check_claims` fills it


def recheck(plan: Plan, cluster: Cluster, rivals: Rivals, after_refusal: bool = False) -> Proposal:
    """Raises Refused unless all of the plan holds. `after_refusal`: an earlier plan of its batch fell."""
    if after_refusal and plan.dependent:
        raise stale(Guard.DEPENDENCY, "an earlier plan that it counted on was refused")
    proposal = _look_up(plan, cluster, rivals)
    check_unchanged(proposal, cluster)
    if cluster.index.regrouped_at:
        check_regrouped(proposal, cluster)
    if rivals.nodes:
        check_rivals(proposal, cluster)
    if proposal.groups:
        check_groups(proposal, cluster)
    if plan.places:
        check_room(proposal, cluster)
        check_ports(proposal, cluster)
        if rivals.volume_nodes:
            check_volumes(proposal, cluster)
    else:
        check_nodes_not_taken(proposal, cluster)
        check_victim_priorities(proposal, cluster)
        check_whole_disruption(proposal, cluster)
    if cluster.state.quotas.enabled:
        check_quota(proposal, cluster)
    if plan.claims:
        check_claims(proposal, cluster)
        if plan.places:
            check_devices(proposal, cluster)
    return proposal


def recheck_rollback(pod: Pod, cluster: Cluster) -> None:
    """Refuses to delete a member of a partial gang, if the gang's last bind has overtaken the deletion."""
    try:
        groups = _with_ancestors([pod.group], cluster)
    except Refused:
        groups = [pod.group]  # A broken tree must not keep a partial gang on its nodes.
    if all(map(cluster.state.reaches_minimum, groups)):
        error = errors.conflict(PODS, pod.name, "its gang has become whole, and needs no rollback")
        raise Refused(Guard.NEEDLESS_ROLLBACK, error)


def claimed_object(claim: Claim, manifest: Manifest | None) -> Manifest:
    """The object with the claim's patch. Raises Refused if it is not as the claim expects."""
    after = claim.applied_to(manifest)
    if after is None:
        raise stale(Guard.CLAIM, f"{claim.resource} {claim.key} was taken, changed or deleted")
    return after


def disruption_groups(victims: Sequence[Pod], cluster: Cluster) -> list[str]:
    """The groups around the victims that must be disrupted whole."""
    if not cluster.gangs:
        return []
    groups = dict.fromkeys(pod.group for pod in victims if pod.group)
    return [unit for unit in dict.fromkeys(map(cluster.state.disruption_group, groups)) if unit]


def _look_up(plan: Plan, cluster: Cluster, rivals: Rivals) -> Proposal:
    known, uids = cluster.state.pods, plan.uids
    pods: list[Pod] = []
    for key in plan.pods:
        pod = known.get(key)
        if pod is None or pod.uid != uids[len(pods)]:
            raise stale(Guard.POD_GONE, f"pod {key} is gone")
        pods.append(pod)
    added: dict[str, list[Pod]] = {}
    if pods[0].group and cluster.gangs:
        for pod, node in zip(pods, plan.nodes, strict=True):
            if node:
                added.setdefault(pod.group, []).append(pod)
    groups = _with_ancestors(added, cluster) if added else ()
    victims = _remaining_victims(plan, cluster.state) if plan.victims else ()
    return Proposal(plan, rivals, pods, added, groups, victims)


def _with_ancestors(groups: Iterable[str], cluster: Cluster) -> list[str]:
    keys = list(groups)
    if not (cluster.trees and cluster.state.children):
        return keys
    try:
        above = [group.key for key in keys for group in cluster.state.ancestors(key)]
    except BrokenTree as error:
        raise stale(Guard.BROKEN_TREE, str(error)) from error
    return list(dict.fromkeys([*keys, *above]))


def _remaining_victims(plan: Plan, state: ClusterState) -> list[Pod]:
    remaining: dict[str, Pod] = {}
    for victim in plan.victims:
        pod = state.pods.get(victim.pod)
        if pod is None or pod.uid != victim.uid or pod.finished or pod.deletion:
            continue
        if pod.node != victim.node:
            raise stale(Guard.VICTIM_MOVED, f"victim {pod.key} is not on node {victim.node}")
        remaining[pod.key] = pod
    return list(remaining.values())


# Checks of every plan


def check_unchanged(proposal: Proposal, cluster: Cluster) -> None:
    """The pods and the nodes are as the snapshot showed them."""
    plan, index = proposal.plan, cluster.index
    version = plan.snapshot_version
    if version < index.complete_after:
        raise stale(Guard.SNAPSHOT_TOO_OLD, "its snapshot is older than what the API server remembers")
    for pod in proposal.pods:
        if not pod.waiting or index.pod_changed_at.get(pod.key, 0) > version:
            raise stale(Guard.POD_CHANGED, f"pod {pod.key} was bound, changed or deleted")
    for node in plan.nodes:
        if not node and not plan.places:
            continue  # It clears the pod's nomination.
        if index.node_changed_at.get(node, version + 1) > version:
            raise stale(Guard.NODE_CHANGED, f"node {node} was changed or deleted")


def check_regrouped(proposal: Proposal, cluster: Cluster) -> None:
    """No change of labels has put running pods where anti-affinity, theirs or the plan's, may object."""
    for repelling, changed_at in cluster.index.regrouped_at.items():
        if changed_at > proposal.plan.snapshot_version and (
            repelling or any(pod.shape.anti_affinity for pod in proposal.pods)
        ):
            raise stale(Guard.POD_RULES, "the labels of a namespace, or of a node with pods on it, changed")


def check_rivals(proposal: Proposal, cluster: Cluster) -> None:
    """No other writer has nominated one of the nodes, or bound a pod that bears on one of the pods."""
    rivals = proposal.rivals
    for pod, node in zip(proposal.pods, proposal.plan.nodes, strict=True):
        if not node:
            continue
        if node in rivals.nominated_nodes:
            raise stale(Guard.NODE_NOMINATED, f"node {node} is now nominated for another pod")
        if (rivals.with_anti_affinity or pod.shape.has_pod_rules) and shares_a_pod_rule(pod, rivals):
            why = f"another writer placed a pod that shares an affinity or spreading rule with {pod.key}"
            raise stale(Guard.POD_RULES, why)


def shares_a_pod_rule(pod: Pod, rivals: Rivals) -> bool:
    """Errs on the side of a conflict: namespaces and domains are not compared."""
    terms = (term for rival in rivals.with_anti_affinity for term in rival.shape.anti_affinity)
    repelled = any(matches(term.selector, pod.labels) for term in terms)
    return repelled or any(pod.shape.cares_about(rival.labels) for rival in rivals.bound)


def check_groups(proposal: Proposal, cluster: Cluster) -> None:
    """Each group is as the snapshot showed it, and reaches its minimum if the plan says so."""
    plan = proposal.plan
    for key in proposal.groups:
        group = cluster.state.group(key)
        if group is None or cluster.index.group_changed_at.get(key, 0) > plan.snapshot_version:
            raise stale(Guard.GROUP_CHANGED, f"group {key} was changed or deleted")
        if key in proposal.rivals.roots:
            raise stale(Guard.GROUP_TAKEN, f"another writer placed members of {key}")
        # The last of a gang's per-pod binds leaves a mark that says it is whole, so that must be true.
        if (plan.whole or plan.binding == "whole") and not cluster.state.reaches_minimum(key, proposal.added):
            raise stale(Guard.MINIMUM, f"group {key} would stay below its minimum of {group.min_count}")


def check_claims(proposal: Proposal, cluster: Cluster) -> None:
    """Each claim finds its object as it expects, once the plan's earlier claims are written."""
    claimed = proposal.claimed
    for claim in proposal.plan.claims:
        before = claimed.get(claim.object_key) or cluster.state.objects.get(claim.resource, {}).get(claim.key)
        if not claim.is_moot(before):
            claimed[claim.object_key] = claimed_object(claim, before)


def check_quota(proposal: Proposal, cluster: Cluster) -> None:
    """The queues are as the snapshot showed them, and their quota allows the plan."""
    plan, quotas = proposal.plan, cluster.state.quotas
    if not any(plan.nodes):
        return
    if cluster.index.changed_at.get(QUEUES, 0) > plan.snapshot_version and any(
        map(quotas.route, proposal.pods)
    ):
        raise stale(Guard.QUOTA, "a queue was created, changed or deleted")
    if plan.amendments:
        sent = [pod for node in cluster.in_flight for pod in _on_their_way(node, cluster)]
        check_admissions(plan, proposal.pods, proposal.victims, sent, quotas)


# Checks of a plan that binds


def check_room(proposal: Proposal, cluster: Cluster) -> None:
    """Each node has room for all that the plan puts on it."""
    nodes = proposal.plan.nodes
    used_by_node: dict[str, dict[str, int]] = {}
    for position, pod in enumerate(proposal.pods):
        node = nodes[position]
        used = used_by_node.get(node)
        if used is None:
            used = used_by_node[node] = cluster.index.occupancy.get(node, EMPTY_NODE).used.copy()
            if node in cluster.in_flight:
                for other in _on_their_way(node, cluster):
                    for resource, amount in other.shape.requests.items():
                        used[resource] = used.get(resource, 0) + amount
        allocatable = cluster.state.nodes[node].allocatable
        for resource, amount in pod.shape.requests.items():
            used[resource] = total = used.get(resource, 0) + amount
            if total > allocatable.get(resource, 0):
                raise stale(Guard.ROOM, f"node {node} has too little {resource} left for pod {pod.key}")


def check_devices(proposal: Proposal, cluster: Cluster) -> None:
    """Each device that the plan allocates is still published, and has room beside what other claims hold."""
    claims = {
        key: after for (resource, key), after in proposal.claimed.items() if resource == RESOURCE_CLAIMS
    }
    if holding := cluster.index.devices.first_unavailable(claims):
        raise stale(Guard.CLAIM, f"device {'/'.join(holding.device)} was taken or withdrawn")


def check_ports(proposal: Proposal, cluster: Cluster) -> None:
    """No host port is in use on its node, or is asked for twice there."""
    for pod in proposal.pods:
        if pod.shape.host_ports:
            break
    else:
        return
    pods_by_node: dict[str, list[Pod]] = {}
    for pod, node in zip(proposal.pods, proposal.plan.nodes, strict=True):
        if node not in pods_by_node:
            bound = cluster.index.occupancy.get(node, EMPTY_NODE).pods
            pods_by_node[node] = [*bound.values(), *_on_their_way(node, cluster)]
        for port in pod.shape.host_ports:
            if any(port.clashes(taken) for other in pods_by_node[node] for taken in other.shape.host_ports):
                raise stale(Guard.PORTS, f"port {port.port} of node {node} is taken")
        pods_by_node[node].append(pod)


def check_volumes(proposal: Proposal, cluster: Cluster) -> None:
    """No other writer has bound a pod with one of the same volumes, or used a node's attachments."""
    rivals = proposal.rivals
    limited = cluster.state.objects.get(CSI_NODES, ())
    for pod, node in zip(proposal.pods, proposal.plan.nodes, strict=True):
        if not pod.shape.has_volumes:
            continue
        if node in rivals.volume_nodes and node in limited:
            raise stale(Guard.CLAIM, f"another writer placed a pod with volumes on node {node}")
        if not all(map(rivals.volumes.isdisjoint, volumes_of(pod))):
            raise stale(Guard.CLAIM, f"another writer placed a pod that shares a volume with {pod.key}")


def _on_their_way(node: str, cluster: Cluster) -> list[Pod]:
    """The binds in flight whose pods still wait, and so are not yet counted on the node."""
    found = []
    for sent in cluster.in_flight.get(node, {}).values():
        pod = cluster.state.pods.get(sent.key)
        if pod is not None and pod.uid == sent.uid and pod.waiting:
            found.append(sent)
    return found


# Checks of a plan that nominates nodes, for a preemption or a reservation


def check_nodes_not_taken(proposal: Proposal, cluster: Cluster) -> None:
    """The room that the plan counts on is not free yet, so any newcomer on its nodes may spoil it."""
    for node in proposal.plan.nodes:
        if node in proposal.rivals.nodes:
            raise stale(Guard.NODE_TAKEN, f"another writer took room on node {node}")


def check_victim_priorities(proposal: Proposal, cluster: Cluster) -> None:
    priority = min(pod.shape.priority for pod in proposal.pods)
    reasons = proposal.plan.reasons()
    if any(victim.shape.priority >= priority and victim.key not in reasons for victim in proposal.victims):
        error = errors.bad_request("a victim must have a lower priority than its preemptor")
        raise Refused(Guard.VICTIM_PRIORITY, error)


def check_whole_disruption(proposal: Proposal, cluster: Cluster) -> None:
    victims = {pod.key for pod in proposal.victims}
    for unit in disruption_groups(proposal.victims, cluster):
        if any(pod.key not in victims for pod in cluster.state.bound_under(unit)):
            why = f"group {unit} must be disrupted whole, and has gained members"
            raise stale(Guard.WHOLE_DISRUPTION, why)
