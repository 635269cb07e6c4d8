"""The writes that bring one role's pods to what its plan asks, at the cost of what has changed."""

from collections.abc import Iterable, Mapping
from itertools import chain, count, islice

import msgspec

from muster.controllers.names import Suffixes
from muster.controllers.ownership import controlled_by, owned
from muster.controllers.queued import queue_labels
from muster.controllers.workloads.plan import Role
from muster.controllers.workloads.roster import ENDED, LIVE, REVISION, Member, Roster
from muster_core.model import resources
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.batches import BATCH_BYTES
from muster_core.rpc.generated.apiserver_pb2 import Operation

MAX_WRITES = 2000  # on their way at once for one workload; fewer if they are large
_MAX_STEM = 57  # as `generateName` cuts it


class Writes:
    """What one reconcile of a workload asks for."""

    def __init__(self, owner: Manifest, objects: Mapping[str, Mapping[str, bytes]], retries: bool) -> None:
        self.owner = owner
        self.namespace: str = owner["metadata"]["namespace"]
        self.retries = retries  # whether a failed pod may be replaced now
        self.operations: list[Operation] = []
        self._objects = objects
        self._bytes = 0

    @property
    def full(self) -> bool:
        return len(self.operations) >= MAX_WRITES or self._bytes >= BATCH_BYTES

    def add(self, operation: Operation) -> None:
        self.operations.append(operation)
        self._bytes += len(operation.body)

    def delete(self, members: Iterable[Member]) -> None:
        for member in islice(members, max(0, MAX_WRITES - len(self.operations))):
            self.add(operations.delete(resources.PODS, member.key, member.uid))

    def is_taken(self, resource: str, name: str) -> bool:
        return f"{self.namespace}/{name}" in self._objects[resource]

    def adopt(self, resource: str, name: str) -> None:
        """Takes an object that has the wanted name and no owner, as an orphaning deletion leaves it."""
        key = f"{self.namespace}/{name}"
        metadata = msgspec.json.decode(self._objects[resource][key])["metadata"]
        if not metadata.get("ownerReferences") and "deletionTimestamp" not in metadata:
            changes = {
                "ownerReferences": controlled_by(self.owner),
                "resourceVersion": metadata["resourceVersion"],
            }
            self.add(operations.patch(resource, key, {"metadata": changes}, metadata["uid"]))


class Syncer:
    """Remembers only what saves work, or smooths over a lagging view."""

    def __init__(self, role: Role, roster: Roster, owner: Manifest, role_label: str) -> None:
        self._role = role
        self._roster = roster
        self._prefix = role.prefix or f"{owner['metadata']['name']}-{role.name}"
        self._labels = {role_label: role.name} if role_label else {}
        self._asked_for: object = None
        self._creates: dict[str, list[Operation]] = {}  # by slot, until the pod shows up

    def sync(self, role: Role, writes: Writes) -> None:
        self._role = role
        generation = writes.owner["metadata"].get("generation")
        asked_for = (generation, role.count, role.first, role.revisions, role.replaces_ended)
        if asked_for != self._asked_for:
            self._asked_for = asked_for
            self._creates.clear()
            self._start_over()
        self._sync(writes)

    def _start_over(self) -> None:
        """Called when the role asks for something else."""

    def _sync(self, writes: Writes) -> None:
        raise NotImplementedError

    def _create(self, slot: str, name: str, identity: str, writes: Writes) -> None:
        if slot not in self._creates:
            role, given = self._role, self._role.template.get("metadata") or {}
            pod = owned(writes.owner, resources.PODS, name, dict(role.template["spec"]))
            revision = {REVISION: role.revisions[0]} if role.revisions else {}
            pod["metadata"]["labels"] = (
                (given.get("labels") or {}) | queue_labels(writes.owner) | self._labels
            )
            pod["metadata"]["annotations"] = (given.get("annotations") or {}) | revision
            needs = role.complete(pod, identity) if role.complete else None
            pod["metadata"] = {field: value for field, value in pod["metadata"].items() if value}
            self._creates[slot] = [*map(operations.create, needs or ()), operations.create(pod)]
        for operation in self._creates[slot]:
            writes.add(operation)

    def _generated_name(self, suffix: str) -> str:
        return f"{self._prefix[:_MAX_STEM].rstrip('.')}-{suffix}"


class Interchangeable(Syncer):
    """Pods with generated names, of which only the number matters."""

    def __init__(self, role: Role, roster: Roster, owner: Manifest, role_label: str) -> None:
        super().__init__(role, roster, owner, role_label)
        self._suffixes = Suffixes(f"{owner['metadata']['uid']}/{role.name}")
        self._next_serial = 0
        # A create that was withdrawn may still land, so its name is the first to be used again.
        self._unseen: dict[str, None] = {}
        self._leaving: dict[str, None] = {}  # pod keys; choosing anew each time could delete too many

    def _sync(self, writes: Writes) -> None:
        role, roster = self._role, self._roster
        for name in list(self._unseen):
            if name in roster.touched or writes.is_taken(resources.PODS, name):
                del self._unseen[name]
                self._creates.pop(name, None)
        roster.touched.clear()
        room = role.count - roster.count(*LIVE)
        if role.replaces_ended:
            writes.delete(roster.members(*ENDED) if writes.retries else roster.members("succeeded"))
            missing = room - (0 if writes.retries else roster.count("failed"))
        else:
            missing = room - roster.count(*ENDED)
        self._shed(min(-room, MAX_WRITES), writes)
        for name in islice(
            chain(list(self._unseen), iter(lambda: self._new_name(writes), "")), max(0, missing)
        ):
            if writes.full:
                break
            self._create(name, name, "", writes)

    def _new_name(self, writes: Writes) -> str:
        while True:
            name = self._generated_name(self._suffixes.of(self._next_serial))
            self._next_serial += 1
            if not writes.is_taken(resources.PODS, name):
                self._unseen[name] = None
                return name

    def _shed(self, surplus: int, writes: Writes) -> None:
        live = [self._roster.in_state[state] for state in LIVE]
        named = (f"{writes.namespace}/{name}" for name in self._role.leave_first)
        chosen: dict[str, Member] = {}
        for key in chain(self._leaving, named, *map(reversed, live)):
            if len(chosen) >= surplus:
                break
            for members in live:
                if key in members:
                    chosen[key] = members[key]
        self._leaving = dict.fromkeys(chosen)
        writes.delete(chosen.values())


class Slotted(Syncer):
    """At most one pod in each slot. A new pod waits until the old one has gone."""

    def __init__(self, role: Role, roster: Roster, owner: Manifest, role_label: str) -> None:
        super().__init__(role, roster, owner, role_label)
        self._outdated: list[str] = []  # slots, the next to be updated last
        self._is_listed: set[str] = set()

    def _may_stay(self, slot: str) -> bool:
        raise NotImplementedError

    def _fill(self, slot: str, writes: Writes) -> None:
        """Creates the pod of an empty slot, if one is due."""
        raise NotImplementedError

    def _rank(self, slot: str) -> int:
        """Updates go from the highest down to `rolls_from`."""
        return 0

    def _start_over(self) -> None:
        self._roster.touched |= dict.fromkeys(self._roster.in_slot)

    def _sync(self, writes: Writes) -> None:
        in_order, listed = [], len(self._outdated)
        for slot in self._roster.touched:
            if writes.full:
                break
            before = len(writes.operations)
            self._tidy(slot, writes)
            retried_later = not writes.retries and self._roster.state_of(slot) == "failed"
            if len(writes.operations) == before and not retried_later:
                in_order.append(slot)
        for slot in in_order:
            del self._roster.touched[slot]
            self._creates.pop(slot, None)
        if len(self._outdated) > listed:
            self._outdated.sort(key=self._rank)
        self._roll(writes)

    def _tidy(self, slot: str, writes: Writes) -> None:
        members = self._roster.in_slot.get(slot)
        if not members:
            self._fill(slot, writes)
            return
        staying = [member for member in members.values() if member.state != "terminating"]
        if not self._may_stay(slot):
            self._vacate(staying, writes)
        elif staying:
            best, *twins = sorted(staying, key=lambda member: (member.state != "running", member.key))
            writes.delete([*twins, best] if self._is_replaced(best, writes) else twins)
            if self._is_outdated(best) and slot not in self._is_listed:
                self._is_listed.add(slot)
                self._outdated.append(slot)

    def _vacate(self, members: list[Member], writes: Writes) -> None:
        writes.delete(members)

    def _is_replaced(self, member: Member, writes: Writes) -> bool:
        if member.state in ENDED:
            return self._role.replaces_ended and (writes.retries or member.state == "succeeded")
        return member.state != "running" and self._is_outdated(member)  # It serves nobody yet.

    def _is_outdated(self, member: Member) -> bool:
        role = self._role
        rolling = role.rolls is not None and self._rank(member.slot) >= role.rolls_from
        return rolling and member.revision not in role.revisions

    def _roll(self, writes: Writes) -> None:
        due: dict[str, list[Member]] = {}
        while self._outdated and len(due) < min(self._role.rolls or 0, MAX_WRITES):
            slot = self._outdated.pop()
            members = self._roster.in_slot.get(slot, {}).values()
            if old := [one for one in members if one.state == "running" and self._is_outdated(one)]:
                due[slot] = old
            else:
                self._is_listed.remove(slot)
        self._outdated += reversed(due)
        writes.delete(chain.from_iterable(due.values()))


class Numbered(Slotted):
    """A slot is a pod's name, which ends in its ordinal."""

    def _start_over(self) -> None:
        super()._start_over()
        self._roster.touched |= dict.fromkeys(map(self._name, self._due_ordinals()))

    def _due_ordinals(self) -> range:
        return range(self._role.first, self._role.first + self._role.count)

    def _name(self, ordinal: int) -> str:
        return f"{self._prefix}-{ordinal}"

    def _rank(self, slot: str) -> int:
        ordinal = slot.removeprefix(f"{self._prefix}-")
        return int(ordinal) - self._role.first if ordinal.isdecimal() else -1

    def _may_stay(self, slot: str) -> bool:
        return 0 <= self._rank(slot) < self._role.count

    def _fill(self, slot: str, writes: Writes) -> None:
        if (ordinal := self._rank(slot) + self._role.first) not in self._due_ordinals():
            return
        if writes.is_taken(resources.PODS, slot):
            writes.adopt(resources.PODS, slot)
        self._create(slot, slot, str(ordinal), writes)  # If another's pod has the name, it is tried again.


class Ordered(Numbered):
    """One pod comes or goes at a time."""

    def __init__(self, role: Role, roster: Roster, owner: Manifest, role_label: str) -> None:
        super().__init__(role, roster, owner, role_label)
        self._running = 0  # how many of the first slots have a running pod
        self._surplus: list[str] = []  # slots, the highest last

    def _due_ordinals(self) -> range:
        return super()._due_ordinals()[self._running : self._running + 1]

    def _start_over(self) -> None:
        self._running, self._surplus = 0, []
        super()._start_over()

    def _vacate(self, members: list[Member], writes: Writes) -> None:
        self._surplus += [member.slot for member in members]

    def _sync(self, writes: Writes) -> None:
        role, roster, known = self._role, self._roster, len(self._surplus)
        ranks = (self._rank(slot) for slot in roster.touched if roster.state_of(slot) != "running")
        self._running = min([self._running, *(rank for rank in ranks if rank >= 0)])
        while (
            self._running < role.count
            and roster.state_of(self._name(role.first + self._running)) == "running"
        ):
            self._running += 1
        roster.touched |= dict.fromkeys(map(self._name, self._due_ordinals()))
        super()._sync(writes)
        if len(self._surplus) > known:
            self._surplus = sorted(dict.fromkeys(self._surplus), key=self._rank)
        while self._surplus and self._surplus[-1] not in roster.in_slot:
            self._surplus.pop()
        if self._surplus and self._running == role.count:
            members = roster.in_slot[self._surplus[-1]].values()
            writes.delete(member for member in members if member.state != "terminating")


class OnNodes(Slotted):
    """A slot is a node."""

    def __init__(self, role: Role, roster: Roster, owner: Manifest, role_label: str) -> None:
        super().__init__(role, roster, owner, role_label)
        assert role.nodes is not None
        self._nodes = role.nodes

    def _start_over(self) -> None:
        super()._start_over()
        self._roster.touched |= self._nodes.wanted

    def _sync(self, writes: Writes) -> None:
        self._roster.touched |= self._nodes.changed
        self._nodes.changed = {}
        super()._sync(writes)

    def _may_stay(self, slot: str) -> bool:
        return slot in self._nodes.wanted or slot in self._nodes.unwanted

    def _fill(self, slot: str, writes: Writes) -> None:
        """The node fixes the name, so that a restart cannot give it a second pod."""
        if slot not in self._nodes.wanted:
            return
        suffixes = Suffixes(f"{writes.owner['metadata']['uid']}/{slot}")
        names = (self._generated_name(suffixes.of(serial)) for serial in count())
        name = next(name for name in names if not writes.is_taken(resources.PODS, name))
        if name != self._generated_name(suffixes.of(0)):
            self._creates.pop(slot, None)  # Another node's pod may have taken the name since.
        self._create(slot, name, slot, writes)


def syncer_class(role: Role) -> type[Syncer]:
    if role.nodes is not None:
        return OnNodes
    if not role.numbered:
        return Interchangeable
    return Ordered if role.ordered else Numbered
