"""How many GPUs a node has and a pod holds: of any vendor, as a resource or as devices."""

from collections.abc import Mapping

from muster_core.model.devices.claims import ClaimSpec, parse_claim, specs_of
from muster_core.model.devices.ledger import DeviceLedger
from muster_core.model.devices.references import references
from muster_core.model.devices.slices import Device
from muster_core.model.devices.usage import part_of
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.quantity import is_gpu as is_gpu
from muster_core.model.resources import RESOURCE_CLAIMS, Manifest

SHARE = "share"  # the capacity, of 1, by which a node pool's GPUs are shared


def is_gpu_driver(name: str) -> bool:
    """Such as gpu.nvidia.com or gpu.amd.com. It serves for the names of their classes too."""
    return "gpu" in name


def gpus_in(amounts: Mapping[str, int]) -> int:
    return sum([amount for name, amount in amounts.items() if is_gpu(name)])


class Gpus:
    """A share of a GPU, or a partition of one, counts as that fraction."""

    def __init__(self, ledger: DeviceLedger, objects: Mapping[str, Mapping[str, Manifest]]) -> None:
        """Both are the caller's to keep up to date. `objects` are by resource and key."""
        self._ledger, self._objects = ledger, objects

    def of_node(self, node: Node) -> int:
        physical: set[object] = set()
        for device in self._devices_on(node.name):
            physical.add(device.draws[0][0] if device.draws else device)
        return gpus_in(node.allocatable) + len(physical)

    def allocated_on(self, node: str) -> float:
        """Of the node's devices."""
        return sum(self._ledger.usage.fullness(device) * _size(device) for device in self._devices_on(node))

    def of_pod(self, pod: Pod) -> float:
        """What its claims hold or, before that, ask for. Pods that share a claim count equal parts of it."""
        requested = gpus_in(pod.shape.requests)
        if not pod.shape.needs_devices:
            return requested
        manifests = (self._objects.get(RESOURCE_CLAIMS, {}).get(one.key) for one in references(pod))
        claims = [parse_claim(manifest) for manifest in manifests if manifest]
        if not claims or not all(claim.allocated for claim in claims):
            return requested + sum(map(_asked, specs_of(pod, self._objects)))
        held = 0.0
        for claim in claims:
            for name, share in claim.holdings:
                if is_gpu_driver(name[0]) and (device := self._ledger.inventory.device(name)):
                    part = 1.0 if share is None else part_of(device, share)
                    held += part * _size(device) / max(len(claim.consumers), 1)
        return requested + held

    def _devices_on(self, node: str) -> list[Device]:
        shelves = self._ledger.inventory.shelves_of(node)
        return [device for shelf in shelves for device in shelf.devices if is_gpu_driver(device.id[0])]


def _size(device: Device) -> float:
    """The part of a physical GPU that a device is."""
    if not device.draws:
        return 1.0
    counters, amounts = device.draws[0]
    # A counter of 1 says where a partition lies. Only all of those together say how large it is.
    parts = [amounts.get(name, 0) / total for name, total in counters.totals.items() if total > 1000]
    places = [amounts.get(name, 0) / total for name, total in counters.totals.items() if 0 < total <= 1000]
    return min(max(parts) if parts else sum(places) / max(len(places), 1), 1.0)


def _asked(spec: ClaimSpec) -> float:
    return sum(
        (request.devices or 1) * dict(request.capacity).get(SHARE, 1000) / 1000
        for request, *_ in spec.requests
        if is_gpu_driver(request.device_class) and not request.admin_access
    )
