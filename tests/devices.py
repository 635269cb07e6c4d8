"""Manifest builders for devices and the claims on them."""

from muster_core.model.resources import RESOURCE_CLAIMS
from tests.support import node, pod

DRIVER = "gpu.example.com"


def _object(kind, name, spec):
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def selectors(*expressions):
    return {"selectors": [{"cel": {"expression": one}} for one in expressions]} if expressions else {}


def device_class(name=DRIVER, *expressions, **spec):
    return _object("DeviceClass", name, selectors(*expressions or [f'device.driver == "{name}"']) | spec)


def device(name, *, memory=None, shared=False, fields=None, **attributes):
    """An attribute that is a tuple is a version."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: {"version": value[0]} if isinstance(value, tuple) else {kinds[type(value)]: value}
        for key, value in attributes.items()
    }
    return (
        {"name": name}
        | ({"attributes": typed} if typed else {})
        | ({"capacity": {"memory": {"value": memory}}} if memory else {})
        | ({"allowMultipleAllocations": True} if shared else {})
        | (fields or {})
    )


def resource_slice(name, devices, *, driver=DRIVER, pool=None, **spec):
    """Of the node with this name, unless `spec` says which nodes reach it. `devices` may be a number."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    reach = (
        {}
        if spec.keys() & {"nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"}
        else {"nodeName": name}
    )
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1} | (pool or {})
    return _object("ResourceSlice", name, {"driver": driver, "pool": pool, "devices": devices} | reach | spec)


def node_with(name, devices, **options):
    return [node(name, 0, **options), resource_slice(name, devices)]


def wish(count=1, *expressions, device_class=DRIVER, memory=None, **fields):
    """What `exactly` holds. A count of None asks for all."""
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    capacity = {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {"deviceClassName": device_class} | amount | selectors(*expressions) | capacity | fields


def _spec(wishes, devices):
    """The requests are r0, r1 and so on. A list of wishes is a firstAvailable, of s0, s1..."""
    requests = [
        {"name": f"r{index}", "firstAvailable": [{"name": f"s{rank}"} | it for rank, it in enumerate(one)]}
        if isinstance(one, list)
        else {"name": f"r{index}", "exactly": one}
        for index, one in enumerate(wishes or [wish()])
    ]
    return {"devices": {"requests": requests} | devices}


def claim(name, *wishes, **devices):
    return _object("ResourceClaim", name, _spec(wishes, devices))


def template(name, *wishes, **devices):
    return _object("ResourceClaimTemplate", name, {"spec": _spec(wishes, devices)})


def naming(*claims):
    """Options for `pod` and `gang`."""
    entries = [{"name": f"c{index}", "resourceClaimName": name} for index, name in enumerate(claims)]
    return {"gpus": 0, "resourceClaims": entries}


def from_template(name):
    return {"gpus": 0, "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def claiming(name, *wishes, constraints=None, **options):
    """A claim, and a pod of the same name that names it."""
    devices = {"constraints": constraints} if constraints else {}
    return [claim(name, *wishes, **devices), pod(name, **naming(name), **options)]


def devices_in(status):
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    return [f"{result['pool']}/{result['device']}" for result in results]


async def allocated(cluster):
    """The devices of each claim that has some, as "<pool>/<device>", by the claim's first consumer."""
    found = [
        (item["metadata"]["name"], item.get("status", {}))
        for item in await cluster.client.list(RESOURCE_CLAIMS)
    ]
    return {
        status.get("reservedFor", [{"name": name}])[0]["name"]: devices_in(status)
        for name, status in found
        if "allocation" in status
    }
