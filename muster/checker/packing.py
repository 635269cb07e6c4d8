"""A first-fit placement. It misses many placements, but each one that it finds is a proof."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from muster.checker import rules
from muster.checker.objects import Group, GroupId, Node, Pod
from muster.checker.world import Domain, World
from muster_core.model import resources


class OutOfEffort(Exception):
    pass


class Packer:
    """Places pods in the world on trial. The caller takes them out again with `undo`."""

    def __init__(self, world: World, effort: int) -> None:
        self._world = world
        self._groups = world.groups
        self.effort = effort  # how many more nodes may be tried
        self.placed: list[Pod] = []

    def undo(self, keep: int = 0) -> None:
        while len(self.placed) > keep:
            self._world.vacate(self.placed.pop())

    def describe(self) -> str:
        return ", ".join(f"{pod.key} on {pod.node}" for pod in self.placed[:8])

    def place_pod(self, pod: Pod, nodes: list[Node]) -> bool:
        world, requests = self._world, pod.spec.requests.items()
        for node in nodes:
            self.effort -= 1
            if self.effort < 0:
                raise OutOfEffort
            used = world.used.get(node.name, {})
            if any(used.get(name, 0) + amount > node.allocatable.get(name, 0) for name, amount in requests):
                continue
            self.placed.append(trial := pod.on(node.name))
            world.occupy(trial)
            if rules.fits(world, trial):
                return True
            self.undo(len(self.placed) - 1)
        return False

    def place_group(self, name: GroupId, nodes: list[Node]) -> bool:
        """Places at least one more pod under a group, and enough to make it whole."""
        group = self._groups.get(name)
        if group is None:
            return False
        fill = self._fill_composite if name.resource == resources.COMPOSITES else self._fill
        if not group.topology:
            return self._attempt(lambda: fill(name, group, nodes))
        return any(
            self._attempt(partial(fill, name, group, inside))
            for inside in self._open_domains(name, group.topology, nodes)
        )

    def scopes(self, name: GroupId, nodes: list[Node], moving: Collection[str] = ()) -> list[list[Node]]:
        """The sets of nodes within which any of a group's pods may go together. None for a complex group.

        Running members pin the domain, except those that are `moving`.
        """
        group = self._groups.get(name)
        if group is None or group.parent or group.slice_topology or name.resource == resources.COMPOSITES:
            return []
        if len(self._groups.members(name).wishes) > 1:
            return []
        return self._open_domains(name, group.topology, nodes, moving) if group.topology else [nodes]

    def _open_domains(
        self, name: GroupId, key: str, nodes: list[Node], moving: Collection[str] = ()
    ) -> list[list[Node]]:
        running = (pod for pod in self._groups.running_under(name) if pod.key not in moving)
        pins = {self._world.domain(self._world.nodes.get(pod.node), key) for pod in running}
        return [inside for domain, inside in self.domains(nodes, key).items() if pins <= {domain}]

    def _attempt(self, place: Callable[[], bool]) -> bool:
        before = len(self.placed)
        if place():
            return True
        self.undo(before)
        return False

    def domains(self, nodes: list[Node], key: str) -> dict[Domain, list[Node]]:
        """Leaves out nodes that lack a wider level which others have: where they belong is debatable."""
        self.effort -= len(nodes)
        levels = self._world.levels
        wider = levels[: levels.index(key)] if key in levels else ()
        in_use = [level for level in wider if any(level in it.labels for it in self._world.nodes.values())]
        found: dict[Domain, list[Node]] = {}
        for node in nodes:
            domain = self._world.domain(node, key)
            if domain is not None and all(level in node.labels for level in in_use):
                found.setdefault(domain, []).append(node)
        return found

    def _fill_composite(self, name: GroupId, group: Group, nodes: list[Node]) -> bool:
        if group.slice_topology:
            return False
        before = len(self.placed)
        for child in self._groups.children(name):
            self.place_group(child, nodes)
        more = Counter(pod.group for pod in self.placed if pod.group)
        return len(self.placed) > before and self._groups.is_whole(name, more)

    def _fill(self, name: GroupId, group: Group, nodes: list[Node]) -> bool:
        waiting = list(self._groups.members(name).waiting.values())
        needed = max(1, group.minimum - self._groups.standing(name))
        if group.slice_topology and group.slice_size:
            return needed == len(waiting) == group.minimum and self._fill_slices(waiting, group, nodes)
        spare = len(waiting) - needed
        for pod in waiting:
            if spare < 0 or needed == 0:
                break
            if self.place_pod(pod, nodes):
                needed -= 1
            else:
                spare -= 1
        return needed == 0

    def _fill_slices(self, pods: list[Pod], group: Group, nodes: list[Node]) -> bool:
        if len(pods) % group.slice_size or any(pod.spec is not pods[0].spec for pod in pods):
            return False
        domains = self.domains(nodes, group.slice_topology).values()

        def place_slice(part: list[Pod], inside: list[Node]) -> bool:
            return self._attempt(lambda: all(self.place_pod(pod, inside) for pod in part))

        parts = (pods[start : start + group.slice_size] for start in range(0, len(pods), group.slice_size))
        return all(any(place_slice(part, inside) for inside in domains) for part in parts)
