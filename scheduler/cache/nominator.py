"""The one owner of nominations: the nodes that are kept for a unit's pods while they wait.

A unit is nominated for its victims' room (preemption), or for room that will free up (a reservation).
The nomination is stored in its pods' status, so it outlives any process. The Nominator overlays that with
the changes that this scheduler has decided and not yet seen stored, and shows the result to the snapshot.
"""

from dataclasses import dataclass, field

from muster_core.model.pod import NominationReason, Pod
from scheduler.cache.columns import NOMINATED
from scheduler.cache.snapshot import Snapshot


def expires_at_s(reason: NominationReason, timeout_s: float) -> float:
    """When a preemptor stops waiting for its victims."""
    return reason.since_s + timeout_s


@dataclass
class Nomination:
    priority: int
    reason: NominationReason
    pods: dict[str, tuple[Pod, str]] = field(default_factory=dict)  # by key, with the node
    in_snapshot: bool = False

    @property
    def nodes(self) -> list[str]:
        return [node for _, node in self.pods.values()]


class Nominator:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.nominations: dict[str, Nomination] = {}  # by unit key
        self.unit_of: dict[str, str] = {}  # by pod key
        self.assumed: dict[str, tuple[str, NominationReason]] = {}  # by pod key; the node "" clears one
        self.reservations = 0
        self._shown_for: object = None

    def add(self, unit_key: str, pod: Pod) -> None:
        """Takes in a waiting pod's nomination: the assumed one, or else the stored one."""
        node, reason = self.assumed.get(pod.key) or (pod.nominated_node, pod.nomination_reason())
        if not node:
            return
        nomination = self.nominations.get(unit_key)
        if nomination is None:
            nomination = self.nominations[unit_key] = Nomination(pod.shape.priority, reason)
        else:
            self._show(nomination, False)
            self.reservations -= nomination.reason.reservation
        nomination.reason = reason
        self.reservations += reason.reservation
        nomination.pods[pod.key] = (pod, node)
        self.unit_of[pod.key] = unit_key
        self._shown_for = None

    def remove(self, pod_key: str) -> None:
        unit_key = self.unit_of.pop(pod_key)
        nomination = self.nominations[unit_key]
        self._show(nomination, False)
        del nomination.pods[pod_key]
        if not nomination.pods:
            del self.nominations[unit_key]
            self.reservations -= nomination.reason.reservation
        self._shown_for = None

    def show_to(
        self, unit_key: str, priority: int, ends_at_s: float | None, *, all_preemptors: bool = False
    ) -> bool:
        """Puts in the snapshot the nominated pods whose room this unit may not use.

        Those are the pods of equal or higher priority, and with `all_preemptors` any that wait for victims.
        A reservation yields to work that `ends_at_s` no later than its gang could start.
        Returns whether a reservation is among them.
        """
        viewer = (unit_key if unit_key in self.nominations else "", priority, ends_at_s, all_preemptors)
        if viewer != self._shown_for:
            self._shown_for = viewer
            for owner, nomination in self.nominations.items():
                reason = nomination.reason
                in_the_way = nomination.priority >= priority
                if not reason.reservation:
                    in_the_way |= all_preemptors
                elif ends_at_s is not None and ends_at_s <= reason.expected_start_s:
                    in_the_way = False
                self._show(nomination, in_the_way and owner != unit_key)
        return self.reservations > 0 and any(
            item.in_snapshot and item.reason.reservation for item in self.nominations.values()
        )

    def _show(self, nomination: Nomination, shown: bool) -> None:
        if nomination.in_snapshot != shown:
            nomination.in_snapshot = shown
            for key, (pod, node) in nomination.pods.items():
                self._snapshot.settle(key, pod if shown else None, node, NOMINATED)
