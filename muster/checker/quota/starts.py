"""Work that has both quota and room does not stay waiting, and neither does an owner behind borrowers."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from muster.checker.case import Case
from muster.checker.entries import Entry, is_sound
from muster.checker.objects import Node, Pod
from muster.checker.queues import Claim, Use, use_of
from muster.checker.quota import sums
from muster.checker.quota.evictions import has_unrecorded

_MAX_CHOICES = 16  # of flavors, for one entry

# Where an entry fits among some nodes, or "".
Place = Callable[[Entry, list[Node]], str]


class Starts:
    """For one look at a cluster that has been quiet."""

    def __init__(self, case: Case, place: Place) -> None:
        self._case = case
        self._world = case.world
        self._queues = case.world.queues
        self._place = place

    def unstarted(self, entries: list[Entry]) -> Iterator[tuple[Entry, str]]:
        """Each with a proof. `entries` are all that wait."""
        case, queues = self._case, self._queues
        holders = [pod.on(pod.nominated) for pod in self._world.waiting.values() if pod.nominated]
        if case.config.queue.order == "fifo" or not case.promises.group_cycle:
            return
        if case.config.quota.transformations:
            case.report.note("quota-progress is not judged: quota.transformations change what pods ask for")
            return
        claims = [(entry, claim) for entry in entries if (claim := queues.claim(entry.pods[0]))]
        waiting = Counter(claim.queue for _, claim in claims)
        for entry, claim in claims:
            if claim.barred or claim.queue not in queues.queues or not self._is_simple(entry, claim):
                continue
            tree = queues.tree(claim.queue)
            if any(queues.flaw(name) for name in tree) or has_unrecorded(self._world, claim.queue):
                continue
            # What is on its way in or out may explain any wait.
            if any((it := queues.claim(pod)) and it.queue in tree for pod in holders):
                continue
            if not all(pod.live for pod in queues.holders_near(claim.queue)):
                continue
            if queues.queues[claim.queue].strict and waiting[claim.queue] > 1:
                continue
            # The first in a strict queue may keep others from borrowing what it waits for.
            may_borrow = not any(queues.queues[it].strict and waiting[it] for it in tree if it != claim.queue)
            case.report.counts["queued entries tried"] += 1
            with self._world.supposing([pod for pod in holders if pod.node in self._world.nodes], []):
                proof = self._prove(entry, claim.queue, may_borrow=may_borrow)
            if proof:
                yield entry, proof

    def _is_simple(self, entry: Entry, claim: Claim) -> bool:
        """Whether it is a lone pod, or a gang of equal pods of which none runs."""
        if not (entry.plain and is_sound(self._case, entry)):
            return False
        if any(self._queues.claim(pod) != claim for pod in entry.pods):
            return False
        if entry.root is None:
            return True
        group, members = self._world.groups.get(entry.root), self._world.groups.members(entry.root)
        whole = group is not None and 0 < group.minimum <= len(entry.pods)
        return whole and entry.root == entry.pods[0].group and not (members.running or members.succeeded)

    def _prove(self, entry: Entry, name: str, *, may_borrow: bool) -> str:
        queues = self._queues
        for asked, nodes in self._choices(entry, name):
            use = queues.used + asked
            owner = not sums.borrows(queues, name, use, sums.pots_of(asked))
            over = sums.excess(queues, name, asked, use, strictly=True)
            if not over and (owner or may_borrow) and (where := self._place(entry, nodes)):
                return f"its queue has the quota, and it fits: {where}"
            if owner and (proof := self._by_reclaiming(entry, name, asked, nodes, short=bool(over))):
                return proof
        return ""

    def _choices(self, entry: Entry, name: str) -> Iterator[tuple[Use, list[Node]]]:
        """What its minimum takes with each choice of flavors, and the nodes of those flavors."""
        queues, requests = self._queues, entry.pods[0].spec.requests
        group = self._world.groups.get(entry.root) if entry.root else None
        groups = [it for it in queues.queues[name].groups if not requests.keys().isdisjoint(it[0])]
        if requests.keys() - {"pods", *(resource for covered, _ in groups for resource in covered)}:
            return
        for flavors in itertools.islice(itertools.product(*(offered for _, offered in groups)), _MAX_CHOICES):
            if not all(queues.flavors[flavor].plain for flavor in flavors):
                continue
            asked: Use = Counter()
            for (covered, _), flavor in zip(groups, flavors, strict=True):
                for resource in covered:
                    asked[name, (flavor, resource)] = requests.get(resource, 0) * (
                        group.minimum if group else 1
                    )
            wanted = {label for flavor in flavors for label in queues.flavors[flavor].labels.items()}
            yield +asked, [node for node in self._world.nodes.values() if wanted <= node.labels.items()]

    def _by_reclaiming(self, entry: Entry, name: str, asked: Use, nodes: list[Node], *, short: bool) -> str:
        """Either room is free and borrowers have the quota, or one borrower has both."""
        queues, pots = self._queues, sums.pots_of(asked)
        queue, use = queues.queues[name], queues.used + asked
        flat = all(queues.queues[other].parent == queue.parent for other in queues.tree(name))
        if queue.reclaim != "Any" or not flat or not short or not self._case.promises.delayed_preemption:
            return ""
        lacking = [
            it for it in pots if sums.excess(queues, name, Counter({(name, it): 1}), use, strictly=True)
        ]
        remaining, evicted = use.copy(), list[Pod]()
        for other in queues.tree(name):
            if other == name or queues.queues[other].stopped:
                continue
            for unit in queues.by_unit(queues.holders.get(other, {}).values()):
                own = use_of(unit)
                held = [pot for pot in lacking if own[other, pot]]
                if not sums.borrows(queues, other, use, held) or self._world.budgets.usage(unit):
                    continue
                if not sums.excess(queues, name, asked, use - own, strictly=True):
                    with self._world.supposing([], unit):
                        if where := self._place(entry, nodes):
                            return f"it is within its quota, and fits without borrower {unit[0].key}: {where}"
                if sums.borrows(queues, other, remaining, held):
                    remaining -= own
                    evicted += unit
        enough = len(lacking) == 1 and not sums.excess(queues, name, asked, remaining, strictly=True)
        if enough and (where := self._place(entry, nodes)):
            return f"it is within its quota, which borrowers such as {evicted[0].key} hold, and fits: {where}"
        return ""
