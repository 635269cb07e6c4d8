"""Proves, by first-fit, that work which waits for devices could start: at once, or by evicting."""

import dataclasses
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from muster.checker.case import Case
from muster.checker.devices.objects import Claim, Device, Grant, Stock, accepts, alternatives, wanted_share
from muster.checker.entries import Entry, entry_of, is_owed, may_evict, may_preempt, root_of
from muster.checker.objects import Node, Pod
from muster.checker.packing import OutOfEffort, Packer
from muster.checker.specs import Plain
from muster.checker.world import World

_EFFORT = 200_000


def unstarted(case: Case, stock: Stock, claims_of: Mapping[str, list[str]]) -> Iterator[tuple[Entry, str]]:
    """For a cluster at rest. Nodes that are held for others are left out."""
    world, promises = case.world, case.promises
    if not (promises.no_other_filters and promises.delayed_preemption) or case.config.queue.order == "fifo":
        return
    waiting = {root_of(case, pod) or key: pod for key, pod in world.waiting.items() if key in claims_of}
    effort = _EFFORT
    for entry in (entry_of(case, pod) for pod in waiting.values()):
        if not _is_owed(case, entry):
            continue
        held = {pod.nominated for pod in world.waiting.values() if pod.key not in entry.keys}
        nodes = [node for node in world.nodes.values() if node.name not in held]
        # Devices on the network may be held as well.
        devices = [
            it if it.reach.get("nodeName") or not any(held) else dataclasses.replace(it, plain=False)
            for it in stock.devices()
        ]
        for victims in ([], _evictable(case, entry)):
            packer = _DevicePacker(world, effort - len(devices), stock, claims_of, devices)
            try:
                where = packer.place_without(victims, entry, nodes)
            except OutOfEffort:
                case.report.note("the progress of pods with devices is judged only in part: too many wait")
                return
            effort = packer.effort
            if where:
                yield entry, f"it fits{' by evicting lower priorities' if victims else ''}: {where}"
                break


def _is_owed(case: Case, entry: Entry) -> bool:
    if any(pod.key in case.gave_up or pod.spec.has_pod_rules for pod in entry.pods):
        return False
    plain = [replace(pod, spec=dataclasses.replace(pod.spec, needs_devices=False)) for pod in entry.pods]
    return is_owed(case, Entry(entry.root, plain))


def _evictable(case: Case, entry: Entry) -> list[Pod]:
    """Those in no group, which nothing but their priority protects."""
    if not may_preempt(case, entry.pods[0]) or (entry.root and case.world.groups.is_whole(entry.root)):
        return []
    tenants = (pod for pods in case.world.tenants.values() for pod in pods.values())
    return [pod for pod in tenants if pod.live and not pod.group and may_evict(case, entry.priority, pod)]


class _DevicePacker(Packer):
    def __init__(
        self,
        world: World,
        effort: int,
        stock: Stock,
        claims_of: Mapping[str, list[str]],
        devices: list[Device],
    ) -> None:
        super().__init__(world, effort)
        self._stock, self._claims_of, self._devices = stock, claims_of, devices
        self._changed: list[
            tuple[int, str, Claim]
        ] = []  # how many pods were placed before, and the old claim
        self._wish: object = None

    def place_without(self, victims: list[Pod], entry: Entry, nodes: list[Node]) -> str:
        gone = {pod.uid for pod in victims}
        for key, claim in list(self._stock.claims.items()):
            if claim.consumers and claim.consumers.keys() <= gone:
                self._change(key, claim._replace(grants=None, selector=None), -1)
        with self._world.supposing([], victims):
            try:
                found = (
                    self.place_group(entry.root, nodes)
                    if entry.root
                    else self.place_pod(entry.pods[0], nodes)
                )
                return self.describe() if found else ""
            finally:
                self.undo()
                self._restore(-1)

    def place_pod(self, pod: Pod, nodes: list[Node]) -> bool:
        for node in nodes:
            before = len(self.placed)
            keys = dict.fromkeys(self._claims_of.get(pod.key, ()))
            if all(self._serve(key, node) for key in keys) and super().place_pod(pod, [node]):
                return True
            self._restore(before)
        return False

    def undo(self, keep: int = 0) -> None:
        super().undo(keep)
        self._restore(keep)

    def _change(self, key: str, claim: Claim, turn: int) -> None:
        self._changed.append((turn, key, self._stock.claims[key]))
        self._stock.set_claim(key, claim)

    def _restore(self, turn: int) -> None:
        while self._changed and self._changed[-1][0] >= turn:
            self._stock.set_claim(*self._changed.pop()[1:])

    def _serve(self, key: str, node: Node) -> bool:
        claim = self._stock.claims.get(key)
        if claim is None or claim.deleting:
            return False
        if claim.grants is not None:
            return accepts(claim.selector, node)
        requests = claim.spec.get("requests") or []
        wishes = [one for request in requests for one in alternatives(request).values()]
        # The scheduler does not go back on the devices of one member for the sake of another.
        self._wish = self._wish or requests
        if claim.spec.get("constraints") or len(requests) != 1 or requests != self._wish:
            return False
        if not all(one["deviceClassName"] in self._stock.classes for one in wishes):
            return False
        if grants := self._first_fit(wishes, node):
            here = {"key": "metadata.name", "operator": "In", "values": [node.name]}
            selector = {"nodeSelectorTerms": [{"matchFields": [here]}]}
            self._change(key, claim._replace(grants=grants, selector=selector), len(self.placed))
        return bool(grants)

    def _first_fit(self, wishes: list[Plain], node: Node) -> list[Grant]:
        """A later alternative counts only when the earlier ones are known to be out of reach."""
        self.effort -= len(self._devices)
        reached, stock = [device for device in self._devices if device.serves(node)], self._stock
        selectors = [stock.classes[one["deviceClassName"]] + one.get("selectors", []) for one in wishes]
        if any(device.matches(these) is None for these in selectors for device in reached):
            return []
        if any(map(_wants_all, wishes)) and not stock.is_complete():
            return []
        for wish, these in zip(wishes, selectors, strict=True):
            suitable = [it for it in reached if it.matches(these) and _is_large_enough(it, wish)]
            count = len(suitable) if _wants_all(wish) else wish.get("count", 1)
            grants = self._free(wish, [it for it in suitable if it.plain], count)
            if grants and len(grants) == count:
                return grants
            if not all(it.plain for it in suitable):
                break
        return []

    def _free(self, wish: Plain, devices: list[Device], count: int) -> list[Grant]:
        """Up to `count` that can be given together."""
        grants: list[Grant] = []
        for device in devices:
            if len(grants) < count:
                grants.append(
                    Grant("", device.name, wanted_share(wish, device) if device.shareable else None)
                )
                self._stock.take(grants[-1:])
                if self._stock.excess(device):
                    self._stock.give_back([grants.pop()])
        self._stock.give_back(grants)
        return grants


def _wants_all(wish: Plain) -> bool:
    return wish.get("allocationMode") == "All"


def _is_large_enough(device: Device, wish: Plain) -> bool:
    return all(amount <= device.capacity.get(name, -1) for name, amount in wanted_share(wish, device).items())
