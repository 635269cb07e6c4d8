"""The status of each kind of queue, with the fields and reasons that its own controller gives it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from muster.controllers.queued import UNMODELLED
from muster.controllers.workloads.status import condition
from muster_core.model.quantity import format_amount
from muster_core.model.quota.accounts import Account, Workload
from muster_core.model.quota.specs import FlavorResource, LocalQueue
from muster_core.model.resources import Manifest

_LARGEST_SHARE = 2**63 - 1  # of a borrower whose weight is 0


def weighted_share(account: Account) -> int:
    share = account.share().weighted
    return _LARGEST_SHARE if share >= _LARGEST_SHARE else math.ceil(share)


def of_cluster_queue(account: Account, pending: int, *, fair_sharing: bool) -> Manifest:
    def used(key: FlavorResource) -> dict[str, int]:
        return {"total": account.usage.get(key, 0), "borrowed": account.borrowed(key)}

    active = condition("Active", True, "Ready", "Can admit new workloads")
    if inactive := account.inactive:
        active = condition("Active", False, inactive.reason, f"Can't admit new workloads: {inactive.message}")
    return {
        **_counts(pending, len(account.workloads), _by_flavor(account, used)),
        **of_cohort(account, fair_sharing=fair_sharing),
        "conditions": [active, unmodelled(account.spec.unmodelled)],
    }


def of_cohort(account: Account, *, fair_sharing: bool) -> Manifest:
    return {"fairSharing": {"weightedShare": weighted_share(account)} if fair_sharing else None}


def of_local_queue(
    local: LocalQueue, account: Account | None, pending: int, admitted: list[Workload]
) -> Manifest:
    if local.stop:
        active = condition("Active", False, "Stopped", "LocalQueue is stopped")
    elif account is None:
        why = f'ClusterQueue "{local.cluster_queue}" does not exist'
        active = condition("Active", False, "ClusterQueueDoesNotExist", why)
    elif account.inactive:
        why = f'ClusterQueue "{account.name}" is inactive: {account.inactive.message}'
        active = condition("Active", False, "ClusterQueueIsInactive", why)
    else:
        active = condition("Active", True, "Ready", "Can submit new workloads to localQueue")
    usage: Counter[FlavorResource] = Counter()
    for workload in admitted:
        usage.update(workload.usage)
    flavors = _by_flavor(account, lambda key: {"total": usage[key]}) if account else []
    return _counts(pending, len(admitted), flavors) | {"conditions": [active]}


def of_volcano_queue(account: Account, pending: int) -> Manifest:
    """For a queue with children, `account` is their cohort."""
    allocated: Counter[str] = Counter()
    for queue in account.queues:
        allocated.update({name: used for (_, name), used in queue.usage.items() if used})
    inactive = account.inactive
    return {
        "allocated": {name: format_amount(name, used) for name, used in allocated.items()} or None,
        "pending": pending,
        "running": sum(len(queue.workloads) for queue in account.queues),
        "conditions": [
            condition("Active", False, *inactive) if inactive else condition("Active", None),
            unmodelled(account.spec.unmodelled),
        ],
    }


def unmodelled(fields: Iterable[str]) -> Manifest:
    if names := ", ".join(fields):
        return condition(UNMODELLED, True, "FieldsIgnored", f"Muster does not model {names}")
    return condition(UNMODELLED, None)


def _counts(pending: int, admitted: int, flavors: list[Manifest]) -> Manifest:
    """Quota is reserved in the commit that admits, so the two are always equal."""
    return {
        "pendingWorkloads": pending,
        **dict.fromkeys(("reservingWorkloads", "admittedWorkloads"), admitted),
        **dict.fromkeys(("flavorsReservation", "flavorsUsage"), flavors or None),
    }


def _by_flavor(account: Account, amounts: Callable[[FlavorResource], dict[str, int]]) -> list[Manifest]:
    def entry(flavor: str, name: str) -> Manifest:
        found = amounts((flavor, name))
        return {"name": name} | {field: format_amount(name, value) for field, value in found.items()}

    return [
        {"name": flavor, "resources": [entry(flavor, name) for name in group.resources]}
        for group in account.spec.groups
        for flavor in group.flavors
    ]
