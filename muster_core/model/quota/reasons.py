"""Why a workload is evicted, in Kueue's words."""

from typing import NamedTuple

from muster_core.model.quota.accounts import Workload

IN_QUEUE = "InClusterQueue"
RECLAIM = "InCohortReclamation"
RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"


class Victim(NamedTuple):
    workload: Workload
    reason: str
