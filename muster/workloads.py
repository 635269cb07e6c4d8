"""Everything that a reader of a new kind of workload needs to import. docs/workloads.md is the guide."""

from muster.controllers.workloads.gang import Gang
from muster.controllers.workloads.plan import Plan, Reader, Role, Workload

__all__ = ["Gang", "Plan", "Reader", "Role", "Workload"]
