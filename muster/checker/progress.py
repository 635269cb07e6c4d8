"""What fits does not stay waiting: judged in every long quiet spell, and at the end."""

import math
from contextlib import AbstractContextManager

from muster.checker import rules
from muster.checker.case import GRACE_S, Case
from muster.checker.entries import Entry, cast, is_extra, is_owed, may_evict, root_of
from muster.checker.objects import GroupId, Node, Pod
from muster.checker.packing import OutOfEffort, Packer
from muster.checker.policy.holds import may_borrow, runtime_s
from muster.checker.quota.starts import Starts
from muster.checker.volumes.starts import unstarted

# Trial placements are paid for by writes, which keeps the whole check linear in the history.
_EFFORT_PER_WRITE = 10
_EFFORT_AT_START = 200_000
_EFFORT_AT_END = 5_000_000


class Progress:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._effort = _EFFORT_AT_START
        self._judged_s = -math.inf  # the start of the last quiet spell that was judged
        self._reported: set[str] = set()
        promises = case.promises
        self._judged = promises.own_scheduler and promises.no_other_filters
        if not self._judged:
            why = (
                "its profiles change the filters"
                if promises.own_scheduler
                else "it ran outside Muster's cluster"
            )
            self._report.note(f"progress is not judged for this scheduler: {why}")
        self._patience_s = case.config.queue.max_backoff + case.config.queue.lease_timeout + GRACE_S

    def time_passes(self, now_s: float) -> None:
        self._effort += _EFFORT_PER_WRITE
        since_s = self._world.changed_s
        if now_s - since_s < self._patience_s or since_s == self._judged_s or not self._world.waiting:
            return
        # A group's backoff grows with the root of its size.
        patience_s = self._patience_s + self._case.config.queue.max_backoff * len(self._world.waiting) ** 0.5
        if self._judged and self._effort > 0 and now_s > self._case.clock.calm_for(since_s, patience_s):
            self._judged_s = since_s
            self._judge(f"for {now_s - since_s:.0f}s")

    def at_end(self, now_s: float, idle: bool) -> None:
        """`idle`: the queue says that it has nothing left to try."""
        if not self._judged or not self._world.waiting:
            return
        self._effort = _EFFORT_AT_END
        self._judged_s = -math.inf
        self.time_passes(now_s)
        if self._judged_s == -math.inf:
            if idle and now_s - self._world.changed_s >= 1:
                self._judge("with the queue at rest")
            else:
                self._report.note("progress is not judged at the end: the cluster was still changing")
        if self._effort < 0:
            self._report.note("progress is judged only in part: too many pods wait to try them all")

    def _judge(self, when: str) -> None:
        if self._case.storage.awaited:  # The pods that wait for those volumes hold room that no write shows.
            return
        self._effort -= len(self._world.waiting) + len(self._world.nodes)
        self._report.counts["progress checks"] += 1
        entries, others = self._entries()
        minimums = [entry for entry in entries + others if not is_extra(self._case, entry.root)]
        in_line = len(minimums) - self._gated(minimums)
        if self._case.promises.permit_stalls:
            # Members at Permit hold room that no write shows, so only a gang without rivals is sure to start.
            gangs = [entry for entry in entries + others if entry.pods[0].group]
            if gangs:
                entries = [
                    entry for entry in entries if len(gangs) == 1 and entry is gangs[0] and entry.plain
                ]
        fifo = self._case.config.queue.order == "fifo"
        holders = [pod for pod in self._world.waiting.values() if pod.nominated in self._world.nodes]
        proofs: list[tuple[Entry, str]] = []
        hopeless: set[tuple[object, ...]] = set()
        try:
            for entry in entries:
                first = entry.pods[0]
                kind = (
                    entry.root,
                    first.spec,
                    first.nominated and first.key,
                    runtime_s(first),
                    *first.labels.items(),
                )
                self._report.counts["waiting entries tried"] += 1
                if kind not in hopeless and (proof := self._prove(entry, holders, preempting=not fifo)):
                    proofs.append((entry, proof))
                else:
                    hopeless.add(kind)
            if self._world.queues:
                for entry, proof in Starts(self._case, self._place).unstarted(others):
                    self._convict("quota-progress", entry, f"{entry} has waited {when}, but {proof}")
            for entry, proof in (
                unstarted(self._case, others, self._effort) if self._case.storage.claims else ()
            ):
                self._convict("volume-progress", entry, f"{entry} has waited {when}, but {proof}")
        except OutOfEffort:
            self._effort = -1
        # In strict order the entry at the head blocks the rest. If all of them fit, so does that one.
        # Extras go last, and hold nobody up.
        if fifo and in_line:
            proofs = [(entry, proof) for entry, proof in proofs if not is_extra(self._case, entry.root)]
            if len(proofs) < in_line:
                return
        for entry, proof in proofs:
            self._convict("progress", entry, f"{entry} has waited {when}, but {proof}")

    def _convict(self, invariant: str, entry: Entry, message: str) -> None:
        if entry.pods[0].uid not in self._reported:
            self._reported.add(entry.pods[0].uid)
            self._report.violation(invariant, message, *cast(self._case, entry))

    def _gated(self, entries: list[Entry]) -> int:
        groups = self._world.groups
        return sum(
            all(pod.spec.gated or (pod.group and groups.get(pod.group) is None) for pod in entry.pods)
            and self._case.promises.gangs
            for entry in entries
        )

    def _entries(self) -> tuple[list[Entry], list[Entry]]:
        """Those that the scheduler owes a place if they fit, and the rest."""
        promises = self._case.promises
        entries: list[Entry] = []
        trees: dict[GroupId, Entry] = {}
        for pod in self._world.waiting.values():
            if (root := root_of(self._case, pod)) is None:
                if pod.spec.scheduler in promises.scheduler_names:
                    entries.append(Entry(None, [pod]))
            else:
                trees.setdefault(root, Entry(root, [])).pods.append(pod)
        owed: list[Entry] = []
        others: list[Entry] = []
        for entry in (*entries, *trees.values()):
            (owed if is_owed(self._case, entry) else others).append(entry)
        return owed, others

    def _prove(self, entry: Entry, holders: list[Pod], preempting: bool) -> str:
        own = entry.keys
        others = [pod.on(pod.nominated) for pod in holders if pod.key not in own]
        nominated = any(pod.nominated and not pod.reserved for pod in entry.pods)
        self._effort -= len(others)
        held = [pod for pod in others if not self._may_use(entry, pod, nominated)]
        # Affinity and spreading must hold with and without nominated pods. One pass cannot show both.
        for spec in {pod.spec for pod in entry.pods}:
            terms = [*spec.affinity, *(rule.term for rule in spec.spreading)]
            if any(self._world.selects(term, other) for term in terms for other in others):
                return ""
        with self._supposing(held, []):
            if where := self._place(entry):
                return f"fits: {where}"
        if preempting and not nominated and (victims := self._evictable(entry)):
            with self._supposing(held, victims):
                if where := self._place(entry):
                    return f"fits once pods of lower priority are evicted: {where}"
        return ""

    def _may_use(self, entry: Entry, holder: Pod, nominated: bool) -> bool:
        """Whether the room that is held for a pod must be open to this entry."""
        if holder.spec.priority < entry.priority:
            return holder.reserved or not nominated  # One preemptor leaves another's room alone.
        if not holder.reserved:
            return False
        first = entry.pods[0]
        end_s = self._report.now_s + max(map(runtime_s, entry.pods))
        lent = may_borrow(self._case, first, holder) and not self._world.budgets.usage(entry.pods)
        return lent or end_s < holder.expected_start_s

    def _evictable(self, entry: Entry) -> list[Pod]:
        world, promises, spec = self._world, self._case.promises, entry.pods[0].spec
        if not spec.may_preempt or not entry.plain or not promises.default_filters:
            return []
        if entry.root:
            if not promises.delayed_preemption or world.groups.is_whole(entry.root):
                return []
            tree = map(world.groups.get, world.groups.tree(entry.root))
            if not all(group and group.may_preempt for group in tree):
                return []

        self._effort -= len(world.pods)
        tenants = [pod for pods in world.tenants.values() for pod in pods.values()]
        # Evictions on one node do not lift anti-affinity that reaches across nodes.
        return [
            pod
            for pod in tenants
            if pod.live and not pod.spec.anti_affinity and may_evict(self._case, spec.priority, pod)
        ]

    def _supposing(self, added: list[Pod], removed: list[Pod]) -> AbstractContextManager[None]:
        self._effort -= len(added) + len(removed)
        return self._world.supposing(added, removed)

    def _place(self, entry: Entry, among: list[Node] | None = None) -> str:
        packer = Packer(self._world, self._effort - len(self._world.nodes))
        specs = {pod.spec for pod in entry.pods}
        nodes = [
            node
            for node in (self._world.nodes.values() if among is None else among)
            if not all(rules.node_objection(spec, node) for spec in specs)
        ]
        try:
            found = (
                packer.place_group(entry.root, nodes)
                if entry.root
                else packer.place_pod(entry.pods[0], nodes)
            )
            return packer.describe() if found else ""
        finally:
            packer.undo()
            self._effort = packer.effort
