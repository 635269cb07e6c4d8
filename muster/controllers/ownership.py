"""What the controllers that make pods and groups have in common."""

import zlib
from collections.abc import Iterator

import msgspec

from muster_core.model.admission.priority import PRIORITY_FIELDS
from muster_core.model.resources import RESOURCES, Manifest
from muster_core.rpc.informer import Change


def reference_to(owner: Manifest) -> Manifest:
    metadata = owner["metadata"]
    return {field: owner[field] for field in ("apiVersion", "kind")} | {
        field: metadata[field] for field in ("name", "uid")
    }


def controlled_by(owner: Manifest) -> list[Manifest]:
    return [reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}]


def owned(owner: Manifest, resource: str, name: str, spec: Manifest, **metadata: Manifest) -> Manifest:
    """An object that `owner` controls. Empty labels and annotations are left out."""
    identity = {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "ownerReferences": controlled_by(owner),
    }
    return {
        "apiVersion": RESOURCES[resource].api_version(),
        "kind": RESOURCES[resource].kind,
        "metadata": identity | {field: value for field, value in metadata.items() if value},
        "spec": spec,
    }


def owner_keys(changes: list[Change], kind: str) -> Iterator[str]:
    """The objects of that kind which own something that has changed."""
    mention = f'"{kind}"'.encode()
    for _, _, data, _ in changes:
        if mention in data:
            metadata = msgspec.json.decode(data)["metadata"]
            for owner in metadata.get("ownerReferences", ()):
                if owner["kind"] == kind:
                    yield f"{metadata['namespace']}/{owner['name']}"


def priority_of(pod_spec: Manifest) -> Manifest:
    """The fields that give a group the priority of its pods."""
    return {name: pod_spec[name] for name in PRIORITY_FIELDS if name in pod_spec}


def refusal_event(owner: Manifest, message: str, now: str) -> Manifest:
    """`kubectl describe` shows events, and for most kinds no conditions."""
    metadata, why = owner["metadata"], f"Error creating: {message}"[:1024]
    name = f"{metadata['name'][:240]}.{zlib.crc32((metadata['uid'] + why).encode()):08x}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": metadata["namespace"]},
        "involvedObject": reference_to(owner) | {"namespace": metadata["namespace"]},
        "type": "Warning",
        "reason": "FailedCreate",
        "message": why,
        "source": {"component": f"{owner['kind'].lower()}-controller"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def exit_codes(pod: Manifest) -> dict[str, int]:
    """By container, of those that have failed. Under a simulated kubelet, a crash is an exit with 1."""
    status = pod.get("status") or {}
    if status.get("startTime") and "containerStatuses" not in status and status.get("reason") == "Error":
        return {container["name"]: 1 for container in pod["spec"]["containers"]}
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    ends = {item.get("name", ""): (item.get("state") or {}).get("terminated") or {} for item in containers}
    return {name: end["exitCode"] for name, end in ends.items() if end.get("exitCode")}
