"""The eviction API respects budgets, and the node lifecycle evicts nobody while every node is silent."""

from muster.checker.case import REACTION_S, Case
from muster.checker.objects import Pod
from muster.checker.specs import Plain
from muster_core.model import resources

_UNREACHABLE = "node.kubernetes.io/unreachable"


class Evictions:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._silent: set[str] = set()
        self._all_silent_since: tuple[int, float] | None = None  # version and time
        self._tainted_at: dict[str, int] = {}  # the version at which a node got its NoExecute for silence
        self._otherwise_tainted: set[str] = set()  # nodes that have had any other NoExecute taint

    def node_written(self, name: str, manifest: Plain, deleted: bool) -> None:
        """After the world has taken the write."""
        conditions = (manifest.get("status") or {}).get("conditions") or ()
        ready = next((item.get("status") for item in conditions if item.get("type") == "Ready"), None)
        taints = () if deleted else self._world.nodes[name].taints
        evicting = {key for key, _, effect in taints if effect == "NoExecute"}
        if not deleted and (ready == "Unknown" or (ready is None and _UNREACHABLE in evicting)):
            self._silent.add(name)
        else:
            self._silent.discard(name)
        if _UNREACHABLE in evicting:
            self._tainted_at.setdefault(name, self._report.version)
        else:
            self._tainted_at.pop(name, None)
        if evicting - {_UNREACHABLE}:
            self._otherwise_tainted.add(name)
        if len(self._silent) < len(self._world.nodes):
            self._all_silent_since = None
        elif self._all_silent_since is None:
            self._all_silent_since = (self._report.version, self._report.now_s)

    def judge(self, pod: Pod, cause: str) -> None:
        """For a running pod that is about to be disrupted, while the world still has it."""
        if cause == "EvictionByEvictionAPI":
            self._report.counts["API evictions"] += 1
            self._judge_budgets(pod)
        elif cause == "DeletionByTaintManager":
            self._report.counts["taint evictions"] += 1
            self._judge_silence(pod)

    def _judge_budgets(self, pod: Pod) -> None:
        budgets = self._world.budgets
        for budget in budgets.covering(pod):
            if not budgets.allowed(budget):
                message = f"pod {pod.key} was evicted, although budget {budget.key} allowed no disruption"
                self._report.violation(
                    "eviction-budget", message, pod.subject, (resources.BUDGETS, budget.key)
                )

    def _judge_silence(self, pod: Pod) -> None:
        if self._all_silent_since is None or pod.node in self._otherwise_tainted:
            return
        version, since_s = self._all_silent_since
        # A controller that acts on a taint has seen every write before it.
        known = self._tainted_at.get(pod.node, 0) >= version
        if known or self._case.clock.calm_for(since_s, REACTION_S) < self._report.now_s:
            message = f"pod {pod.key} was evicted from node {pod.node} while every node was silent"
            self._report.violation("silent-nodes", message, pod.subject, (resources.NODES, pod.node))
