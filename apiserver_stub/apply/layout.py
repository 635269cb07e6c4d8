"""How the parts of an object are told apart: which lists have keys, and what is owned only as a whole."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from apiserver_stub.custom.schema import LIST_KEYS, LIST_TYPE, MAP_TYPE, Schema

# The lists of Kubernetes' own kinds whose items are owned one by one, by "field" or "parent.field".
# No keys make a set of values. Every other list is owned as a whole.
_KEYS: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), ("name",)),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims", "claims"), ("name",)),
    **dict.fromkeys(("resourceClaimStatuses", "webhooks", "matchConditions", "variables"), ("name",)),
    **dict.fromkeys((".secrets", "spec.drivers", "podGroupTemplates"), ("name",)),
    ".imagePullSecrets": None,  # a ServiceAccount's
    **dict.fromkeys(("status.conditions", "devices.conditions", "status.addresses"), ("type",)),
    **dict.fromkeys(("hostAliases", "podIPs"), ("ip",)),
    **dict.fromkeys(("ownerReferences", "reservedFor"), ("uid",)),
    **dict.fromkeys(("metadata.finalizers", "podCIDRs", "volumeLifecycleModes", "validationActions"), ()),
    **dict.fromkeys(("uncountedTerminatedPods.failed", "uncountedTerminatedPods.succeeded"), ()),
    "status.devices": ("driver", "device", "pool", "shareID"),
    **dict.fromkeys(
        ("containers.ports", "initContainers.ports", "ephemeralContainers.ports"),
        ("containerPort", "protocol"),
    ),
    "spec.ports": ("port", "protocol"),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "topologySpreadConstraints": ("topologyKey", "whenUnsatisfiable"),
}
_KEY_DEFAULTS = {"protocol": "TCP", "name": ""}
_ATOMIC = {
    *("selector", "labelSelector", "namespaceSelector", "objectSelector", "podSelector", "nodeSelector"),
    *("ownerReferences", "imagePullSecrets", ".secrets", "roleRef", "scopeSelector"),
    *("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef", "secretRef"),
    *("requiredDuringSchedulingIgnoredDuringExecution", "dataSource", "involvedObject", "regarding"),
    *("related", "claimRef", "scaleTargetRef", "nodeTopology", "nodeAffinity.required", "service.port"),
    *("backend.resource", "defaultBackend.resource", "variables"),
    *("matchResources", "matchConstraints", "paramRef", "paramKind"),
}


class Layout(Protocol):
    """Of one value. A list's layout is that of its items too."""

    @property
    def keys(self) -> tuple[str, ...] | None:
        """For a list: the fields that identify an item; none for a set; None if it is atomic."""

    @property
    def key_defaults(self) -> Mapping[str, Any]: ...

    @property
    def atomic(self) -> bool:
        """For an object."""

    def declares(self, name: str) -> bool:
        """Whether it is a field, as opposed to a key of a map."""

    def child(self, name: str) -> "Layout": ...


class BuiltIn:
    key_defaults = _KEY_DEFAULTS

    def __init__(self, parent: str = "", name: str = "") -> None:
        self._name = name
        self.keys = _KEYS.get(f"{parent}.{name}", _KEYS.get(name))
        self.atomic = name in _ATOMIC or f"{parent}.{name}" in _ATOMIC or name.endswith("SecretRef")

    def declares(self, name: str) -> bool:
        return True

    def child(self, name: str) -> Layout:
        return _built_in(self._name, name[:64])


_built_in = lru_cache(maxsize=2048)(BuiltIn)
_UNDESCRIBED = Schema({})


class Custom:
    def __init__(self, schema: Schema, *, root: bool = False) -> None:
        self._root = root
        self._schema = schema.items or schema
        list_type = schema.keywords.get(LIST_TYPE)
        self.keys = {"map": tuple(schema.keywords.get(LIST_KEYS, ())), "set": ()}.get(list_type or "")
        self.atomic = self._schema.keywords.get(MAP_TYPE) == "atomic"
        defaults = self._schema.defaults
        self.key_defaults = {
            key: msgspec.json.decode(defaults[key]) for key in self.keys or () if key in defaults
        }

    def declares(self, name: str) -> bool:
        return name in self._schema.properties or (self._root and name == "metadata")

    def child(self, name: str) -> Layout:
        if self._root and name == "metadata":
            return BuiltIn("", name)
        return Custom(self._schema.properties.get(name, self._schema.additional) or _UNDESCRIBED)
