"""How a scheduling cycle ends: Bind, Nominate, Reserve or Fail.

The extension points called Bind and Reserve are other things: see framework/interface.py.
"""

from dataclasses import dataclass, field

import msgspec

from muster_core.model.pod import Pod
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.plans import Plan
from scheduler.framework import Wake
from scheduler.framework.profile import Profile


@dataclass(slots=True)
class Status:
    """Why a unit goes back to the queue, and what should bring it out again."""

    result: Failure.Result.ValueType
    message: str = ""
    wake_on: Wake = Wake.ROOM
    plugins: list[str] = field(default_factory=list)
    retry_after_s: float = 0.0
    never_fits: bool = False  # whatever ends or is evicted, so it has no use for a reservation
    costly: bool = False
    min_pods: int = 0  # it cannot start with fewer; 0 if it did not fail for lack of nodes
    slow_s: float = 0.0
    reason: str = "Unschedulable"  # of the condition


class _Timed(msgspec.Struct, kw_only=True, eq=False, gc=False):
    slow_s: float = 0.0  # how long the cycle took, if that was long


class _Outcome(_Timed):
    unit_key: str
    version: int  # of the snapshot
    pods: list[Pod]  # those of the plan; without one, those that wait


class Bind(_Outcome):
    """The pods fit now, and are assumed on their nodes."""

    profile: Profile
    plan: Plan


class Nominate(_Outcome):
    """The pods will fit once the victims have left. The plan evicts those, and keeps their room."""

    profile: Profile
    plan: Plan
    status: Status
    victims: list[Pod]


class Reserve(_Outcome):
    """The pods will fit once others have ended. The plan keeps the room as it frees up."""

    profile: Profile
    plan: Plan | None  # None if the unit has just this reservation already
    status: Status


class Fail(_Outcome):
    profile: Profile | None  # None if the unit was not even tried
    plan: Plan | None  # clears the unit's nomination, if it has one
    status: Status


Outcome = Bind | Nominate | Reserve | Fail
