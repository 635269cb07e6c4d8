"""What the simulated DRA driver publishes for a node, going by the node's annotation."""

import msgspec

from muster_core.model.devices.gpus import SHARE, gpus_in, is_gpu
from muster_core.model.quantity import amounts
from muster_core.model.resources import Manifest

DEVICES = "muster/devices"
MAX_DEVICES = 128  # in one ResourceSlice
_API_VERSION = "resource.k8s.io/v1"


class NodeDevices(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The annotation, as JSON."""

    driver: str
    count: int
    shared: bool = False
    attributes: dict[str, bool | int | str] = {}
    capacity: dict[str, str] = {}


def with_gpus_as_devices(node: Manifest, devices: NodeDevices) -> Manifest:
    """A copy of the node that offers no GPUs as a resource, and has the annotation instead.

    The count is the node's. Without a driver, nvidia.com/gpu is published by gpu.nvidia.com.
    """
    status = node["status"]
    has = amounts(status.get("allocatable") or status.get("capacity"))
    resource = next((name for name, amount in has.items() if amount and is_gpu(name)), None)
    if resource is None:
        return node
    driver = devices.driver or f"gpu.{resource.partition('/')[0].removeprefix('gpu.')}"
    text = msgspec.json.encode(msgspec.structs.replace(devices, driver=driver, count=gpus_in(has))).decode()
    annotations = (node["metadata"].get("annotations") or {}) | {DEVICES: text}
    rest = {
        field: {name: amount for name, amount in status[field].items() if not is_gpu(name)}
        for field in ("capacity", "allocatable")
        if field in status
    }
    return node | {"metadata": node["metadata"] | {"annotations": annotations}, "status": status | rest}


def devices_of(node: Manifest) -> NodeDevices | None:
    """Raises ValueError."""
    text = (node["metadata"].get("annotations") or {}).get(DEVICES)
    return None if text is None else parse_devices(text)


def parse_devices(text: str) -> NodeDevices:
    """Raises ValueError."""
    try:
        devices = msgspec.json.decode(text, type=NodeDevices)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    if not 0 <= devices.count <= MAX_DEVICES:
        raise ValueError(f"a node publishes at most {MAX_DEVICES} devices")
    return devices


def resource_slice(node: str, devices: NodeDevices) -> Manifest:
    kinds = {bool: "bool", int: "int", str: "string"}
    attributes = {name: {kinds[type(value)]: value} for name, value in devices.attributes.items()}
    capacity: Manifest = {name: {"value": amount} for name, amount in devices.capacity.items()}
    common: Manifest = {"capacity": capacity} if capacity else {}
    if devices.shared:
        # Claims divide the share, and count against other capacities only if they name them.
        nothing = {"requestPolicy": {"default": "0", "validRange": {"min": "0"}}}
        capacity = {name: amount | nothing for name, amount in capacity.items()} | {SHARE: {"value": "1"}}
        common = {"capacity": capacity, "allowMultipleAllocations": True}
    listed = [
        {"name": f"gpu-{index}", "attributes": {"index": {"int": index}} | attributes, **common}
        for index in range(devices.count)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": _API_VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node[:240].rstrip('-.')}-gpus"},
        "spec": {"driver": devices.driver, "nodeName": node, "pool": pool, "devices": listed},
    }


def device_class(driver: str) -> Manifest:
    selectors = [{"cel": {"expression": f"device.driver == {msgspec.json.encode(driver).decode()}"}}]
    metadata = {"name": driver.lower()}
    return {
        "apiVersion": _API_VERSION,
        "kind": "DeviceClass",
        "metadata": metadata,
        "spec": {"selectors": selectors},
    }


def published(nodes: list[Manifest]) -> list[Manifest]:
    """The classes and the slices for these nodes. Raises ValueError."""
    found = {node["metadata"]["name"]: devices for node in nodes if (devices := devices_of(node))}
    classes = map(device_class, dict.fromkeys(devices.driver for devices in found.values()))
    return [*classes, *(resource_slice(name, devices) for name, devices in found.items())]
