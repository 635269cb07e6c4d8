"""A profile: the plugins that run at each extension point, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import shapes_of
from muster_core.model.shape import Shape
from muster_core.model.state import ClusterState
from scheduler.framework.admission import Admit, GiveTurns
from scheduler.framework.events import Wake
from scheduler.framework.interface import (
    Bind,
    ClaimObjects,
    Permit,
    Plugin,
    PreEnqueue,
    QueueSort,
    Reads,
    Reserve,
)
from scheduler.framework.node_plugins import NodePlugins
from scheduler.framework.unit_interface import PlacementGenerate, PlacementScore, PostFilter


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    plugins: list[Plugin]  # each that runs at some point
    pre_enqueue: list[PreEnqueue]
    queue_sort: QueueSort
    node_plugins: NodePlugins
    placement_generators: list[PlacementGenerate]
    placement_scorers: list[tuple[PlacementScore, int]]
    post_filters: list[PostFilter]
    reserve: list[Reserve]
    claimers: list[ClaimObjects]
    permit: list[Permit]
    binder: Bind
    admit: Sequence[Admit] = ()
    give_turns: GiveTurns | None = None

    def gate(self, pod: Pod) -> str | None:
        """PreEnqueue."""
        if self.may_gate(pod.shape):
            for plugin in self.pre_enqueue:
                if message := plugin.pre_enqueue(pod):
                    return message
        return None

    @cached_property
    def evicts_only_lower_priorities(self) -> bool:
        """And only for a unit that will then fit."""
        return all(plugin.clears_lower_priorities for plugin in self.post_filters)

    @cached_property
    def tells_pods_apart(self) -> bool:
        """Whether, of two waiting pods that agree in shape, a plugin may keep one out and let the other in.

        A plugin whose rejections wake on anything, or through a ticket, has its own way to say so.
        """
        judges = (*self.node_plugins.pre_filters, *self.node_plugins.filters, *self.reserve, *self.admit)
        choosy = [plugin for plugin in judges if not plugin.wake_on & (Wake.ANYTHING | Wake.ADMISSION)]
        plugins = (*choosy, *self.placement_generators, *self.post_filters)
        return any(plugin.reads is Reads.CLUSTER for plugin in plugins)

    def claimers_of(self, pod: Pod) -> list[ClaimObjects]:
        return [plugin for plugin in self.claimers if plugin.claims_for(pod)]

    @cached_property
    def may_gate(self) -> Callable[[Shape], bool]:
        return lru_cache(4096)(lambda shape: any(plugin.may_gate(shape) for plugin in self.pre_enqueue))

    def governs_any(self, state: ClusterState) -> bool:
        """Whether an Admit plugin has a say over any pod just now."""
        for admit in self.admit:  # noqa: SIM110  # `any` takes four times as long.
            if admit.governs_any(state):
                return True
        return False

    def ungated(self, pods: list[Pod]) -> list[Pod]:
        if any(map(self.may_gate, shapes_of(pods))):
            return [pod for pod in pods if not self.gate(pod)]
        return pods
