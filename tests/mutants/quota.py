"""The mutants of quota: see catalog.py."""

from functools import partial

from tests.mutants.mutant import Mutant

_MODEL = "muster_core/model/quota"
_PLUGINS = "scheduler/plugins/quota"
_Mutant = partial(Mutant, first_seed=1_000_000)  # From there on, every seed has queues.

QUOTA = [
    _Mutant(
        "a borrowing limit is ignored",
        f"{_MODEL}/accounts.py",
        "above = min(above, quota + limit - max(used, kept))",
        "pass",
    ),
    _Mutant(
        "quota is lent beyond its lending limit",
        f"{_MODEL}/accounts.py",
        "0 if account.spec.stop else limits.lending",
        "0 if account.spec.stop else None",
    ),
    _Mutant(
        "a terminating pod holds no quota",
        f"{_MODEL}/ledger.py",
        "if stage is not Stage.NOMINATED:",
        "if stage is Stage.RUNNING:",
    ),
    _Mutant(
        "a pod may run outside its flavor",
        f"{_MODEL}/asks.py",
        "node_selector=shape.node_selector + selector,",
        "node_selector=shape.node_selector,",
    ),
    _Mutant(
        "quota is not rechecked against other schedulers",
        "muster_core/commit/recheck.py",
        "check_admissions(plan, proposal.pods, proposal.victims, sent, quotas)",
        "pass",
    ),
    _Mutant(
        "a queue reclaims from any priority, whatever its policy",
        f"{_MODEL}/victims.py",
        "return policy == ANY or workload.priority < route.priority",
        "return workload.account is not self._account or workload.priority < route.priority",
    ),
    _Mutant(
        "a borrower evicts as an owner does",
        f"{_MODEL}/fair_victims.py",
        "if queue is self._account or is_owner:",
        "if True:",
    ),
    _Mutant(
        "victims of quota that are not needed are not put back",
        f"{_MODEL}/victims.py",
        "if victim.workload in self._must_go or not self.fits(may_borrow=may_borrow):",
        "if True:",
    ),
    _Mutant(
        "others may take the quota that a preemptor has freed",
        f"{_MODEL}/outlook.py",
        "if key not in own",
        "if False",
    ),
    _Mutant(
        "a queued gang is evicted pod by pod",
        "muster_core/model/state.py",
        "(queued and item.min_count)",
        "False",
    ),
    _Mutant(
        "freed quota gives nobody a turn",
        f"{_PLUGINS}/turns.py",
        "self._rounds.pop(account.root, None)",
        "pass",
    ),
    _Mutant(
        "only the first flavor with quota is tried on nodes",
        f"{_MODEL}/assignment.py",
        "for pick in found.picks]",
        "for pick in ()]",
    ),
    _Mutant(
        "an owner cannot reclaim",
        f"{_MODEL}/victims.py",
        "entitled.append(_Candidate(item, cohort, RECLAIM, True))",
        "pass",
    ),
]
