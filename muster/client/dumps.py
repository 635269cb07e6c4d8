"""Makes the objects that `kubectl get -o yaml` exported from another cluster fit for this one."""

from collections.abc import Iterator, Mapping

from muster.client.items import Item
from muster_core.model import resources
from muster_core.model.admission.priority import SYSTEM_CLASSES
from muster_core.model.devices.claims import FINALIZER as DEVICE_FINALIZER
from muster_core.model.resources import MODELLED, Manifest
from muster_core.model.uids import is_local
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation

_MODELLED_KINDS = {
    (item.api_version(version), item.kind) for item in MODELLED.values() for version in item.versions
}
# Admission of other objects reads these.
APPLIED_FIRST = (resources.NAMESPACES, resources.PRIORITY_CLASSES, resources.DEFINITIONS)
_MAX_OWNER_DEPTH = 10
_JOB_ENDS = ("Complete", "Failed")


def turn_of(item: Item) -> int:
    """Items are applied in this order. Another cluster's limits must not judge what it has admitted."""
    if item.is_exported and item.resource.name in (resources.RESOURCE_QUOTAS, resources.LIMIT_RANGES):
        return 2
    return int(item.resource.name not in APPLIED_FIRST)


def owners_first(items: list[Item]) -> list[Item]:
    """Objects get new uids here, so a reference to an owner among `items` is left for the server to fill in.

    Also drops what only the old cluster could honour.
    """
    by_uid = {str(item.metadata["uid"]): item for item in items if item.metadata.get("uid")}
    ordered: dict[int, Item] = {}
    waiting = items
    for depth in range(_MAX_OWNER_DEPTH + 1):
        # What is left in the end owns itself in a circle. There the first loses its reference.
        ready = [item for item in waiting if all(id(owner) in ordered for owner in _owners(item, by_uid))]
        for item in ready if depth < _MAX_OWNER_DEPTH else waiting:
            if item.is_exported:
                _relink(item, by_uid, ordered)
            ordered[id(item)] = item
        waiting = [item for item in waiting if id(item) not in ordered]
    return list(ordered.values())


def _references(item: Item) -> list[Manifest]:
    given = item.metadata.get("ownerReferences")
    return [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []


def _owners(item: Item, by_uid: Mapping[str, Item]) -> list[Item]:
    return [by_uid[uid] for one in _references(item) if (uid := str(one.get("uid"))) in by_uid]


def _relink(item: Item, by_uid: Mapping[str, Item], earlier: Mapping[int, Item]) -> None:
    item.metadata.pop("managedFields", None)
    finalizers = item.metadata.pop("finalizers", None)
    if isinstance(finalizers, list) and DEVICE_FINALIZER in finalizers:
        item.metadata["finalizers"] = [DEVICE_FINALIZER]  # Only a claim that has it gives its devices back.
    spec = item.manifest.get("spec")
    claim = (
        spec.get("claimRef") if item.resource.name == resources.VOLUMES and isinstance(spec, dict) else None
    )
    if isinstance(claim, dict) and str(claim.get("uid")) in by_uid:
        del claim["uid"]  # The binder puts in that of the claim's copy.
    kept = []
    for reference in _references(item):
        uid, kind = str(reference.get("uid")), (str(reference.get("apiVersion")), str(reference.get("kind")))
        if uid in by_uid:
            # These kinds are applied before everything else, their owners included.
            if id(by_uid[uid]) in earlier and item.resource.name not in APPLIED_FIRST:
                kept.append(reference | {"apiVersion": by_uid[uid].manifest["apiVersion"], "uid": ""})
        elif kind not in _MODELLED_KINDS and not is_local(uid):
            kept.append(reference)  # The garbage collector takes such an owner to exist.
    item.metadata.pop("ownerReferences", None)
    if kept:
        item.metadata["ownerReferences"] = kept


def restored_status(item: Item) -> Operation | None:
    """What had ended must not run again, or take up room. A Job that has not counts its pods anew."""
    status, resource = item.manifest.get("status"), item.resource
    if not (isinstance(status, dict) and status and resource.has_status and item.metadata.get("name")):
        return None
    if resource.name == resources.DEFINITIONS:
        return None
    if resource.name == resources.PODS:
        kept = {"phase": status["phase"]} if status.get("phase") in ("Succeeded", "Failed") else {}
        if item.is_exported and (claims := status.get("resourceClaimStatuses")):
            kept["resourceClaimStatuses"] = claims
        return operations.set_status(resources.PODS, item.key, kept) if kept else None
    has_ended = resource.name == resources.JOBS and _has_ended(status)
    if not item.is_exported or (resource.name in MODELLED and not has_ended):
        return None
    if resources.is_custom(resource.name):  # Its conditions, if it has any, may be of any form.
        return operations.patch(resource.name, item.key, {"status": status | {"observedGeneration": None}})
    return operations.set_status(resource.name, item.key, status | {"observedGeneration": None})


def _has_ended(job_status: Manifest) -> bool:
    conditions = job_status.get("conditions")
    return isinstance(conditions, list) and any(
        isinstance(one, dict) and one.get("type") in _JOB_ENDS and one.get("status") == "True"
        for one in conditions
    )


def missing_classes(items: list[Item], existing: Mapping[str, Manifest]) -> Iterator[Item]:
    """An exported pod carries its class's value, which is enough to make the class again."""
    classes = SYSTEM_CLASSES | dict(existing)
    classes |= {item.key: item.manifest for item in items if item.resource.name == resources.PRIORITY_CLASSES}
    made = set()
    for item in items:
        spec = item.manifest.get("spec")
        if item.resource.name != resources.PODS or not isinstance(spec, dict):
            continue
        name, value = spec.get("priorityClassName"), spec.get("priority")
        if not (name and isinstance(name, str) and type(value) is int):
            continue
        policy = spec.get("preemptionPolicy") or "PreemptLowerPriority"
        if name not in classes:
            implied = item.implied(resources.PRIORITY_CLASSES, name, value=value, preemptionPolicy=policy)
            classes[name] = implied.manifest
            made.add(name)
            yield implied
        elif name in made or "uid" in item.metadata:
            given = classes[name]
            if (given.get("value"), given.get("preemptionPolicy", "PreemptLowerPriority")) != (value, policy):
                del spec["priorityClassName"]  # The class has changed since the pod took its value.
