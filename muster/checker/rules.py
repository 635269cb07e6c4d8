"""Kubernetes' required placement rules, for a pod that the world already counts on its node.

Each function returns what is wrong, or something false.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from muster.checker.objects import Node, Pod
from muster.checker.specs import Spec, Spreading, passes
from muster.checker.world import World

_CORDON = ("node.kubernetes.io/unschedulable", "", "NoSchedule")


def selects_node(spec: Spec, node: Node) -> bool:
    if spec.node_tests and not passes(spec.node_tests, node.labels):
        return False
    return spec.node_choices is None or any(
        (labels or fields) and passes(labels, node.labels) and passes(fields, {"metadata.name": node.name})
        for labels, fields in spec.node_choices
    )


def untolerated(spec: Spec, taints: Iterable[tuple[str, str, str]]) -> str:
    for key, value, effect in taints:
        if not any(
            (item.get("key") or key) == key
            and (item.get("effect") or effect) == effect
            and (item.get("operator") == "Exists" or (item.get("value") or "") == value)
            for item in spec.tolerations
        ):
            return f"{key}:{effect}"
    return ""


def node_objection(spec: Spec, node: Node | None) -> str:
    if node is None:
        return "does not exist"
    if node.cordoned and untolerated(spec, [_CORDON]):
        return "is cordoned"
    if taint := untolerated(spec, node.taints):
        return f"has the untolerated taint {taint}"
    return "" if selects_node(spec, node) else "does not match its node selector or affinity"


def shortage(spec: Spec, node: Node, used: dict[str, int]) -> str:
    """A node that is already overcommitted in one resource may still take pods that need none of it."""
    for name in spec.requests:
        if used[name] > node.allocatable.get(name, 0):
            unit = "m" if name == "cpu" else ""
            return f"{used[name]}{unit} of {node.allocatable.get(name, 0)}{unit} {name}"
    return ""


def ports_clash(one: Spec, other: Spec) -> bool:
    return any(
        mine[:2] == theirs[:2] and (mine[2] == theirs[2] or "0.0.0.0" in (mine[2], theirs[2]))
        for mine in one.ports
        for theirs in other.ports
    )


def port_rival(world: World, pod: Pod) -> Pod | None:
    if not pod.spec.ports:
        return None
    others = (other for other in world.tenants[pod.node].values() if other.key != pod.key)
    return next((other for other in others if ports_clash(pod.spec, other.spec)), None)


def anti_affinity_rivals(world: World, pod: Pod, node: Node, *, counted: bool = True) -> Iterator[Pod]:
    """The pods that repel this one or that it repels. Not `counted`: the world does not hold it."""
    for key, domains in world.repellers.items():
        for term, owners in domains.get(node.labels[key], {}).items() if key in node.labels else ():
            if len(owners) > (pod.key in owners) and world.selects(term, pod):
                yield from (owner for owner in owners.values() if owner.key != pod.key)
    for term in pod.spec.anti_affinity:
        if (domain := node.labels.get(term.key)) is None:
            continue
        census = world.census(term, term, partial(world.selects, term))
        if census.by_domain.get(domain, 0) > (counted and world.selects(term, pod)):
            yield from (
                other
                for other in world.candidates(term)
                if other.key != pod.key
                and world.selects(term, other)
                and other.node in world.nodes
                and world.nodes[other.node].labels.get(term.key) == domain
            )


def attracts(world: World, spec: Spec, other: Pod) -> bool:
    """As upstream, only a pod that every affinity term selects counts for any of them."""
    return all(world.selects(term, other) for term in spec.affinity)


def lacks_affinity(world: World, pod: Pod, node: Node) -> bool:
    terms = pod.spec.affinity
    if not terms:
        return False
    if any(term.key not in node.labels for term in terms):
        return True
    itself = attracts(world, pod.spec, pod)
    near, anywhere = True, False
    for term in terms:
        census = world.census((terms, term.key), term, lambda other: attracts(world, pod.spec, other))
        near &= census.by_domain.get(node.labels[term.key], 0) > itself
        anywhere |= census.total > itself
    # The first of a set of pods that attract each other may go anywhere.
    return not near and (anywhere or not itself)


def spreads_over(spec: Spec, rule: Spreading, node: Node | None) -> bool:
    return (
        node is not None
        and all(other.term.key in node.labels for other in spec.spreading)
        and not (rule.honors_affinity and not selects_node(spec, node))
        and not (rule.honors_taints and untolerated(spec, node.taints))
    )


def counts_in_spread(world: World, rule: Spreading, pod: Pod) -> bool:
    # Upstream counts no pod for an empty selector.
    return bool(rule.term.tests) and not pod.terminating and world.selects(rule.term, pod)


def skewed(world: World, pod: Pod, node: Node, rule: Spreading) -> bool:
    if rule.term.key not in node.labels:
        return True
    counts = world.census(
        (pod.spec, rule),
        rule.term,
        lambda other: counts_in_spread(world, rule, other),
        lambda other: spreads_over(pod.spec, rule, other),
    ).by_domain
    here = counts.get(node.labels[rule.term.key], 0)
    if here <= rule.max_skew:
        return False
    return len(counts) < rule.min_domains or here - min(counts.values()) > rule.max_skew


def fits(world: World, pod: Pod) -> bool:
    node = world.nodes[pod.node]
    return not (
        shortage(pod.spec, node, world.used[pod.node])
        or node_objection(pod.spec, node)
        or port_rival(world, pod)
        or any(anti_affinity_rivals(world, pod, node))
        or lacks_affinity(world, pod, node)
        or any(skewed(world, pod, node, rule) for rule in pod.spec.spreading)
    )
