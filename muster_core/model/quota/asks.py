"""What some waiting pods ask of their queue, and which of its flavors each could use."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from muster_core.model.dialects.kueue import QUEUE_NAME
from muster_core.model.pod import Pod
from muster_core.model.quota.accounts import Stage
from muster_core.model.quota.quotas import Quotas, describe
from muster_core.model.quota.routes import Route
from muster_core.model.quota.specs import Flavor, ResourceGroup
from muster_core.model.quota.transformations import Transformation, transform
from muster_core.model.selectors import Requirement, Selector, Toleration, equality_selector, matches
from muster_core.model.shape import Shape


class Choice(NamedTuple):
    """Resources that must come from one flavor."""

    amounts: dict[str, int]  # for the whole pod set
    flavors: tuple[str, ...]  # those that suit it, in the queue's order


class PodSet(NamedTuple):
    """Pods that get the same flavors."""

    pods: list[Pod]
    extra: dict[str, int]  # of each: see `Admission`
    choices: list[Choice]


class Ask(NamedTuple):
    route: Route
    pod_sets: list[PodSet]
    may_evict: bool
    problem: str = ""  # why no amount of free quota would do

    def signature(self) -> Hashable:
        """Equal for two asks of one queue and priority that fare alike."""
        choices = (choice for pod_set in self.pod_sets for choice in pod_set.choices)
        return self.may_evict, *((*choice.amounts.items(), choice.flavors) for choice in choices)


def route_of(pods: Sequence[Pod], quotas: Quotas) -> Route | None:
    """Of pods that are scheduled together. None if they are under no queue."""
    by_name = {pod.labels.get(QUEUE_NAME, ""): pod for pod in reversed(pods)}
    names = sorted(filter(None, by_name))
    route = quotas.route(by_name[names[0]] if names else pods[0])
    if route is not None and route.local_queue and len(names) > 1:
        return route._replace(problem=f'its pods name two LocalQueues, "{names[0]}" and "{names[1]}"')
    return route


def ask_for(
    pods: Sequence[Pod],
    route: Route,
    quotas: Quotas,
    transformations: Sequence[Transformation],
    *,
    may_evict: bool,
) -> Ask:
    if route.problem:
        return Ask(route, [], may_evict, route.problem)
    account = quotas.accounts[route.queue]
    alike: dict[tuple[Shape, tuple[tuple[str, int], ...]], list[Pod]] = {}
    for pod in pods:
        alike.setdefault((pod.shape, tuple(quotas.extra_requests(pod, account.spec).items())), []).append(pod)
    running = account.workloads.get(route.workload)
    # A gang's later members get the flavors of their running equals.
    siblings = (
        item for item in (running.holdings.values() if running else ()) if item.stage is Stage.RUNNING
    )
    pinned = {_likeness(item.pod.shape): item.admission.flavors for item in siblings}
    pod_sets = []
    for (shape, extra), members in alike.items():
        amounts = dict(shape.requests)
        for name, amount in extra:
            amounts[name] = amounts.get(name, 0) + amount
        beyond_spec = dict(extra)
        if transformations:
            added = transform(amounts, transformations)
            beyond_spec |= {name: amounts[name] - shape.requests.get(name, 0) for name in added}
        choices = []
        for group in account.spec.groups:
            if wanted := {
                name: amounts.pop(name) * len(members) for name in group.resources if name in amounts
            }:
                held = pinned.get(_likeness(shape), {}).get(next(iter(wanted)), "")
                flavors = _suitable(group, shape, held, quotas)
                if isinstance(flavors, str):
                    return Ask(
                        route, [], may_evict, f"no flavor of {describe(route.queue)} suits it: {flavors}"
                    )
                choices.append(Choice(wanted, flavors))
        amounts.pop("pods", None)
        if amounts and not account.spec.admits_uncovered:
            return Ask(route, [], may_evict, f"{describe(route.queue)} has no quota for {', '.join(amounts)}")
        pod_sets.append(PodSet(members, beyond_spec, choices))
    return Ask(route, pod_sets, may_evict)


def _likeness(shape: Shape) -> Hashable:
    """Not the tolerations, which admission adds to."""
    return *shape.requests.items(), shape.images


def _suitable(group: ResourceGroup, shape: Shape, held: str, quotas: Quotas) -> tuple[str, ...] | str:
    """The flavors, or why there is none."""
    objections = {name: _objection(quotas.flavor(name), shape) for name in group.flavors}
    suitable = tuple(name for name, objection in objections.items() if not objection)
    if len(suitable) > 1 and held in suitable:
        return (held,)
    return suitable or "; ".join(f'"{name}" {objection}' for name, objection in objections.items())


def _objection(flavor: Flavor, shape: Shape) -> str:
    for taint in flavor.taints:
        tolerations = (*shape.tolerations, *flavor.tolerations)
        if taint.effect != "PreferNoSchedule" and not any(item.tolerates(taint) for item in tolerations):
            return f"has the untolerated taint {taint.key}"
    if not flavor.labels:
        return ""

    def allows(selector: Selector) -> bool:
        return matches(tuple(term for term in selector if term.key in flavor.labels), flavor.labels)

    if allows(shape.node_selector) and (
        shape.node_terms is None or any(allows(term.labels) for term in shape.node_terms)
    ):
        return ""
    return "does not match the pod's node selector or affinity"


def on_flavors(shape: Shape, flavors: Mapping[str, str], quotas: Quotas) -> Shape:
    """The shape of a pod that is confined to these flavors' nodes, and has their tolerations."""
    selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()
    for name in dict.fromkeys(flavors.values()):
        flavor = quotas.flavor(name)
        levels = quotas.topologies.get(flavor.topology, ())
        selector += equality_selector(flavor.labels) + tuple(Requirement(key, "Exists") for key in levels)
        tolerations += flavor.tolerations
    return _narrowed(shape, selector, tolerations) if selector or tolerations else shape


@lru_cache(maxsize=4096)
def _narrowed(shape: Shape, selector: Selector, tolerations: Iterable[Toleration]) -> Shape:
    return dataclasses.replace(
        shape,
        node_selector=shape.node_selector + selector,
        tolerations=tuple(dict.fromkeys((*shape.tolerations, *tolerations))),
    )
