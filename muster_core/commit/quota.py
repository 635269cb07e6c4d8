"""The part of the recheck that keeps two schedulers, or one with an old snapshot, from overspending."""

from collections.abc import Sequence

from muster_core.commit.refusals import Guard, stale
from muster_core.model.amendment import NO_AMENDMENT
from muster_core.model.pod import Pod
from muster_core.model.quota.accounts import Account, Holding
from muster_core.model.quota.ledger import add_to, supposing
from muster_core.model.quota.outlook import Outlook
from muster_core.model.quota.quotas import Quotas, describe
from muster_core.model.quota.record import admission_of
from muster_core.model.quota.specs import Usage
from muster_core.rpc.plans import Plan


def check_admissions(
    plan: Plan, pods: Sequence[Pod], victims: Sequence[Pod], sent: Sequence[Pod], quotas: Quotas
) -> None:
    """`sent` are pods whose binds are under way, with their amendments. Raises Refused."""
    wanted: dict[str, Usage] = {}
    decided_s = 0.0
    for pod in pods:
        if (admission := admission_of(plan.amendments.get(pod.key, NO_AMENDMENT))) is not None:
            add_to(wanted.setdefault(admission.queue, {}), admission.usage(pod))
            decided_s = admission.at / 1e6
    on_their_way = [
        (quotas.accounts[admission.queue], admission.usage(pod))
        for pod in sent
        if (admission := admission_of(pod)) is not None and admission.queue in quotas.accounts
    ]
    holdings, own = quotas.ledger.holdings, {pod.key for pod in (*pods, *sent)}
    evicted = [holdings[pod.key] for pod in victims if pod.key in holdings]
    for name, usage in wanted.items():
        account = quotas.accounts.get(name)
        if account is None or account.inactive:
            raise stale(Guard.QUOTA, f"{describe(name)} is gone or inactive")
        with supposing(on_their_way):
            if plan.places and not account.fits(usage):
                raise stale(Guard.QUOTA, f"{describe(name)} has too little quota left")
            with Outlook(account.root, decided_s, own):
                _check_still_borrowing(account, evicted, quotas)
                with supposing(((quotas.accounts[item.admission.queue], item.usage) for item in evicted), -1):
                    if not account.fits(usage):
                        raise stale(Guard.QUOTA, f"the quota of {describe(name)} is promised to another")


def _check_still_borrowing(preemptor: Account, evicted: list[Holding], quotas: Quotas) -> None:
    """Another queue must borrow until the last of its workloads is taken, whichever that is."""
    by_queue: dict[Account, dict[str, Usage]] = {}
    for item in evicted:
        if (queue := quotas.accounts[item.admission.queue]) is not preemptor:
            add_to(by_queue.setdefault(queue, {}).setdefault(item.admission.workload, {}), item.usage)
    for queue, workloads in by_queue.items():
        with supposing(((queue, usage) for usage in workloads.values()), -1):
            if not any(
                queue.borrowed(key, last.get(key, 0)) for last in workloads.values() for key in queue.quota
            ):
                raise stale(
                    Guard.QUOTA, f"{describe(queue.name)} no longer borrows what would be taken from it"
                )
