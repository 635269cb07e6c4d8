"""A simulated DRA driver: it publishes the devices that a node's annotation describes."""

from muster.controllers.controller import Controller
from muster_core.model.devices.published import DEVICES, device_class, devices_of, resource_slice
from muster_core.model.resources import DEVICE_CLASSES, NODES, RESOURCE_SLICES, key_of
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_MARK = DEVICES.encode()


class DeviceDriver(Controller):
    """Its keys are "<resource>/<name>", of nodes and of classes. Whatever exists already is left as it is.

    A slice belongs to its node, so the garbage collector removes it.
    """

    watches = (NODES, RESOURCE_SLICES, DEVICE_CLASSES)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        for _, key, data, deleted in changes:
            if resource == NODES:
                if _MARK in data:
                    self.mark(f"{NODES}/{key}")
            elif resource == RESOURCE_SLICES and key.endswith("-gpus") and deleted:
                self.mark(f"{NODES}/{key.removesuffix('-gpus')}")

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        resource, _, name = key.partition("/")
        if resource == DEVICE_CLASSES:
            return (
                [] if name.lower() in self.view.objects[resource] else [operations.create(device_class(name))]
            )
        node = self.view.get(NODES, name)
        if node is None or (devices := devices_of(node)) is None:
            return []
        wanted = resource_slice(name, devices)
        if key_of(wanted) in self.view.objects[RESOURCE_SLICES]:
            return []
        self.mark(f"{DEVICE_CLASSES}/{devices.driver}")
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
        wanted["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return [operations.create(wanted)]
