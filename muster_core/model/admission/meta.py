"""Names, labels, annotations, selectors and conditions: what every kind has in common."""

import re
from functools import lru_cache

from muster_core.model import group, pod
from muster_core.model.admission.schema import (
    BOOLEAN,
    INT64,
    TEXT,
    TIME,
    Cached,
    Choice,
    Format,
    List,
    Map,
    Object,
    Problems,
    Quantity,
    Text,
)
from muster_core.model.devices import published
from muster_core.model.dialects import kueue
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_duration

MAX_ANNOTATION_BYTES = 256 * 1024
_LONGEST_KEY = 253 + 1 + 63
_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_WORD = "[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?"
_ENDS = "and must start and end with an alphanumeric character"


def _pattern(pattern: str, longest: int, why: str) -> Format:
    fullmatch = re.compile(pattern).fullmatch

    def form(text: str) -> str:
        if len(text) > longest:
            return f"must be no more than {longest} characters"
        return "" if fullmatch(text) else why

    return form


dns_label = _pattern(
    _LABEL,
    63,
    f"a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', {_ENDS}",
)
subdomain = _pattern(
    rf"{_LABEL}(?:\.{_LABEL})*",
    253,
    f"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', {_ENDS}",
)
label_value = _pattern(
    f"(?:{_WORD})?",
    63,
    f"a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', {_ENDS}",
)
path_segment = _pattern(r"(?!\.\.?$)[^/%]+", 253, "may not be '.' or '..', or contain '/' or '%'")
_name_part = _pattern(_WORD, 63, f"must consist of alphanumeric characters, '-', '_' or '.', {_ENDS}")


def generated_name(stem: str, letters: str) -> str:
    """From generateName and five random letters, within the length of a label."""
    return stem[:58] + letters


def qualified_name(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if slash and (why := subdomain(prefix)):
        return f"prefix part {why}"
    return (why := _name_part(name)) and f"name part {why}"


_label_key = lru_cache(maxsize=1024)(qualified_name)


def are_labels(labels: object) -> bool:
    """The quick check. `LABELS` says what is wrong."""
    if type(labels) is not dict:
        return False
    for key, value in labels.items():
        if type(value) is not str or len(key) > _LONGEST_KEY or _label_key(key) or label_value(value):
            return False
    return True


def _duration(text: str) -> str:
    try:
        parse_duration(text)
    except ValueError:
        return "must be a duration such as 30s, 5m or 1h30m, from 0 to 100 years"
    return ""


def _devices(text: str) -> str:
    try:
        published.parse_devices(text)
    except ValueError as error:
        return f'must be JSON such as {{"driver": "gpu.example.com", "count": 8}}: {str(error)[:200]}'
    return ""


_positive = _pattern("[1-9][0-9]{0,8}", 20, "must be a whole number from 1 to 999999999")
_ANNOTATION_FORMS: dict[str, Format] = {
    pod.RUN_FOR: _duration,
    pod.STOP_TAKES: _duration,
    pod.EXPECTED_RUNTIME: _duration,
    published.DEVICES: _devices,
    group.PERMIT_TIMEOUT: _duration,
    group.PREFERRED_TOPOLOGY: qualified_name,  # "true" is one too
    kueue.KUEUE_COUNT: _positive,
    kueue.MIN_PARALLELISM: _positive,
    kueue.KUEUE_REQUIRED: qualified_name,
    kueue.KUEUE_PREFERRED: qualified_name,
    kueue.KUEUE_SLICE: qualified_name,
    kueue.KUEUE_SLICE_SIZE: _positive,
}


def _check_annotations(metadata: Manifest, path: str, problems: Problems) -> None:
    annotations, path = metadata.get("annotations"), f"{path}.annotations"
    if not annotations:
        return
    if sum(len(key) + len(value.encode()) for key, value in annotations.items()) > MAX_ANNOTATION_BYTES:
        why = f"may not be more than {MAX_ANNOTATION_BYTES} bytes"
        problems.add("FieldValueTooLong", path, "Too long", why)
    for key, value in annotations.items():
        if (form := _ANNOTATION_FORMS.get(key)) and (why := form(value)):
            problems.invalid(f"{path}[{key}]", value, why)
    if kueue.KUEUE_SLICE in annotations and kueue.KUEUE_SLICE_SIZE not in annotations:
        problems.required(f"{path}[{kueue.KUEUE_SLICE_SIZE}]", f"must be set with {kueue.KUEUE_SLICE}")


def _check_expression(item: Manifest, path: str, problems: Problems) -> None:
    operator, values = item["operator"], item.get("values")
    if operator in ("In", "NotIn") and not values:
        problems.required(f"{path}.values", "must be specified when `operator` is 'In' or 'NotIn'")
    elif operator in ("Exists", "DoesNotExist") and values:
        why = "may not be specified when `operator` is 'Exists' or 'DoesNotExist'"
        problems.forbidden(f"{path}.values", why)
    elif operator in ("Gt", "Lt") and len(values or ()) != 1:
        problems.required(f"{path}.values", "must be specified single value when `operator` is 'Lt' or 'Gt'")


def expressions(key: Text, *operators: str) -> List:
    fields = {"key": key, "operator": Choice(*operators), "values": List(TEXT)}
    return List(Object(fields, required=("key", "operator"), rule=_check_expression))


DNS_LABEL = Text(dns_label)
SUBDOMAIN = Text(subdomain)
LABEL_KEY = Text(qualified_name)
LABEL_VALUE = Text(label_value)
LABELS = Map(qualified_name, LABEL_VALUE)
QUANTITIES = Cached(Map(qualified_name, Quantity()))
SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
LABEL_SELECTOR = Object({"matchLabels": LABELS, "matchExpressions": expressions(LABEL_KEY, *SET_OPERATORS)})
PREEMPTION_POLICY = Choice("PreemptLowerPriority", "Never")
EFFECT = Choice("NoSchedule", "PreferNoSchedule", "NoExecute")

_CONDITION = Object(
    dict.fromkeys(("type", "status", "reason", "message"), TEXT)
    | dict.fromkeys(("lastTransitionTime", "lastProbeTime", "lastHeartbeatTime"), TIME)
    | {"observedGeneration": INT64},
    required=("type", "status"),
)
CONDITIONS = Cached(List(_CONDITION, merge_key="type"))

_OWNER = Object(
    dict.fromkeys(("apiVersion", "kind", "name", "uid"), TEXT)
    | dict.fromkeys(("controller", "blockOwnerDeletion"), BOOLEAN),
    required=("apiVersion", "kind", "name", "uid"),
)
METADATA = Object(
    {
        **dict.fromkeys(("name", "generateName", "namespace", "uid", "resourceVersion"), TEXT),
        **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), TIME),
        **dict.fromkeys(("generation", "deletionGracePeriodSeconds"), INT64),
        "labels": LABELS,
        "annotations": Map(lambda key: qualified_name(key.lower()), TEXT),
        "finalizers": List(LABEL_KEY, merge_key=""),
        "ownerReferences": List(_OWNER, merge_key="uid"),
    },
    rule=_check_annotations,
)
