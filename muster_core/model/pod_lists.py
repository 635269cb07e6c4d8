"""Questions about many pods. For `Alike` pods they cost as much as for one."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from operator import attrgetter

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape

_KEY = attrgetter("key")


class Alike(list[Pod]):
    """Pods of one `BulkWrite`, so all or none have a nominated node. Only a replay in lockstep has any.

    The list is shared: never change it. A slice is an ordinary list, which is slower and as correct.
    """

    @cached_property
    def by_key(self) -> "Alike":
        return Alike(sorted(self, key=_KEY))


def representatives(pods: list[Pod]) -> list[Pod]:
    """Enough of them to show all their shapes, labels and annotations, and whether any is nominated."""
    return pods[:1] if type(pods) is Alike else pods


def subset_of(pods: list[Pod], chosen: Iterable[Pod]) -> list[Pod]:
    """A list of the chosen, which is `Alike` if all the pods are."""
    return type(pods)(chosen)


def in_key_order(pods: list[Pod]) -> list[Pod]:
    return pods.by_key if type(pods) is Alike else sorted(pods, key=_KEY)


def shapes_of(pods: list[Pod]) -> Collection[Shape]:
    if type(pods) is Alike or len(pods) == 1:
        return (pods[0].shape,)
    return {pod.shape: None for pod in pods}


def nominated_nodes(pods: list[Pod]) -> list[str]:
    """Of those that have one."""
    if type(pods) is Alike and not pods[0].nominated_node:
        return []
    return [pod.nominated_node for pod in pods if pod.nominated_node]


@lru_cache(maxsize=1024)
def total_requests(*shapes: Shape) -> Mapping[str, int]:
    """Of one pod of each. The result is shared."""
    total: dict[str, int] = {}
    for shape in shapes:
        for resource, amount in shape.requests.items():
            total[resource] = total.get(resource, 0) + amount
    return total
