"""What the live page shows of each queue: its use from the stored objects, and the rest from its metrics."""

import math
import re
from collections import Counter
from typing import Any

from muster_core.model.devices.gpus import is_gpu
from muster_core.model.quantity import format_amount, unit_of
from muster_core.model.quota.accounts import Account
from muster_core.model.quota.quotas import Quotas

_SERIES = {
    "pending_workloads": "waiting",
    "evicted_workloads_total": "evicted",
    "admission_wait_time_seconds_count": "admitted",
    "admission_wait_time_seconds_sum": "waited",
}
# A thousand queues have some 40,000 samples, most of which a full parser would read for nothing.
_SAMPLE = re.compile(rf'^kueue_({"|".join(_SERIES)})\{{cluster_queue="([^"]*)".*\}} (\S+)$', re.MULTILINE)


def teams(quotas: Quotas, metrics: str | None) -> list[dict[str, Any]]:
    """`metrics` are the controllers'. Without them, a team's waits and evictions are None."""
    counts: dict[str, dict[str, float]] = {}
    for series, queue, value in _SAMPLE.findall(metrics or ""):
        counts.setdefault(queue, dict.fromkeys(_SERIES.values(), 0.0))[_SERIES[series]] += float(value)
    return [_team(account) | {"counts": counts.get(name)} for name, account in quotas.accounts.items()]


def _team(account: Account) -> dict[str, Any]:
    """Amounts are summed over the flavors. A team is measured by its GPUs if it has a quota of any."""
    used, quota = Counter[str](), Counter[str]()
    for key, limits in account.spec.limits.items():
        used[key[1]] += account.usage.get(key, 0)
        quota[key[1]] += limits.nominal
    gpus = [name for name in quota if is_gpu(name)]
    measured = gpus or (["cpu"] if "cpu" in quota else list(quota)[:1])
    borrowed = sum(
        account.borrowed(key) / unit_of(key[1]) for key in account.spec.limits if key[1] in measured
    )
    share = account.share().weighted
    return {
        "name": account.name,
        "cohort": account.spec.parent,
        "inactive": account.inactive.message if account.inactive else "",
        "unit": "GPUs" if gpus else "CPUs" if measured == ["cpu"] else "".join(measured),
        "used": sum(used[name] / unit_of(name) for name in measured),
        "quota": sum(quota[name] / unit_of(name) for name in measured),
        "borrowed": borrowed,
        "others": [
            f"{name} {format_amount(name, used[name])} of {format_amount(name, quota[name])}"
            for name in quota
            if name not in measured and (used[name] or quota[name])
        ],
        "weightedShare": math.ceil(share) if math.isfinite(share) else None,
        "running": len(account.workloads),
    }
