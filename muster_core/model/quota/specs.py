"""What queues, cohorts and flavors ask. The readers in kueue.py and volcano.py make these."""

from typing import NamedTuple

import msgspec

from muster_core.model.selectors import Selector, Taint, Toleration

# A flavor's name and a resource's: the thing that has a quota.
FlavorResource = tuple[str, str]
Usage = dict[FlavorResource, int]

NEVER = "Never"
ANY = "Any"
NEWER_EQUAL = "LowerOrNewerEqualPriority"
HOLD = "Hold"
HOLD_AND_DRAIN = "HoldAndDrain"


class Inactive(NamedTuple):
    """Why a queue admits nothing."""

    reason: str
    message: str


class Limits(NamedTuple):
    nominal: int = 0
    borrowing: int | None = None  # None: no limit
    lending: int | None = None


class ResourceGroup(NamedTuple):
    """Resources for which a pod gets the same flavor."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]  # in the order to try them


class QueueSpec(msgspec.Struct, frozen=True):
    """Of a ClusterQueue or, with only the first four fields and `invalid`, a cohort."""

    parent: str = ""
    limits: dict[FlavorResource, Limits] = {}
    groups: tuple[ResourceGroup, ...] = ()
    weight: float = 1.0
    namespaces: Selector | None = ()
    strict: bool = False  # nothing passes the first workload that waits
    stop: str = ""  # HOLD or HOLD_AND_DRAIN
    within_queue: str = NEVER
    reclaim: str = NEVER
    preempts_to_borrow: bool = False
    borrow_threshold: int | None = None  # the highest priority that it then preempts
    stops_at_borrowing: bool = True  # these three are its flavorFungibility
    stops_at_preempting: bool = False
    prefers_preempting: bool = False
    by_recent_use: bool = False  # its LocalQueues take turns by what they have used
    reclaimable: bool = True
    shares_fairly: bool = False  # whatever the cluster's setting
    admits_uncovered: bool = False  # a resource that it has no quota for is unlimited, not forbidden
    capacity: dict[str, int] = {}  # of a root without limits: what shares are measured against
    unmodelled: tuple[str, ...] = ()  # the fields that are set and have no effect
    invalid: Inactive | None = None

    @property
    def preempts(self) -> bool:
        return self.within_queue != NEVER or self.reclaim != NEVER


class LocalQueue(NamedTuple):
    cluster_queue: str
    stop: str = ""
    weight: float = 1.0


class Flavor(msgspec.Struct, frozen=True):
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""
