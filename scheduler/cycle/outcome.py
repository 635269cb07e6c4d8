"""What a cycle hands to the shell: a plan to commit, a failure to report, or both."""

from dataclasses import dataclass, field

import msgspec

from muster_core.model.pod import Pod
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.plans import Plan
from scheduler.framework.profile import Profile
from scheduler.framework.wake import Wake


@dataclass(slots=True)
class Miss:
    """Why an entry goes back to the queue."""

    result: Failure.Result.ValueType
    message: str = ""
    wake_on: Wake = Wake.ROOM
    plugins: list[str] = field(default_factory=list)
    retry_after_s: float = 0.0
    never_fits: bool = False
    costly: bool = False


class Decision(msgspec.Struct, eq=False, gc=False):
    entry: str
    version: int  # of the snapshot
    pods: list[Pod]  # those of the plan; without one, those that wait
    profile: Profile | None = None
    plan: Plan | None = None
    victims: list[Pod] | None = None
    miss: Miss | None = None  # with a plan: it holds or releases room, and the entry waits on
    leases: tuple[int, ...] = ()
    started_s: float = 0.0  # on `muster_core.rpc.clock.stopwatch`
