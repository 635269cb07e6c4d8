"""What fits does not stay waiting: judged in every long quiet spell, and at the end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from muster.checker import rules
from muster.checker.case import GRACE_S, Case
from muster.checker.objects import GroupId, Pod
from muster.checker.packing import OutOfEffort, Packer

# Trial placements are paid for by writes, which keeps the whole check linear in the history.
_EFFORT_PER_WRITE = 10
_EFFORT_AT_START = 200_000
_EFFORT_AT_END = 5_000_000


@dataclass
class Entry:
    """A lone pod or a tree of groups, with its waiting pods."""

    root: GroupId | None
    pods: list[Pod]

    def __str__(self) -> str:
        return f"group {self.root}" if self.root else f"pod {self.pods[0].key}"

    @property
    def plain(self) -> bool:
        """Whether any order of first-fit places it if it can be placed."""
        first = self.pods[0]
        alike = all(pod.spec is first.spec and pod.group == first.group for pod in self.pods)
        return alike and not first.spec.has_pod_rules


class Progress:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._effort = _EFFORT_AT_START
        self._judged_s = -math.inf  # the start of the last quiet spell that was judged
        self._reported: set[str] = set()
        self.gave_up: set[str] = set()  # pods whose condition says that the search gave up
        promises = case.promises
        self._judged = promises.own_scheduler and promises.no_other_filters
        if not self._judged:
            why = "its profiles change the filters" if promises.own_scheduler else "it is not Muster's"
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
        self._effort -= len(self._world.waiting) + len(self._world.nodes)
        self._report.counts["progress checks"] += 1
        entries, others = self._entries()
        in_line = len(entries) + len(others) - self._gated(others)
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
                kind = (entry.root, first.spec, first.nominated and first.key, *first.labels.items())
                self._report.counts["waiting entries tried"] += 1
                if kind not in hopeless and (proof := self._prove(entry, holders, preempting=not fifo)):
                    proofs.append((entry, proof))
                else:
                    hopeless.add(kind)
        except OutOfEffort:
            self._effort = -1
        # In strict order the entry at the head blocks the rest. If all of them fit, so does that one.
        if fifo and len(proofs) < in_line:
            return
        for entry, proof in proofs:
            if entry.pods[0].uid not in self._reported:
                self._reported.add(entry.pods[0].uid)
                subjects = self._case.cast(entry.root) if entry.root else [entry.pods[0].subject]
                self._report.violation("progress", f"{entry} has waited {when}, but {proof}", *subjects)

    def _gated(self, entries: list[Entry]) -> int:
        groups = self._world.groups
        return sum(
            all(pod.spec.gated or (pod.group and groups.get(pod.group) is None) for pod in entry.pods)
            and self._case.promises.gangs
            for entry in entries
        )

    def _entries(self) -> tuple[list[Entry], list[Entry]]:
        """Those that the scheduler owes a place if they fit, and the rest."""
        promises, groups = self._case.promises, self._world.groups
        entries: list[Entry] = []
        trees: dict[GroupId, Entry] = {}
        for pod in self._world.waiting.values():
            if pod.group is None or not promises.gangs:
                if pod.spec.scheduler in promises.scheduler_names:
                    entries.append(Entry(None, [pod]))
            else:
                root = (promises.group_cycle and groups.root(pod.group)) or pod.group
                trees.setdefault(root, Entry(root, [])).pods.append(pod)
        owed: list[Entry] = []
        others: list[Entry] = []
        for entry in (*entries, *trees.values()):
            (owed if self._is_owed(entry) else others).append(entry)
        return owed, others

    def _is_owed(self, entry: Entry) -> bool:
        promises, groups, first = self._case.promises, self._world.groups, entry.pods[0].spec
        if first.scheduler not in promises.scheduler_names:
            return False
        if any(pod.spec.gated or pod.spec.has_claims for pod in entry.pods):
            return False
        if entry.root is None:
            return True
        if not entry.plain and any(pod.key in self.gave_up for pod in entry.pods):
            return False
        for name in groups.tree(entry.root):
            group, members = groups.get(name), groups.members(name)
            if group is None or groups.root(name) != entry.root or group.deleting or group.has_claims:
                return False
            if group.priority not in (None, first.priority) or len(members.wishes) > 1:
                return False
            if not promises.group_cycle and (group.topology or group.slice_topology):
                return False
            if any(
                (pod.spec.scheduler, pod.spec.priority, pod.spec.may_preempt)
                != (first.scheduler, first.priority, first.may_preempt)
                for pod in members.all()
            ):
                return False
        return True

    def _prove(self, entry: Entry, holders: list[Pod], preempting: bool) -> str:
        own = {pod.key for pod in entry.pods}
        held = [pod.on(pod.nominated) for pod in holders if pod.key not in own]
        # Affinity and spreading must hold with and without nominated pods. One pass cannot show both.
        for spec in {pod.spec for pod in entry.pods}:
            terms = [*spec.affinity, *(rule.term for rule in spec.spreading)]
            if any(self._world.selects(term, other) for term in terms for other in held):
                return ""
        with self._supposing(held, []):
            if where := self._place(entry):
                return f"fits: {where}"
        if preempting and len(held) == len(holders) and (victims := self._evictable(entry)):
            with self._supposing(held, victims):
                if where := self._place(entry):
                    return f"fits once pods of lower priority are evicted: {where}"
        return ""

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

        def is_lower(pod: Pod) -> bool:
            unit = world.groups.disruption_unit(pod) if promises.gangs else None
            together = world.groups.running_under(unit) if unit else [pod]
            return pod.live and all(other.spec.priority < spec.priority for other in together)

        self._effort -= len(world.pods)
        tenants = [pod for pods in world.tenants.values() for pod in pods.values()]
        # Evictions on one node do not lift anti-affinity that reaches across nodes.
        return [
            pod
            for pod in tenants
            if pod.spec.priority < spec.priority and not pod.spec.anti_affinity and is_lower(pod)
        ]

    @contextmanager
    def _supposing(self, added: list[Pod], removed: list[Pod]) -> Iterator[None]:
        self._effort -= len(added) + len(removed)
        for pod in added:
            self._world.occupy(pod)
        for pod in removed:
            self._world.vacate(pod)
        try:
            yield
        finally:
            for pod in added:
                self._world.vacate(pod)
            for pod in removed:
                self._world.occupy(pod)

    def _place(self, entry: Entry) -> str:
        packer = Packer(self._world, self._effort - len(self._world.nodes))
        specs = {pod.spec for pod in entry.pods}
        nodes = [
            node
            for node in self._world.nodes.values()
            if not all(rules.node_objection(spec, node) for spec in specs)
        ]
        try:
            found = (
                packer.place_group(entry.root, nodes)
                if entry.root
                else packer.place_pod(entry.pods[0], nodes)
            )
            return ", ".join(f"{pod.key} on {pod.node}" for pod in packer.placed[:8]) if found else ""
        finally:
            packer.undo()
            self._effort = packer.effort
