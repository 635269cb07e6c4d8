"""Says why a workload waits for quota. Call within an `Outlook`."""

from functools import partial

from muster_core.model.quantity import format_amount
from muster_core.model.quota import volcano
from muster_core.model.quota.accounts import Account
from muster_core.model.quota.asks import Ask
from muster_core.model.quota.quotas import describe
from muster_core.model.quota.specs import FlavorResource, Usage

WAITING_FOR_QUOTA = "WaitingForQuota"  # the reason of the condition
_MAX_NAMED = 3


def over_quota(account: Account, ask: Ask) -> str:
    """For an ask that has no `problem`, and that cannot be admitted."""
    so_far: Usage = {}
    for choice in (choice for pod_set in ask.pod_sets for choice in pod_set.choices):
        shortages = []
        for flavor in choice.flavors:
            wanted = {
                (flavor, name): so_far.get((flavor, name), 0) + amount
                for name, amount in choice.amounts.items()
            }
            short = [key for key, amount in wanted.items() if amount > account.available(key)]
            if not short:
                so_far |= wanted
                break
            key = max(short, key=lambda key: "/" in key[1])  # GPUs say more than the memory beside them.
            shortages.append(_shortage(account, key, wanted[key]))
        else:
            return ". Also ".join(shortages[:_MAX_NAMED])
    return f"waiting for terminating pods to give quota back to {describe(account.name)}"


def _shortage(account: Account, key: FlavorResource, amount: int) -> str:
    flavor, resource = key
    show = partial(format_amount, resource)
    where = describe(account.name)
    if any(flavor in group.flavors and len(group.flavors) > 1 for group in account.spec.groups):
        where += f', flavor "{flavor}"'
    free, used, own = max(account.available(key), 0), account.usage.get(key, 0), account.quota.get(key, 0)
    text = (
        f"over quota by {show(amount - free)} {resource} in {where}: it needs {show(amount)}, and the queue"
    )
    if amount > (most := account.most(key)):
        return f"{text} can never have more than {show(most)}"
    text += f" uses {show(used)} of its {show(own)}"
    borrowers = [queue for queue in account.root.queues if queue is not account and queue.borrowed(key)]
    lent = own - used - free
    for queue in sorted(borrowers, key=lambda queue: -queue.borrowed(key))[:_MAX_NAMED]:
        if (part := min(lent, queue.borrowed(key))) > 0:
            text += f"; {queue.name.removeprefix(volcano.PREFIX)} borrows {show(part)} of yours"
            lent -= part
    return text
