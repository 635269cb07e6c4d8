"""Who can be spared once the preemptor's place is known."""

from collections.abc import Callable
from itertools import repeat
from operator import le

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import shapes_of
from scheduler.cache.columns import PlacedPod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.evaluator import Evaluator
from scheduler.preemption.victims import Victim


def blocks_any(evaluator: Evaluator, pods: list[Pod]) -> Callable[[list[PlacedPod]], bool]:
    """Whether a victim's pods could keep one of these off a node in another way than by taking its room."""
    by_labels = evaluator.plugins.read_anything
    kinds = {
        (pod.shape, by_labels and pod.label_key, pod.shape.has_claims and pod.uid): pod for pod in pods
    }.values()
    pairs = [(plugin, pod) for plugin in evaluator.plugins.blockable_filters for pod in kinds]
    return lambda placed: any(plugin.could_block(item.pod, pod) for item in placed for plugin, pod in pairs)


class _Slack:
    """The room that a placement would leave on its rows, in the resources that it requests there."""

    def __init__(self, snapshot: Snapshot, placement: list[PlacedPod]) -> None:
        names = {name for shape in shapes_of([item.pod for item in placement]) for name in shape.requests}
        columns = {name: (snapshot.allocatable(name), snapshot.requested(name)) for name in names}
        self._left: dict[int, dict[str, int]] = {}
        for item in placement:
            left = self._left.setdefault(row := item.row, {})
            for name, amount in item.pod.shape.requests.items():
                if name not in left:
                    allocatable, requested = columns[name]
                    left[name] = allocatable.item(row) - requested.item(row)
                left[name] -= amount

    def take(self, item: PlacedPod, sign: int = 1) -> bool:
        """Returns whether the pod's row has room still."""
        left, requests, fits = self._left.get(item.row, {}), item.pod.shape.requests, True
        for name in left:
            left[name] -= sign * requests.get(name, 0)
            fits &= left[name] >= 0
        return fits

    def admits(self, item: PlacedPod) -> bool:
        left = self._left.get(item.row, {})
        return all(map(le, map(item.pod.shape.requests.get, left, repeat(0)), left.values()))


def reprieve(evaluator: Evaluator, placement: list[PlacedPod], victims: list[Victim]) -> list[Victim]:
    """Puts back, in order, each victim that leaves the placement valid. Returns those that must go.

    The victims are out of the snapshot when it starts, and the placement is not in it.
    """
    stays = _reprieving(evaluator, placement)
    return [victim for victim in victims if not stays(victim.placed)]


def in_the_way(evaluator: Evaluator, placement: list[PlacedPod], removed: list[PlacedPod]) -> list[PlacedPod]:
    """`reprieve` for pods that leave by themselves: those of `removed` that the placement must wait for."""
    stays = _reprieving(evaluator, placement)
    return [item for item in removed if not stays([item])]


def _reprieving(evaluator: Evaluator, placement: list[PlacedPod]) -> Callable[[list[PlacedPod]], bool]:
    snapshot, slack = evaluator.snapshot, _Slack(evaluator.snapshot, placement)
    could_block = blocks_any(evaluator, [item.pod for item in placement])

    def stays(placed: list[PlacedPod]) -> bool:
        if not all(map(slack.admits, placed)):
            return False
        mark, fits = snapshot.mark(), True
        for item in placed:
            snapshot.add(item.pod, item.row, item.presence)
            fits &= slack.take(item)
        if fits and could_block(placed):
            before_trial = snapshot.mark()
            fits = evaluator.place_as_given([(item.pod, item.row) for item in placement])
            snapshot.rollback(before_trial)
        if not fits:
            snapshot.rollback(mark)
            for item in placed:
                slack.take(item, -1)
        return fits

    return stays
