"""What the controllers that make pods and groups have in common."""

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


def owned(owner: Manifest, resource: str, name: str, spec: Manifest, **metadata: Manifest) -> Manifest:
    """An object that `owner` controls. Empty labels and annotations are left out."""
    reference = reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}
    identity = {"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": [reference]}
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
