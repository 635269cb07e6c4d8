"""Which objects a list, a watch or a collection delete is about: namespace, label and field selectors."""

import re
from typing import Any, NamedTuple

from apiserver_stub.rest.catalog import Endpoint
from apiserver_stub.rest.custom import CustomEndpoint
from apiserver_stub.rest.request import Call
from muster_core.model import errors, resources
from muster_core.model.admission.meta import label_value, qualified_name
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Requirement, Selector, matches

_LABEL_TERM = re.compile(
    r"""\s*+(?P<absent>!\s*+)?(?P<key>[^\s!=<>(),]++)\s*+
    (?: (?P<compare>==|!=|=|<|>)\s*+(?P<value>[^\s!=<>(),]*+)
      | (?P<among>in|notin)\s*+\((?P<values>[^()]*+)\) )?
    \s*+(?:,(?!\s*+$)|$)""",
    re.VERBOSE,
)
_FIELD_TERM = re.compile(r"([^!=]*)(==|!=|=)(.*)", re.DOTALL)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
_REFERENCE = ("apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath")


def _fields(*paths: str) -> dict[str, str]:
    return {path: path for path in paths}


# Where each selectable field is in the stored object.
_FIELDS = {
    resources.PODS: _fields(
        *(f"spec.{name}" for name in ("nodeName", "restartPolicy", "schedulerName", "serviceAccountName")),
        *("spec.hostNetwork", "status.phase", "status.podIP", "status.nominatedNodeName"),
    ),
    resources.NODES: _fields("spec.unschedulable"),
    resources.NAMESPACES: _fields("status.phase"),
    resources.SERVICES: _fields("spec.type", "spec.clusterIP"),
    resources.SECRETS: _fields("type"),
    resources.REPLICA_SETS: _fields("status.replicas"),
    resources.REPLICATION_CONTROLLERS: _fields("status.replicas"),
    "resourceslices.resource.k8s.io": _fields("spec.nodeName", "spec.driver"),
    resources.JOBS: {"status.successful": "status.succeeded"},
    resources.EVENTS: {
        **_fields("reason", "type", "reportingComponent"),
        **{
            f"{to}.{name}": f"involvedObject.{name}"
            for to in ("involvedObject", "regarding")
            for name in _REFERENCE
        },
        "source": "source.component",
        "reportingController": "reportingComponent",
    },
}
_ZERO = {
    "spec.unschedulable": "false",
    "spec.hostNetwork": "false",
    "status.succeeded": "0",
    "status.replicas": "0",
}


class _FieldTerm(NamedTuple):
    path: list[str]
    zero: str
    equal: bool
    value: str

    def accepts(self, manifest: Manifest) -> bool:
        found: Any = manifest
        for name in self.path:
            found = found.get(name) if isinstance(found, dict) else None
        text = self.zero if found is None else str(found).lower() if type(found) is bool else str(found)
        return (text == self.value) == self.equal


class Selection:
    def __init__(self, call: Call) -> None:
        self.key_prefix = f"{call.namespace}/" if call.namespace else ""
        self._labels = _parse_labels(call.option("labelSelector").strip())
        self._fields = _parse_fields(call.option("fieldSelector"), call.endpoint)
        if call.name:
            self._fields.append(_FieldTerm(["metadata", "name"], "", True, call.name))
        named = (term for term in self._fields if term.equal and term.path == ["involvedObject", "name"])
        self.about = next((term.value for term in named), "")  # for events: the only object that matters
        self.reads_objects = bool(self._labels or self._fields)

    def accepts(self, manifest: Manifest) -> bool:
        """Apart from the namespace, which the key tells."""
        return all(term.accepts(manifest) for term in self._fields) and matches(
            self._labels, manifest["metadata"].get("labels") or {}
        )


def _parse_labels(text: str) -> Selector:
    found, position = [], 0
    while position < len(text):
        term = _LABEL_TERM.match(text, position)
        operator = term and (term["compare"] or term["among"])
        if term is None or (operator and term["absent"]):
            raise errors.bad_request(f"unable to parse requirement: {text[position:][:64]!r}")
        values = [value.strip() for value in (term["values"] or term["value"] or "").split(",")]
        why = qualified_name(term["key"]) or next(filter(None, map(label_value, values)), "")
        if operator in ("<", ">") and not values[0].isdigit():
            why = "for 'Gt', 'Lt' operators, the value must be an integer"
        if why:
            raise errors.bad_request(f"unable to parse requirement: {term[0][:64]!r}: {why}")
        if operator:
            found.append(Requirement(term["key"], _OPERATORS[operator], tuple(values)))
        else:
            found.append(Requirement(term["key"], "DoesNotExist" if term["absent"] else "Exists"))
        position = term.end()
    return tuple(found)


def _parse_fields(text: str, endpoint: Endpoint) -> list[_FieldTerm]:
    resource = endpoint.stored
    known, found = _fields("metadata.name", "metadata.namespace") | _FIELDS.get(resource, {}), []
    if isinstance(endpoint, CustomEndpoint):
        known |= _fields(*endpoint.selectable_fields)
    for part in filter(None, re.split(r"(?<!\\),", text)):
        term = _FIELD_TERM.fullmatch(part)
        if term is None:
            raise errors.bad_request(f"invalid selector: can't understand {part[:64]!r}")
        path = known.get(term[1])
        if path is None:
            raise errors.bad_request(f"field label not supported: {term[1][:64]}")
        value = re.sub(r"\\(.)", r"\1", term[3])
        found.append(_FieldTerm(path.split("."), _ZERO.get(path, ""), term[2] != "!=", value))
    return found
