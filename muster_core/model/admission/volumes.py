"""The fields of volumes, their claims, their classes and what CSI drivers report."""

from muster_core.model.admission.meta import (
    CONDITIONS,
    LABEL_KEY,
    LABEL_SELECTOR,
    METADATA,
    QUANTITIES,
    SUBDOMAIN,
)
from muster_core.model.admission.node_selector import NODE_SELECTOR
from muster_core.model.admission.schema import (
    BOOLEAN,
    COUNT,
    TEXT,
    Cached,
    Choice,
    Field,
    List,
    Object,
    Problems,
    Quantity,
)
from muster_core.model.quantity import parse_quantity
from muster_core.model.resources import Manifest


def _check_modes(spec: Manifest, path: str, problems: Problems) -> None:
    if "ReadWriteOncePod" in spec["accessModes"] and len(set(spec["accessModes"])) > 1:
        problems.forbidden(f"{path}.accessModes", "may not use ReadWriteOncePod with other access modes")


def _check_size(quantities: Manifest, path: str, problems: Problems) -> None:
    if "storage" not in quantities:
        problems.required(f"{path}[storage]")
    elif not parse_quantity(quantities["storage"]):
        problems.invalid(f"{path}[storage]", quantities["storage"], "must be greater than zero")


def _check_claim(spec: Manifest, path: str, problems: Problems) -> None:
    _check_modes(spec, path, problems)
    _check_size(spec["resources"].get("requests", {}), f"{path}.resources", problems)


def _check_volume(spec: Manifest, path: str, problems: Problems) -> None:
    _check_modes(spec, path, problems)
    _check_size(spec["capacity"], f"{path}.capacity", problems)
    if "local" in spec and "nodeAffinity" not in spec:
        problems.required(f"{path}.nodeAffinity", "Local volume requires node affinity")


_COMMON = {
    "accessModes": List(Choice("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")),
    "storageClassName": TEXT,
    "volumeAttributesClassName": TEXT,
    "volumeMode": Choice("Block", "Filesystem"),
}
_RECLAIM_POLICY = Choice("Delete", "Recycle", "Retain")
VOLUME_SPEC = Object(
    _COMMON
    | {
        "capacity": QUANTITIES,
        "persistentVolumeReclaimPolicy": _RECLAIM_POLICY,
        "nodeAffinity": Cached(Object({"required": NODE_SELECTOR}, required=("required",))),
        "claimRef": Object(dict.fromkeys(("apiVersion", "kind", "namespace", "name", "uid"), TEXT)),
        "csi": Object({"driver": TEXT, "volumeHandle": TEXT}, required=("driver", "volumeHandle")),
    },
    required=("accessModes", "capacity"),
    defaults={"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"},
    rule=_check_volume,
)
CLAIM_SPEC = Object(
    _COMMON
    | {
        "resources": Object({"requests": QUANTITIES, "limits": QUANTITIES}),
        "selector": LABEL_SELECTOR,
        "volumeName": TEXT,
    },
    required=("accessModes", "resources"),
    defaults={"volumeMode": "Filesystem"},
    rule=_check_claim,
)
STATUS = Object({"phase": TEXT, "conditions": CONDITIONS})
# The sources of a pod's volume.
SOURCES: dict[str, Field] = {
    "persistentVolumeClaim": Object({"claimName": TEXT}, required=("claimName",)),
    "ephemeral": Object(
        {"volumeClaimTemplate": Object({"metadata": METADATA, "spec": CLAIM_SPEC}, required=("spec",))},
        required=("volumeClaimTemplate",),
    ),
}
_TOPOLOGY_LABEL = Object({"key": LABEL_KEY, "values": List(TEXT)}, required=("key", "values"))
STORAGE_CLASS = Object(
    {
        "provisioner": TEXT,
        "reclaimPolicy": _RECLAIM_POLICY,
        "volumeBindingMode": Choice("Immediate", "WaitForFirstConsumer"),
        "allowedTopologies": List(Object({"matchLabelExpressions": List(_TOPOLOGY_LABEL)})),
    },
    required=("provisioner",),
    defaults={"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"},
)
DRIVER_SPEC = Object({"storageCapacity": BOOLEAN})
_NODE_DRIVER = Object(
    {"name": TEXT, "nodeID": TEXT, "topologyKeys": List(LABEL_KEY), "allocatable": Object({"count": COUNT})},
    required=("name",),
)
CSI_NODE_SPEC = Object({"drivers": List(_NODE_DRIVER, merge_key="name", unique=True)})
CAPACITY = Object(
    {
        "storageClassName": SUBDOMAIN,
        "nodeTopology": LABEL_SELECTOR,
        "capacity": Quantity(),
        "maximumVolumeSize": Quantity(),
    },
    required=("storageClassName",),
)
ATTACHMENT_SPEC = Object(
    {"attacher": TEXT, "nodeName": TEXT, "source": Object({"persistentVolumeName": TEXT})},
    required=("attacher", "nodeName", "source"),
)


def check_claim_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    """The volume and the class may each be given once."""
    once = [name for name in ("storageClassName", "volumeName") if old.get(name)]
    if any(old.get(name) != new.get(name) for name in ("accessModes", "selector", "volumeMode", *once)):
        why = "spec is immutable after creation except resources.requests and volumeAttributesClassName"
        problems.forbidden("spec", f"{why} for bound claims")


def check_volume_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ["volumeMode", *(["nodeAffinity"] if "nodeAffinity" in old else [])])
