"""The fields of resource.k8s.io/v1. A selector is not compiled here: the scheduler says if it cannot be."""

import re

from muster_core.model.admission.meta import (
    DNS_LABEL,
    LABEL_KEY,
    LABEL_VALUE,
    METADATA,
    SUBDOMAIN,
    dns_label,
    subdomain,
)
from muster_core.model.admission.node_selector import NODE_SELECTOR
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    INT64,
    TEXT,
    Cached,
    Choice,
    Field,
    Integer,
    List,
    Map,
    Object,
    Problems,
    Quantity,
    Rule,
    Text,
)
from muster_core.model.devices.claims import MAX_CONSUMERS, MAX_DEVICES
from muster_core.model.resources import Manifest

_MAX_EXPRESSION = 10 * 1024
_MAX_DEVICES_IN_SLICE = 128
_REACH = ("nodeName", "nodeSelector", "allNodes")


def driver_name(text: str) -> str:
    return "must be no more than 63 characters" if len(text) > 63 else subdomain(text.lower())


def attribute_name(text: str) -> str:
    domain, slash, name = text.rpartition("/")
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,31}", name):
        return "must be a C identifier of at most 32 characters, after an optional domain and '/'"
    return driver_name(domain) if slash else ""


def _one_of(*names: str) -> Rule:
    def rule(value: Manifest, path: str, problems: Problems) -> None:
        problems.one_of(
            path, {name: value[name] for name in names if value.get(name) not in (None, [])}, *names
        )

    return rule


def _check_count(request: Manifest, path: str, problems: Problems) -> None:
    if request["allocationMode"] == "ExactCount":
        request["count"] = request.get("count") or 1
    elif request.get("count"):
        problems.invalid(
            f"{path}.count", request["count"], "must not be specified when allocationMode is 'All'"
        )


def _check_references(devices: Manifest, path: str, problems: Problems) -> None:
    names = set()
    for request in devices.get("requests", ()):
        names.add(request["name"])
        names.update(f"{request['name']}/{item['name']}" for item in request.get("firstAvailable", ()))
    for field in ("constraints", "config"):
        for index, item in enumerate(devices.get(field, ())):
            for name in item.get("requests", ()):
                if name not in names:
                    why = "must be the name of a request in the claim, or of one and its subrequest"
                    problems.invalid(f"{path}.{field}[{index}].requests", name, why)


def _check_reach(spec: Manifest, path: str, problems: Problems) -> None:
    names = (*_REACH, "perDeviceNodeSelection")
    problems.one_of(path, {name: spec[name] for name in names if spec.get(name)}, *names)
    for index, device in enumerate(spec.get("devices", ())):
        given = {name: device[name] for name in _REACH if device.get(name)}
        if spec.get("perDeviceNodeSelection"):
            problems.one_of(f"{path}.devices[{index}]", given, *_REACH)
        elif given:
            why = "a device can choose its nodes only if `perDeviceNodeSelection` is true"
            problems.invalid(f"{path}.devices[{index}]", given, why)


def _check_reservation(status: Manifest, path: str, problems: Problems) -> None:
    if status.get("reservedFor") and "allocation" not in status:
        problems.forbidden(f"{path}.reservedFor", "may not be specified when `allocated` is not set")


def _by_name(fields: dict[str, Field], most: int, rule: Rule | None = None) -> List:
    item = Object({"name": DNS_LABEL} | fields, required=("name",), rule=rule)
    return List(item, merge_key="name", unique=True, most=most)


_DRIVER = Text(driver_name)
_FULL_NAME = Text(lambda text: attribute_name(text) or ("" if "/" in text else "must include a domain"))
_AMOUNTS = Map(attribute_name, Quantity())
_EXPRESSION = Text(
    lambda text: f"may not be more than {_MAX_EXPRESSION} bytes" * (len(text) > _MAX_EXPRESSION)
)
_SELECTORS = List(
    Object({"cel": Object({"expression": _EXPRESSION}, required=("expression",))}, required=("cel",)), most=32
)
_CONFIG = List(Object({"requests": List(TEXT), "opaque": ANY_OBJECT}), most=32)
_EFFECT = Choice("NoSchedule", "NoExecute", "None")
_TOLERATION = Object(
    {"key": LABEL_KEY, "operator": Choice("Equal", "Exists"), "value": LABEL_VALUE, "effect": _EFFECT},
    defaults={"operator": "Equal"},
)
_WISH: dict[str, Field] = {
    "deviceClassName": SUBDOMAIN,
    "selectors": _SELECTORS,
    "allocationMode": Choice("ExactCount", "All"),
    "count": Integer(0, bits=64),
    "tolerations": List(_TOLERATION, most=16),
    "capacity": Object({"requests": _AMOUNTS}),
}


def _wish(more: dict[str, Field], *required: str) -> Object:
    defaults = {"allocationMode": "ExactCount"}
    return Object(_WISH | more, required=(*required, "deviceClassName"), defaults=defaults, rule=_check_count)


_REQUESTS = _by_name(
    {
        "exactly": _wish({"adminAccess": BOOLEAN}),
        "firstAvailable": List(_wish({"name": DNS_LABEL}, "name"), merge_key="name", unique=True, most=8),
    },
    32,
    _one_of("exactly", "firstAvailable"),
)
_CONSTRAINT = Object(
    {"requests": List(TEXT), "matchAttribute": _FULL_NAME, "distinctAttribute": _FULL_NAME},
    rule=_one_of("matchAttribute", "distinctAttribute"),
)
_DEVICE_CLAIM = Object(
    {"requests": _REQUESTS, "constraints": List(_CONSTRAINT, most=32), "config": _CONFIG},
    rule=_check_references,
)
CLAIM_SPEC = Cached(Object({"devices": _DEVICE_CLAIM}, defaults={"devices": {}}))
TEMPLATE_SPEC = Object({"metadata": METADATA, "spec": CLAIM_SPEC}, defaults={"spec": {}})
CLASS_SPEC = Object({"selectors": _SELECTORS, "config": _CONFIG, "extendedResourceName": TEXT})

_RESULT = Object(
    dict.fromkeys(("request", "driver", "pool", "device", "shareID"), TEXT)
    | {"adminAccess": BOOLEAN, "consumedCapacity": _AMOUNTS},
    required=("request", "driver", "pool", "device"),
)
_CONSUMER = Object(
    dict.fromkeys(("apiGroup", "resource", "name", "uid"), TEXT), required=("resource", "name", "uid")
)
CLAIM_STATUS = Object(
    {
        "allocation": Object(
            {
                "devices": Object({"results": List(_RESULT, most=MAX_DEVICES)}),
                "nodeSelector": Cached(NODE_SELECTOR),
            }
        ),
        "reservedFor": List(_CONSUMER, merge_key="uid", unique=True, most=MAX_CONSUMERS),
    },
    rule=_check_reservation,
)

_ATTRIBUTE = Object({"int": INT64, "bool": BOOLEAN, "string": TEXT, "version": TEXT})
_POLICY = Object(
    {
        "default": Quantity(),
        "validValues": List(Quantity(), most=10),
        "validRange": Object(dict.fromkeys(("min", "max", "step"), Quantity()), required=("min",)),
    }
)
_COUNTERS = Map(dns_label, Object({"value": Quantity()}, required=("value",)))
_NODES: dict[str, Field] = {"nodeName": SUBDOMAIN, "nodeSelector": NODE_SELECTOR, "allNodes": BOOLEAN}
_TAINT = Object({"key": LABEL_KEY, "value": LABEL_VALUE, "effect": _EFFECT}, required=("key", "effect"))
_DEVICE: dict[str, Field] = _NODES | {
    "attributes": Cached(Map(attribute_name, _ATTRIBUTE)),
    "capacity": Cached(
        Map(attribute_name, Object({"value": Quantity(), "requestPolicy": _POLICY}, required=("value",)))
    ),
    "consumesCounters": List(
        Object({"counterSet": DNS_LABEL, "counters": _COUNTERS}, required=("counterSet",))
    ),
    "taints": List(_TAINT, most=16),
    "allowMultipleAllocations": BOOLEAN,
    "bindsToNode": BOOLEAN,
    "bindingConditions": List(TEXT),
}
_POOL = Object(
    {"name": TEXT, "generation": Integer(0, bits=64), "resourceSliceCount": Integer(1, bits=64)},
    required=("name", "resourceSliceCount"),
    defaults={"generation": 0},
)
SLICE_SPEC = Object(
    _NODES
    | {
        "driver": _DRIVER,
        "pool": _POOL,
        "perDeviceNodeSelection": BOOLEAN,
        "devices": _by_name(_DEVICE, _MAX_DEVICES_IN_SLICE),
        "sharedCounters": _by_name({"counters": _COUNTERS}, 32),
    },
    required=("driver", "pool"),
    rule=_check_reach,
)


def check_slice_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ("driver", "nodeName"))
