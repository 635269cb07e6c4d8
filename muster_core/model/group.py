"""One internal group for every dialect: the Workload API, coscheduling, Volcano and Kueue."""

from collections.abc import Mapping
from typing import Any

import msgspec

from muster_core.model import resources
from muster_core.model.resources import Manifest, key_of
from muster_core.model.times import parse_duration

# A label key: the narrowest level to try. NARROWEST starts from a single node.
PREFERRED_TOPOLOGY = "muster/preferred-topology"
NARROWEST = "true"
PERMIT_TIMEOUT = "muster/permit-timeout"
KUEUE_COUNT = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_SLICE = "kueue.x-k8s.io/podset-slice-required-topology"
KUEUE_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
MAX_TREE_DEPTH = 4
# The DisruptionTarget reason of a pod that is deleted because its gang stayed partly bound.
ROLLBACK = "GangRollback"

# The condition that says whether a group has been placed, by resource.
SCHEDULED_CONDITIONS = {
    resources.POD_GROUPS: "PodGroupInitiallyScheduled",
    resources.COMPOSITES: "CompositePodGroupInitiallyScheduled",
}


class Group(msgspec.Struct, frozen=True, gc=False):
    """What a group asks of the scheduler. Status is left out, so a status write changes nothing here."""

    key: str
    uid: str = ""
    min_count: int = 0  # of pods, or of a composite's children; 0 is the basic policy
    composite: bool = False
    parent: str = ""
    workload: str = ""
    priority: int | None = None  # None: that of the members
    may_preempt: bool = True
    disrupt_all: bool = False
    required_topology: str = ""
    preferred_topology: str = ""
    slice_topology: str = ""
    slice_size: int = 0
    permit_timeout_s: float | None = None
    deleting: bool = False
    resized: bool = False  # its spec has changed since it was created
    unmodelled: str = ""

    @property
    def name(self) -> str:
        return group_name(self.key)


def group_name(key: str) -> str:
    return key.split("/", 2)[2].rstrip("/")


def parse_group(resource: str, manifest: Manifest) -> Group:
    """The group of a PodGroup in any dialect, or of a CompositePodGroup."""
    metadata, spec = manifest["metadata"], manifest.get("spec") or {}
    annotations = metadata.get("annotations") or {}
    fields: dict[str, Any]
    if resource in SCHEDULED_CONDITIONS:
        fields = _policy_fields(spec)
        fields["composite"] = resource == resources.COMPOSITES
        fields["workload"] = (spec.get("workloadRef") or {}).get("workloadName", "")
        if parent := spec.get("parentCompositePodGroupName"):
            fields["parent"] = f"{resources.COMPOSITES}/{metadata['namespace']}/{parent}"
    else:
        fields = {
            "min_count": spec.get("minMember") or 0,
            "permit_timeout_s": spec.get("scheduleTimeoutSeconds"),
        }
    return _group(f"{resource}/{key_of(manifest)}", metadata, fields, annotations)


def parse_workload(manifest: Manifest) -> dict[str, Group]:
    """A Workload's templates by name, for pods that join one directly with v1alpha1's workloadRef."""
    metadata = manifest["metadata"]
    return {
        template["name"]: _group("", metadata, _policy_fields(template), metadata.get("annotations") or {})
        for template in (manifest.get("spec") or {}).get("podGroupTemplates") or ()
    }


def kueue_group(key: str, annotations: Mapping[str, str]) -> Group | None:
    """Kueue's plain pod groups have no object: the members carry the size."""
    count = _positive(annotations.get(KUEUE_COUNT))
    return Group(key, min_count=count) if count else None


def with_annotations(group: Group, annotations: Mapping[str, str]) -> Group:
    """Adds what topology and timeout annotations say, where the group itself is silent."""
    found: dict[str, Any] = {
        "required_topology": annotations.get(KUEUE_REQUIRED),
        "preferred_topology": annotations.get(PREFERRED_TOPOLOGY) or annotations.get(KUEUE_PREFERRED),
        "slice_topology": annotations.get(KUEUE_SLICE),
        "slice_size": _positive(annotations.get(KUEUE_SLICE_SIZE)),
        "permit_timeout_s": _seconds(annotations.get(PERMIT_TIMEOUT)),
    }
    changes = {name: value for name, value in found.items() if value and not getattr(group, name)}
    return msgspec.structs.replace(group, **changes) if changes else group


def _group(key: str, metadata: Manifest, fields: dict[str, Any], annotations: Mapping[str, str]) -> Group:
    deleting, resized = bool(metadata.get("deletionTimestamp")), metadata.get("generation", 1) > 1
    group = Group(key, metadata.get("uid", ""), deleting=deleting, resized=resized, **fields)
    return with_annotations(group, annotations) if annotations else group


def _policy_fields(spec: Manifest) -> dict[str, Any]:
    gang = (spec.get("schedulingPolicy") or {}).get("gang") or {}
    topology = (spec.get("schedulingConstraints") or {}).get("topology")
    return {
        "min_count": gang.get("minCount") or gang.get("minGroupCount") or 0,
        "priority": spec.get("priority"),
        "may_preempt": spec.get("preemptionPolicy") != "Never",
        "disrupt_all": (spec.get("disruptionMode") or {}).get("all") is not None,
        "required_topology": topology[0]["key"] if topology else "",
        "unmodelled": "resource claims (DRA)" if spec.get("resourceClaims") else "",
    }


def _positive(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else 0


def _seconds(text: str | None) -> float | None:
    try:
        return parse_duration(text) if text else None
    except ValueError:
        return None
