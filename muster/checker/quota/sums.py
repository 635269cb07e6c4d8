"""The arithmetic of quota, worked out afresh for each question from what each queue uses."""

from collections import Counter
from typing import NamedTuple

from muster.checker.queues import VOLCANO, Allowance, Member, Pot, Queues, Use


class Balance(NamedTuple):
    """Of a queue or a cohort, for one pot."""

    title: str
    owned: int  # with what its children lend
    used: int  # without what its children meet from the quota that they do not lend
    most: int | None  # None: only those above it set a limit
    unlent: int


def balances(queues: Queues, name: str, pot: Pot, use: Use) -> list[Balance]:
    """Of a ClusterQueue without a flaw, and then of each cohort above it."""
    owned: Counter[str] = Counter()  # by cohort, as are the next
    used: Counter[str] = Counter()

    def settle(title: str, member: Member, lent: int, drawn: int) -> Balance:
        allowance = member.allowances.get(pot, Allowance())
        total = allowance.nominal + lent
        lends = 0 if member.stopped else total if allowance.lending is None else min(total, allowance.lending)
        owned[member.parent] += lends
        used[member.parent] += max(0, drawn - (total - lends))
        beyond = allowance.borrowing if member.parent else 0
        return Balance(title, total, drawn, None if beyond is None else total + beyond, total - lends)

    tree = queues.tree(name)
    leaves = {it: settle(f"ClusterQueue {it}", queues.queues[it], 0, use[it, pot]) for it in tree}
    depths: dict[str, int] = {}
    for parent in {queues.queues[it].parent: it for it in tree}.values():
        depths |= {cohort: depth for depth, cohort in enumerate(reversed(queues.above(parent)))}
    # A cohort with no queue under it may still lend.
    while late := {
        cohort: depths[member.parent] + 1
        for cohort, member in queues.cohorts.items()
        if cohort not in depths and member.parent in depths
    }:
        depths |= late
    cohorts = {
        it: settle(f"cohort {it}", queues.cohorts.get(it, Member()), owned[it], used[it])
        for it in sorted(depths, key=lambda cohort: -depths[cohort])
    }
    return [leaves[name], *(cohorts[it] for it in queues.above(name))]


def excess(queues: Queues, name: str, asked: Use, use: Use, *, strictly: bool = False) -> str:
    """The limit that a queue's work breaks. `use` includes `asked`.

    What a queue meets from quota that it does not lend breaks no limit above it. `strictly`, it must not
    be in a cohort that is over its limit either.
    """
    for pot in [pot for (_, pot), amount in asked.items() if amount]:
        for balance in (_capabilities if name.startswith(VOLCANO) else balances)(queues, name, pot, use):
            if balance.most is not None and balance.used > balance.most:
                what = " of flavor ".join(filter(None, reversed(pot)))
                return f"{balance.title} would use {balance.used} {what}, and may use {balance.most}"
            if balance.used <= balance.unlent and not strictly:
                break
    return ""


def borrows(queues: Queues, name: str, use: Use, pots: list[Pot] | None = None) -> bool:
    """Whether a ClusterQueue is over its nominal quota, in one of these pots or in any."""
    allowances = queues.queues[name].allowances
    pots = [pot for queue, pot in use if queue == name] if pots is None else pots
    return any(use[name, pot] > allowances.get(pot, Allowance()).nominal for pot in pots)


def pots_of(use: Use) -> list[Pot]:
    return [pot for (_, pot), amount in use.items() if amount]


def _capabilities(queues: Queues, name: str, pot: Pot, use: Use) -> list[Balance]:
    def line(queue: str) -> list[str]:
        found: list[str] = []
        while queue in queues.volcano and queue not in found:
            found.append(queue)
            queue = queues.volcano[queue].parent
        return found

    found = []
    for step in line(name.removeprefix(VOLCANO)):
        if (most := queues.volcano[step].allowances.get(pot)) is not None:
            used = sum(use[VOLCANO + other, pot] for other in queues.volcano if step in line(other))
            found.append(Balance(f"queue {step}", 0, used, most.nominal, 0))
    return found
