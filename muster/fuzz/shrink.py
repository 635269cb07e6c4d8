"""Makes a failing scenario smaller while it keeps failing the same way."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import parse_scenario
from muster.inputs.documents import to_plain
from muster_core.model.errors import BadInput

Place = tuple[str | int, ...]

MAX_ATTEMPTS = 400
# What an object can do without and stay valid.
_OPTIONAL = {
    "affinity",
    "topologySpreadConstraints",
    "nodeSelector",
    "tolerations",
    "ports",
    "initContainers",
    "overhead",
    "activeDeadlineSeconds",
    "taints",
    "schedulingConstraints",
    "disruptionMode",
    "muster/run-for",
    "muster/stop-takes",
    "muster/expected-runtime",
    "muster/preferred-topology",
}
_SIMPLEST_SETTINGS: tuple[tuple[Place, object], ...] = (
    (("schedulers",), 1),
    (("nodeAgents",), 1),
    (("queue", "order"), "priority"),
    (("scheduling", "reserveAfter"), None),
    (("apiServer", "watchWindow"), 100_000),
    (("featureGates", "AtomicGangBind"), True),
    (("featureGates", "DelayedPreemption"), True),
    (("featureGates", "OpportunisticBatching"), True),
    (("featureGates",), {}),
)


def shrink(scenario: Scenario, fails: Callable[[Scenario], bool], attempts: int = MAX_ATTEMPTS) -> Scenario:
    """Removes steps, objects, settings and fields, coarsest first, until none can go or attempts run out."""
    shrinker = _Shrinker(scenario, fails, attempts)
    before = None
    while before is not shrinker.best and shrinker.attempts > 0:
        before = shrinker.best
        shrinker.thin(("timeline",))
        for place, value in _SIMPLEST_SETTINGS:
            shrinker.try_value(("cluster", *place), value)
        for index in range(len(shrinker.plain.get("timeline", ()))):
            shrinker.thin(("timeline", index, "apply"))
        shrinker.thin(("manifests",))
        for name in dict.fromkeys(place[-1] for place in _optional_places(shrinker.plain, ())):
            places = [place for place in _optional_places(shrinker.plain, ()) if place[-1] == name]
            if not shrinker.try_without(places) and len(places) > 1:
                for place in places:
                    shrinker.try_without([place])
    return shrinker.best


class _Shrinker:
    def __init__(self, scenario: Scenario, fails: Callable[[Scenario], bool], attempts: int) -> None:
        self.best = scenario
        self.plain: dict[str, Any] = to_plain(scenario)
        self.attempts = attempts
        self._fails = fails

    def thin(self, place: Place) -> None:
        """Takes runs of items out of a list, halving their length."""
        length = len(_at(self.plain, place) or ()) // 2
        while length:
            start = 0
            while start < len(items := _at(self.plain, place)):
                if not self.try_value(place, items[:start] + items[start + length :]):
                    start += length
            length //= 2

    def try_value(self, place: Place, value: object) -> bool:
        candidate = deepcopy(self.plain)
        parent = _at(candidate, place[:-1])
        if parent is None or parent.get(place[-1], value) == value:
            return False
        parent[place[-1]] = value
        return self._try(candidate)

    def try_without(self, places: list[Place]) -> bool:
        candidate = deepcopy(self.plain)
        for place in places:
            del _at(candidate, place[:-1])[place[-1]]
        return self._try(candidate)

    def _try(self, candidate: dict[str, Any]) -> bool:
        if self.attempts <= 0:
            return False
        try:
            # A step whose object has been taken out would make a file that `muster run` refuses.
            scenario = parse_scenario(candidate, "scenario")
        except BadInput:
            return False
        self.attempts -= 1
        if not self._fails(scenario):
            return False
        self.best, self.plain = scenario, candidate
        return True


def _at(data: Any, place: Place) -> Any:
    for step in place:
        if data is not None:
            data = data[step] if isinstance(step, int) else data.get(step)
    return data


def _optional_places(data: object, place: Place) -> Iterator[Place]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _optional_places(item, (*place, index))
    elif isinstance(data, dict):
        for name, value in data.items():
            if name in _OPTIONAL:
                yield (*place, name)
            elif name != "merge":
                yield from _optional_places(value, (*place, name))
