"""Questions about many pods. For a cohort's pods they cost as much as for one."""

from collections.abc import Collection, Iterable
from operator import attrgetter

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape

_SHAPE = attrgetter("shape")


class Alike(list[Pod]):
    """Pods of one `Cohort`, so all or none have a nominated node. The list is shared: never change it."""


def samples(pods: list[Pod]) -> list[Pod]:
    """Enough of them to show all their shapes, labels and annotations, and whether any is nominated."""
    return pods[:1] if type(pods) is Alike else pods


def some_of(pods: list[Pod], chosen: Iterable[Pod]) -> list[Pod]:
    """A list of the chosen, which is `Alike` if all the pods are."""
    return type(pods)(chosen)


def shapes_of(pods: list[Pod]) -> Collection[Shape]:
    if type(pods) is Alike or len(pods) == 1:
        return (pods[0].shape,)
    return dict.fromkeys(map(_SHAPE, pods))


def nominated_nodes(pods: list[Pod]) -> list[str]:
    """Of those that have one."""
    if type(pods) is Alike and not pods[0].nominated_node:
        return []
    return [pod.nominated_node for pod in pods if pod.nominated_node]
