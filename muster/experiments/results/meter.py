"""How much of the measured resource a node has and a pod takes."""

from muster_core.model import resources
from muster_core.model.devices.gpus import Gpus
from muster_core.model.devices.ledger import DeviceLedger
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.state import ClusterState

DEVICE_KINDS = (resources.RESOURCE_SLICES, resources.CLAIM_TEMPLATES, resources.RESOURCE_CLAIMS)
_PARTS = 2**24  # Shares are multiples of one of these, so that their sums are exact and return to zero.


class Meter:
    """It measures millicores, or GPUs of every kind together."""

    def __init__(self, resource: str, state: ClusterState) -> None:
        self._ledger = DeviceLedger()
        self._gpus = None if resource == "cpu" else Gpus(self._ledger, state.objects)

    def set_slice(self, key: str, manifest: Manifest | None) -> None:
        self._ledger.set_object(resources.RESOURCE_SLICES, key, manifest)

    def of_node(self, node: Node) -> float:
        return node.allocatable.get("cpu", 0) if self._gpus is None else self._gpus.of_node(node)

    def of_pod(self, pod: Pod) -> float:
        if self._gpus is None:
            return pod.shape.requests.get("cpu", 0)
        amount = self._gpus.of_pod(pod)
        return round(amount * _PARTS) / _PARTS if pod.shape.needs_devices else amount
