"""The pods of one role, counted as they change, so that nothing has to look at all of them."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Literal, get_args

import msgspec

from muster.controllers.ownership import exit_codes
from muster_core.model.resources import Manifest

# A pod that is "starting" has a node, and does not run yet.
State = Literal["waiting", "starting", "running", "succeeded", "failed", "terminating"]
STATES: tuple[State, ...] = get_args(State)
LIVE: tuple[State, ...] = ("waiting", "starting", "running")  # those that matter least first
ENDED: tuple[State, ...] = ("succeeded", "failed")
_COUNTED: tuple[State, ...] = (*LIVE, "succeeded")  # toward a gang's minimum
# On a pod: the hash of the template that it was made from. One from another cluster has none.
REVISION = "muster/revision"


class Member(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    slot: str  # what no other pod of the role may share: its name, or a daemon's node
    revision: str
    group: str  # the PodGroup that it joins in the way that `Gang` makes pods join, or ""
    state: State
    data: bytes

    def manifest(self) -> Manifest:
        return msgspec.json.decode(self.data, type=Manifest)

    def exit_codes(self) -> list[int]:
        return list(exit_codes(self.manifest()).values())


class Roster:
    def __init__(self) -> None:
        self.in_state: dict[State, dict[str, Member]] = {state: {} for state in STATES}  # by pod key
        self.in_slot: dict[str, dict[str, Member]] = {}
        self.touched: dict[str, None] = {}  # the slots that have changed since they were last in order
        self._revisions: Counter[str] = Counter()  # of live pods
        self._groups: Counter[str] = Counter()  # of those, and of the ones that have succeeded

    def count(self, *states: State) -> int:
        return sum(len(self.in_state[state]) for state in states)

    def members(self, *states: State) -> Iterator[Member]:
        return chain.from_iterable(self.in_state[state].values() for state in states)

    def state_of(self, slot: str) -> State | None:
        return next((member.state for member in self.in_slot.get(slot, {}).values()), None)

    def updated(self, revisions: tuple[str, ...]) -> int:
        """How many live pods have one of the revisions."""
        return sum(self._revisions[revision] for revision in revisions)

    def outside(self, group: str) -> int:
        """How many pods do their part without being in the group, as those from another cluster do."""
        return self.count(*_COUNTED) - self._groups[group]

    def add(self, member: Member) -> None:
        self.in_state[member.state][member.key] = member
        self.in_slot.setdefault(member.slot, {})[member.key] = member
        self.touched[member.slot] = None
        self._groups[member.group] += member.state in _COUNTED
        if member.state in LIVE:
            self._revisions[member.revision] += 1

    def remove(self, member: Member) -> None:
        del self.in_state[member.state][member.key]
        del self.in_slot[member.slot][member.key]
        if not self.in_slot[member.slot]:
            del self.in_slot[member.slot]
        self.touched[member.slot] = None
        self._groups[member.group] -= member.state in _COUNTED
        if member.state in LIVE:
            self._revisions[member.revision] -= 1
            if not self._revisions[member.revision]:
                del self._revisions[member.revision]
