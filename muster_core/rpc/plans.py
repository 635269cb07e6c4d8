"""What one scheduling cycle decided, and how many such plans travel as one CommitRequest."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

import msgspec

from muster_core.model.amendment import Amendment
from muster_core.model.claims import Claim
from muster_core.model.errors import bad_request
from muster_core.model.pod import RELEASED, ROOM_HELD
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time
from muster_core.rpc.generated.apiserver_pb2 import CommitRequest, ObjectClaim, Particulars, Victim

_PLACING = (Particulars.BIND, Particulars.CLAIM)
_decode_fields = msgspec.json.Decoder(Manifest).decode
_decode_amendments = msgspec.json.Decoder(dict[str, Amendment]).decode
NO_AMENDMENTS: Mapping[str, Amendment] = MappingProxyType({})


class Plan(msgspec.Struct, gc=False):
    """proto/apiserver.proto describes the fields."""

    BIND: ClassVar = Particulars.BIND
    NOMINATE: ClassVar = Particulars.NOMINATE
    RESERVE: ClassVar = Particulars.RESERVE
    CLAIM: ClassVar = Particulars.CLAIM

    entry: str
    snapshot_version: int
    pods: list[str]
    uids: list[str]
    nodes: list[str]
    whole: bool = False
    dependent: bool = False
    action: Particulars.Action.ValueType = Particulars.BIND
    victims: Sequence[Victim] = ()
    binding: str = ""
    expected_start_s: float = 0.0
    note: str = ""
    claims: Sequence[Claim] = ()
    amendments: Mapping[str, Amendment] = NO_AMENDMENTS  # by pod key

    @property
    def places(self) -> bool:
        """Whether its pods take their nodes now. Otherwise it makes or clears nominations."""
        return self.action in _PLACING

    def amendments_of(self, key: str) -> Mapping[str, Amendment]:
        """For a plan of that pod alone."""
        return {key: self.amendments[key]} if key in self.amendments else NO_AMENDMENTS

    def reasons(self) -> dict[str, str]:
        """By key, for the victims that do not go for their lower priority."""
        return {victim.pod: victim.reason for victim in self.victims if victim.reason}

    def nominations(self, now: str) -> list[Manifest]:
        """For each pod, the changes to its status that set or clear its nomination."""
        conditions = [self._nomination_condition(now)]
        return [
            {"nominatedNodeName": node, "conditions": conditions} if node else RELEASED for node in self.nodes
        ]

    def _nomination_condition(self, now: str) -> Manifest:
        names = [victim.pod for victim in self.victims]
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        reason, message = (
            "Preemption",
            f"waiting for {', '.join(names[:5]) or 'terminating pods'}{more} to leave",
        )
        if self.action == Plan.RESERVE:
            reason, message = "Reservation", "reserving room as it frees up"
        return {
            "type": ROOM_HELD,
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": now,
            "lastProbeTime": format_time(self.expected_start_s) if self.expected_start_s else None,
        }


def to_request(session: str, plans: Sequence[Plan]) -> CommitRequest:
    return CommitRequest(
        session=session,
        entries=[plan.entry for plan in plans],
        snapshot_versions=[plan.snapshot_version for plan in plans],
        sizes=[len(plan.pods) for plan in plans],
        whole=[plan.whole for plan in plans],
        dependent=[plan.dependent for plan in plans],
        pods=[key for plan in plans for key in plan.pods],
        uids=[uid for plan in plans for uid in plan.uids],
        nodes=[node for plan in plans for node in plan.nodes],
        particulars=[
            Particulars(
                index=index,
                action=plan.action,
                victims=plan.victims,
                binding=plan.binding,
                expected_start_s=plan.expected_start_s,
                note=plan.note,
                claims=map(_encoded, plan.claims),
                amendments=msgspec.json.encode(plan.amendments) if plan.amendments else b"",
            )
            for index, plan in enumerate(plans)
            if plan.action or plan.binding or plan.note or plan.claims or plan.amendments
        ],
    )


def plans_of(request: CommitRequest) -> list[Plan]:
    """Raises ApiError if the request's columns do not line up."""
    sizes, pods, uids, nodes = request.sizes[:], request.pods[:], request.uids[:], request.nodes[:]
    columns = (request.entries[:], request.snapshot_versions[:], request.whole[:], request.dependent[:])
    if not (all(sizes) and sum(sizes) == len(pods) == len(uids) == len(nodes)):
        raise bad_request("a plan needs as many pods, uids and nodes as its size, which is at least one")
    if any(len(column) != len(sizes) for column in columns) or any(
        more.index >= len(sizes) for more in request.particulars
    ):
        raise bad_request("the plans' columns differ in length")
    plans, end = [], 0
    for size, entry, version, whole, dependent in zip(sizes, *columns, strict=True):
        start, end = end, end + size
        plans.append(
            Plan(entry, version, pods[start:end], uids[start:end], nodes[start:end], whole, dependent)
        )
    for more in request.particulars:
        plan = plans[more.index]
        plan.action, plan.victims, plan.binding = more.action, more.victims[:], more.binding
        plan.expected_start_s, plan.note = more.expected_start_s, more.note
        plan.claims = [_decoded(claim) for claim in more.claims]
        if more.amendments:
            try:
                plan.amendments = _decode_amendments(more.amendments)
            except (msgspec.DecodeError, RecursionError) as error:
                raise bad_request(f"the amendments of {plan.entry} are malformed: {error}") from None
    return plans


def _encoded(claim: Claim) -> ObjectClaim:
    patch, expect = msgspec.json.encode(claim.patch), msgspec.json.encode(claim.expect)
    return ObjectClaim(
        resource=claim.resource,
        key=claim.key,
        uid=claim.uid,
        patch=patch,
        expect=expect,
        if_present=claim.if_present,
    )


def _decoded(claim: ObjectClaim) -> Claim:
    try:
        patch, expect = _decode_fields(claim.patch or b"{}"), _decode_fields(claim.expect or b"{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise bad_request(f"the claim on {claim.resource} {claim.key} is malformed: {error}") from None
    return Claim(claim.resource, claim.key, claim.uid, patch, expect, if_present=claim.if_present)
