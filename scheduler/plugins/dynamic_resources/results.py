"""What is written to a ResourceClaim's status."""

import uuid
from collections.abc import Mapping

from msgspec.structs import replace

from muster_core.model.claims import Claim
from muster_core.model.devices.amounts import as_quantity
from muster_core.model.devices.claims import DEALLOCATED, FINALIZER, DeviceClass, ResourceClaim
from muster_core.model.pod import Pod
from muster_core.model.resources import RESOURCE_CLAIMS, Manifest, key_of
from scheduler.plugins.dynamic_resources.allocator import Pick


def node_selector(picks: list[Pick], node: str) -> Manifest | None:
    """The nodes that reach all the devices. None is every node."""
    term: Manifest = {}
    for device in (pick.candidate.device for pick in picks):
        if device.node or device.binds_to_node:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            break
        for given in (device.selector or {}).get("nodeSelectorTerms") or ():
            for field, requirements in given.items():
                known = term.get(field, [])
                term[field] = known + [one for one in requirements or () if one not in known]
    return {"nodeSelectorTerms": [term]} if term else None


def allocation(
    claim: ResourceClaim, picks: list[Pick], node: str, classes: Mapping[str, DeviceClass]
) -> Manifest:
    results = []
    for index, (option, (device, share, _)) in enumerate(picks):
        driver, pool, name = device.id
        result: Manifest = {"request": option.request.name, "driver": driver, "pool": pool, "device": name}
        if option.request.admin_access:
            result["adminAccess"] = True
        if share is not None:
            result["shareID"] = str(
                uuid.uuid5(uuid.NAMESPACE_OID, f"{claim.manifest['metadata']['uid']}/{index}")
            )
        if share:
            result["consumedCapacity"] = {capacity: as_quantity(amount) for capacity, amount in share}
        results.append(result)
    devices = {"results": results, "config": _config(claim, picks, classes)}
    whole = {"devices": {name: value for name, value in devices.items() if value}}
    return whole | ({"nodeSelector": selector} if (selector := node_selector(picks, node)) else {})


def _config(claim: ResourceClaim, picks: list[Pick], classes: Mapping[str, DeviceClass]) -> list[Manifest]:
    """What the driver is to be told: by the classes, then by the claim, about the chosen alternatives."""
    chosen = {pick.option.request.name: pick.option.request.device_class for pick in picks}
    config = [
        item
        | {"source": "FromClass", "requests": [name for name, its in chosen.items() if its == device_class]}
        for device_class in dict.fromkeys(chosen.values())
        for item in classes[device_class].config
    ]
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for item in claim.spec.config:
        if not item.get("requests") or not names.isdisjoint(item["requests"]):
            config.append(item | {"source": "FromClaim"})
    return config


def allocating(claim: ResourceClaim, devices: Manifest, pods: list[Pod]) -> Claim:
    metadata = claim.manifest["metadata"]
    patch: Manifest = {"status": {"allocation": devices, "reservedFor": list(map(_consumer, pods))}}
    expect: Manifest = {"status": {"allocation": None}, "metadata": {"deletionTimestamp": None}}
    if FINALIZER not in (finalizers := metadata.get("finalizers") or []):
        patch["metadata"] = {"finalizers": [*finalizers, FINALIZER]}
    expect["metadata"]["finalizers"] = finalizers
    return _change(claim, patch, expect)


def reserving(claim: ResourceClaim, pods: list[Pod]) -> Claim:
    """For one that is allocated already. It writes nothing if the pods are among its consumers too."""
    status, known = claim.manifest["status"], {consumer.uid for consumer in claim.consumers}
    before = status.get("reservedFor") or []
    added = [_consumer(pod) for pod in pods if pod.uid not in known]
    expect = {"status": {"allocation": status["allocation"], "reservedFor": before}}
    return _change(claim, {"status": {"reservedFor": before + added}} if added else {}, expect)


def releasing(claim: ResourceClaim, uids: set[str]) -> Claim:
    """Takes these consumers off it, and gives its devices back if they were the last."""
    before = claim.manifest["status"].get("reservedFor") or []
    rest = [consumer for consumer in before if consumer["uid"] not in uids]
    patch = {"status": {"reservedFor": rest} if rest else DEALLOCATED}
    return replace(_change(claim, patch, {"status": {"reservedFor": before}}), if_present=True)


def _consumer(pod: Pod) -> Manifest:
    return {"resource": "pods", "name": pod.name, "uid": pod.uid}


def _change(claim: ResourceClaim, patch: Manifest, expect: Manifest) -> Claim:
    return Claim(RESOURCE_CLAIMS, key_of(claim.manifest), claim.manifest["metadata"]["uid"], patch, expect)
