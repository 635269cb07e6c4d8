"""Parts of a unit, for when quota admits only some of its pods."""

from collections.abc import Mapping
from dataclasses import replace

from muster_core.model.pod import Pod
from scheduler.framework import Unit

_MAX_ORDERS = 4


def with_pods(unit: Unit, pods: Mapping[str, Pod]) -> Unit:
    """The unit with only these pods, which take the place of those with the same keys."""
    children = [with_pods(child, pods) for child in unit.children]
    waiting = [pods[pod.key] for pod in unit.waiting if pod.key in pods]
    return replace(
        unit, waiting=waiting, children=[child for child in children if child.pods and child.viable]
    )


def orders(pods: list[Pod]) -> list[list[Pod]]:
    """The orders in which to admit pods: the smallest first and, if they differ, each other kind first."""
    smallest_first = sorted(pods, key=_size)
    shapes = list(dict.fromkeys(pod.shape for pod in smallest_first))[:_MAX_ORDERS]
    return [
        [pod for pod in smallest_first if pod.shape is shape]
        + [pod for pod in smallest_first if pod.shape is not shape]
        for shape in shapes
    ]


def fewest_pods(unit: Unit) -> list[Pod]:
    """Some that bring a tree of groups or roles to its minimum or, if it is whole, one step further."""
    unit = unit if unit.need else unit.needing(1)
    if not unit.children:
        return sorted(unit.waiting, key=_size)[: unit.need]
    needed = sorted((child for child in unit.children if child.need), key=lambda child: child.min_pods)
    return [pod for child in needed[: unit.need] for pod in fewest_pods(child)]


def _size(pod: Pod) -> tuple[int, ...]:
    requests = pod.shape.requests
    extended = sum(amount for name, amount in requests.items() if "/" in name)
    return extended, requests.get("cpu", 0), requests.get("memory", 0)
