"""A round of planning: for each waiting unit in queue order, the fewest new nodes that start it, or none."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from muster.autoscaler import marks
from muster.autoscaler.offers import Demand, Offer, PoolOffers
from muster.autoscaler.trials import Fit, Trials
from muster.inputs.pool_layout import POOL
from muster_core.model.node import ZONE
from muster_core.model.pod import Pod
from muster_core.model.quantity import amounts
from muster_core.model.resources import Manifest

_MAX_SEARCHES = 100  # in a round. The next one goes on where this one stopped.


@dataclass
class Plan:
    new_nodes: list[tuple[Manifest, str]] = field(default_factory=list)  # each with its unit's key
    needed: set[str] = field(default_factory=set)  # the nodes that waiting units are about to use
    complete: bool = True  # False: it ran out of searches


class _Choice(NamedTuple):
    fit: Fit
    nodes: Offer


class Round:
    def __init__(
        self, trials: Trials, pools: dict[str, PoolOffers], starting: Iterable[Manifest], now_s: float
    ) -> None:
        self._trials = trials
        self._pools = pools
        self._now_s = now_s
        self._plan = Plan()
        # Starting nodes are shown to a unit only as it needs them. Otherwise small pods would spread over
        # the nodes that were added for large ones, and every round would add more.
        self._unclaimed: dict[tuple[str, str], Offer] = {}  # by pool and zone
        self._started_for: dict[str, Offer] = {}
        for node in map(marks.as_started, starting):
            self._unclaimed.setdefault(_place_of(node), {})[node["metadata"]["name"]] = node
            self._started_for.setdefault(marks.started_for(node), {})[node["metadata"]["name"]] = node

    def run(self, units: dict[str, list[Pod]], in_vain: set[str], *, strict: bool) -> Plan:
        """Skips the search for the units `in_vain`, and adds to them. With `strict`, none passes another."""
        hopeless: set[Hashable] = set()
        searches = 0
        try:
            for key, pods in units.items():
                signature = self._trials.signature(key, pods)
                if signature in hopeless:
                    continue
                fit = self._keep(key, {})
                if not (fit.pods or fit.awaits_victims) and key in self._started_for:
                    own = self._started_for[key]
                    fit = self._keep(key, {name: own[name] for name in own if self._is_unclaimed(own[name])})
                if fit.pods or fit.awaits_victims:
                    continue
                if key not in in_vain:
                    if (searches := searches + 1) > _MAX_SEARCHES:
                        self._plan.complete = False
                        break
                    if (choice := self._search(key, pods)) and self._keep(key, choice.nodes).pods:
                        continue
                    in_vain.add(key)
                if strict:
                    break
                if fit.speaks_for_equals:
                    hopeless.add(signature)
        finally:
            self._trials.reset()
        return self._plan

    def _keep(self, key: str, nodes: Offer) -> Fit:
        fit = self._trials.attempt(key, nodes, self._now_s, keep=True)
        self._plan.needed.update(fit.nodes)
        for name, node in nodes.items():
            if name not in fit.nodes:
                continue
            if self._is_unclaimed(node):
                del self._unclaimed[_place_of(node)][name]
            else:
                self._pools[_place_of(node)[0]].add(node)
                self._plan.new_nodes.append((node, key))
        return fit

    def _is_unclaimed(self, node: Manifest) -> bool:
        return node["metadata"]["name"] in self._unclaimed.get(_place_of(node), ())

    def _search(self, key: str, pods: list[Pod]) -> _Choice | None:
        """Starting nodes alone; else with the best single pool; else with all pools together."""
        demand = self._demand(key, pods)
        most = None if demand.minds_topology else demand.pods
        starting = {
            name: node for nodes in self._unclaimed.values() for name, node in islice(nodes.items(), most)
        }
        if starting and (choice := self._fewest(key, starting)):
            return choice
        pools = [pool for pool in self._pools.values() if pool.room > 0]
        choices = [found for pool in pools if (found := self._from_pools(key, demand, [pool], starting))]
        if not choices and len(pools) > 1:
            return self._from_pools(key, demand, pools, starting)
        return min(choices, key=lambda choice: self._expense(choice, pods), default=None)

    def _demand(self, key: str, pods: list[Pod]) -> Demand:
        state = self._trials.state
        groups = (
            [group for name in state.subtree(key) if (group := state.group(name))] if pods[0].group else []
        )
        return Demand(
            len(pods),
            any(group.required_topology or group.slices or group.has_roles for group in groups),
            any(group.preferred_topology for group in groups),
            any(pod.shape.has_pod_rules for pod in pods),
        )

    def _from_pools(
        self, key: str, demand: Demand, pools: list[PoolOffers], starting: Offer
    ) -> _Choice | None:
        """The first offer that starts the unit within the pools' limits, without evictions if one does."""
        tried: list[set[str]] = []
        fallback = None
        for offer in _offers(demand, pools):
            if not offer or set(offer) in tried:
                continue
            tried.append(set(offer))
            choice = self._fewest(key, starting | offer)
            if choice is not None and self._is_within_limits(choice):
                if not choice.fit.evicts:
                    return choice
                fallback = fallback or choice
        return fallback

    def _fewest(self, key: str, offer: Offer) -> _Choice | None:
        """A scheduler spreads small pods over all that it is offered, so its choice is cut down."""
        fit = self._trials.attempt(key, offer, self._now_s)
        if not fit.pods:
            return None
        used = [name for name in offer if name in fit.nodes]
        # Those that are on their way cost nothing more, even if the scheduler passed them over.
        spare = [name for name in offer if self._is_unclaimed(offer[name]) and name not in fit.nodes]
        order = sorted(used + spare, key=lambda name: not self._is_unclaimed(offer[name]))
        best = _Choice(fit, {name: offer[name] for name in used})
        too_few, enough, size = 0, len(order), len(order) - 1  # Pods that fill nodes need just one trial.
        while too_few < size < enough:
            smaller = self._trials.attempt(key, {name: offer[name] for name in order[:size]}, self._now_s)
            if smaller.as_good_as(fit):
                enough = size
                best = _Choice(smaller, {name: offer[name] for name in order[:size] if name in smaller.nodes})
            else:
                too_few = size
            size = (too_few + enough) // 2
        return best

    def _new(self, choice: _Choice) -> list[Manifest]:
        return [node for node in choice.nodes.values() if not self._is_unclaimed(node)]

    def _is_within_limits(self, choice: _Choice) -> bool:
        added = Counter(_place_of(node)[0] for node in self._new(choice))
        return all(count <= self._pools[name].room for name, count in added.items())

    def _expense(self, choice: _Choice, pods: list[Pod]) -> tuple[float, ...]:
        """By price, if every pool has one. Then GPUs and the like that would go unused, then CPUs."""
        nodes, asked = self._new(choice), {name for pod in pods for name in pod.requests}
        prices = {name: pool.layout.pool.price_per_hour or 0.0 for name, pool in self._pools.items()}
        price = sum(prices[_place_of(node)[0]] for node in nodes) if all(prices.values()) else 0.0
        room = sum((Counter(amounts(node["status"]["capacity"])) for node in nodes), Counter[str]())
        unasked = sum(amount for name, amount in room.items() if "/" in name and name not in asked)
        return choice.fit.evicts, -choice.fit.pods, price, unasked, room["cpu"]


def _offers(demand: Demand, pools: list[PoolOffers]) -> Iterator[Offer]:
    """In order of preference."""
    if demand.requires_topology and not demand.prefers_topology:
        yield _joined(pool.gaps(demand.pods) for pool in pools)
    if not demand.minds_topology:
        yield _joined(pool.even(demand.pods) for pool in pools)
    yield _joined(pool.everywhere(demand) for pool in pools)
    if demand.minds_topology:
        yield _joined(pool.even(demand.pods) for pool in pools)


def _joined(offers: Iterable[Offer]) -> Offer:
    return {name: node for offer in offers for name, node in offer.items()}


def _place_of(node: Manifest) -> tuple[str, str]:
    labels = node["metadata"]["labels"]
    return labels[POOL], labels.get(ZONE, "")
