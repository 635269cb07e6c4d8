"""Room that is held for nominated pods. It is in the snapshot only while it binds the entry being tried."""

from dataclasses import dataclass, field

from muster_core.model.pod import NominationReason, Pod
from scheduler.cache.columns import HELD
from scheduler.cache.snapshot import Snapshot


@dataclass
class Claim:
    """One entry's nominated nodes."""

    priority: int
    hold: NominationReason
    pods: dict[str, tuple[Pod, str]] = field(default_factory=dict)  # by key, with the node
    active: bool = False


class Holds:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.claims: dict[str, Claim] = {}  # by entry
        self.entry_of: dict[str, str] = {}  # by pod key
        self.reservations = 0
        self._arranged_for: object = None

    def drop(self, key: str) -> None:
        entry = self.entry_of.pop(key)
        claim = self.claims[entry]
        self._activate(claim, False)
        del claim.pods[key]
        if not claim.pods:
            del self.claims[entry]
            self.reservations -= claim.hold.reservation
        self._arranged_for = None

    def add(self, entry: str, pod: Pod, node: str, hold: NominationReason) -> None:
        claim = self.claims.get(entry)
        if claim is None:
            claim = self.claims[entry] = Claim(pod.shape.priority, hold)
        else:
            self._activate(claim, False)
            self.reservations -= claim.hold.reservation
        claim.hold = hold
        self.reservations += hold.reservation
        claim.pods[pod.key] = (pod, node)
        self.entry_of[pod.key] = entry
        self._arranged_for = None

    def arrange(self, entry: str, priority: int, ends_at_s: float | None, *, polite: bool = False) -> bool:
        """Puts in the snapshot the room that this entry may not use. Returns whether any is reserved.

        That is what is held for equal and higher priorities or, when `polite`, for any. A reservation
        yields to work that `ends_at_s` no later than its gang could start.
        """
        situation = (entry if entry in self.claims else "", priority, ends_at_s, polite)
        if situation != self._arranged_for:
            self._arranged_for = situation
            for owner, claim in self.claims.items():
                binding = owner != entry and (
                    claim.priority >= priority or (polite and not claim.hold.reservation)
                )
                if (
                    claim.hold.reservation
                    and ends_at_s is not None
                    and ends_at_s <= claim.hold.expected_start_s
                ):
                    binding = False
                self._activate(claim, binding)
        return self.reservations > 0 and any(
            claim.active and claim.hold.reservation for claim in self.claims.values()
        )

    def _activate(self, claim: Claim, active: bool) -> None:
        if claim.active != active:
            claim.active = active
            for key, (pod, node) in claim.pods.items():
                self._snapshot.settle(key, pod if active else None, node, HELD)
