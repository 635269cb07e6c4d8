"""The fields of a ResourceQuota and of a LimitRange."""

from itertools import combinations

from muster_core.model.admission.meta import QUANTITIES, SET_OPERATORS
from muster_core.model.admission.schema import TEXT, Choice, List, Object, Problems
from muster_core.model.quantity import parse_quantity
from muster_core.model.resources import Manifest

UNMODELLED_SCOPES = ("CrossNamespacePodAffinity", "VolumeAttributesClass")
_ASCENDING = ("min", "defaultRequest", "default", "max")


def _complete_limit(item: Manifest, path: str, problems: Problems) -> None:
    if item["type"] == "Container":
        default = item.get("max", {}) | item.get("default", {})
        request = item.get("min", {}) | default | item.get("defaultRequest", {})
        item |= {name: value for name, value in (("default", default), ("defaultRequest", request)) if value}
    for lower, higher in combinations(_ASCENDING, 2):
        for name, value in item.get(lower, {}).items():
            if parse_quantity(value) > parse_quantity(item.get(higher, {}).get(name, value)):
                why = f"{lower} value {value} is greater than {higher} value {item[higher][name]}"
                problems.invalid(f"{path}.{lower}[{name}]", value, why)


_LIMIT = Object(
    {"type": TEXT} | dict.fromkeys((*_ASCENDING, "maxLimitRequestRatio"), QUANTITIES),
    required=("type",),
    rule=_complete_limit,
)
LIMIT_RANGE_SPEC = Object({"limits": List(_LIMIT, most=64)})

_SCOPE = Choice(
    "Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass", *UNMODELLED_SCOPES
)
_SCOPE_TEST = Object(
    {"scopeName": _SCOPE, "operator": Choice(*SET_OPERATORS), "values": List(TEXT)},
    required=("scopeName", "operator"),
)
RESOURCE_QUOTA_SPEC = Object(
    {
        "hard": QUANTITIES,
        "scopes": List(_SCOPE),
        "scopeSelector": Object({"matchExpressions": List(_SCOPE_TEST)}),
    }
)
RESOURCE_QUOTA_STATUS = Object({"hard": QUANTITIES, "used": QUANTITIES})
