"""A gang that prefers a narrow domain gets one if one has room."""

from muster.checker.case import Case, Transaction
from muster.checker.objects import GroupId, Node, Pod
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Holds
from muster.checker.policy.sight import Sight
from muster.checker.specs import Plain
from muster.checker.traits import preferred_topology
from muster.checker.verdict import Subject

_ONE_NODE = "true"
_MAX_MIXED_PODS = 16  # The scheduler's search may rightly give up on more.


class Preferred:
    def __init__(self, case: Case, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "preferred topology")
        self._asked: dict[Subject, tuple[str, int]] = {}  # by a group's object: the key, and since when

    def group_written(self, subject: Subject, manifest: Plain, deleted: bool) -> None:
        key = preferred_topology(manifest["metadata"].get("annotations") or {})
        if deleted:
            self._asked.pop(subject, None)
        elif key != self._asked.get(subject, ("", 0))[0]:
            self._asked[subject] = (key, self._case.report.version)

    def judge(self, transaction: Transaction) -> None:
        pods, promises = transaction.bound, self._case.promises
        name = pods[0].group
        if name is None or transaction.plan is None or not (promises.group_cycle and promises.atomic):
            return
        if pods[0].traits.admission:  # A narrower domain may be of another flavor.
            return
        key, since_version = self._asked.get(name.subject, ("", 0))
        if (
            not (key or pods[0].traits.preferred_topology)
            or since_version > transaction.plan.snapshot_version
        ):
            return
        members = self._world.groups.members(name)
        # Members that already run pin the domain, and a domain for all beats a tighter one for a few.
        if len(members.running) != len(pods) or any(pod.group != name for pod in pods):
            return
        everyone = [*pods, *members.waiting.values()]
        if key := key or self._asked_by_pods(everyone):
            with self._effort.searching():
                self._judge(transaction, name, key, everyone, transaction.plan.snapshot_version)

    def _asked_by_pods(self, pods: list[Pod]) -> str:
        """Pods that differ are roles, each of which asks only for itself."""
        kinds = {(pod.traits.preferred_topology, pod.traits.role, pod.spec) for pod in pods}
        return pods[0].traits.preferred_topology if len(kinds) == 1 else ""

    def _judge(
        self, transaction: Transaction, name: GroupId, key: str, pods: list[Pod], snapshot_version: int
    ) -> None:
        used = [self._world.nodes.get(pod.node) for pod in transaction.bound]
        self._case.report.counts["preferred binds"] += 1
        missed = [level for level in self._ladder(key) if len({self._domain(it, level) for it in used}) > 1]
        if key not in missed and self._domain(used[0], key) is None:
            missed.insert(0, key)
        mixed = any(pod.spec is not pods[0].spec for pod in pods)
        if (
            not missed
            or any(pod.spec.has_pod_rules or pod.spec.has_claims for pod in pods)
            or (mixed and len(pods) > _MAX_MIXED_PODS)
        ):
            return
        self._effort.spend(len(self._holds.pods))
        past, own = self._effort.past(snapshot_version), {pod.key for pod in pods}
        earlier = [old for versions in past.pods.values() for old in versions if old and old.group == name]
        # A preemptor takes the room that it has cleared.
        if any(old.key not in own or (old.nominated and not old.reserved) for old in earlier):
            return
        if name.subject in past.others or any(pod.node in past.nodes for pod in transaction.bound):
            return
        nodes = self._sight.clear_nodes(transaction, pods, own, past, self._effort)
        with self._sight.crowded(past, own):
            found = self._narrower(name, missed, pods, nodes, own)
        if found:
            self._case.report.violation("preferred-topology", f"group {name} {found}", *self._case.cast(name))

    def _narrower(
        self, name: GroupId, levels: list[str], pods: list[Pod], nodes: list[Node], own: set[str]
    ) -> str:
        with self._effort.packer() as packer:
            for level in levels:
                for scope in packer.scopes(name, nodes, moving=own):
                    one_each = [[node] for node in scope]
                    for inside in one_each if level == _ONE_NODE else packer.domains(scope, level).values():
                        if all(packer.place_pod(pod, inside) for pod in pods):
                            what = "nodes" if level == _ONE_NODE else f"domains of {level}"
                            return f"was spread over several {what}, but fitted in one: {packer.describe()}"
                        packer.undo()
        return ""

    def _ladder(self, key: str) -> list[str]:
        """The levels that the preference covers, narrowest first."""
        levels = list(reversed(self._world.levels))
        if key == _ONE_NODE:
            return [key, *levels]
        return levels[levels.index(key) :] if key in levels else [key]

    def _domain(self, node: Node | None, level: str) -> object:
        return (node and node.name) if level == _ONE_NODE else self._world.domain(node, level)
