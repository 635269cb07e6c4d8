"""Admission of a CustomResourceDefinition, with the status that Kubernetes' controllers would give it."""

from collections.abc import Iterable, Iterator

from apiserver_stub.custom.budget import Budget
from apiserver_stub.custom.pruning import Pruning
from apiserver_stub.custom.schema import Schema, compile_schema
from apiserver_stub.custom.validation import Validation
from muster_core.model.admission.meta import DNS_LABEL, SUBDOMAIN, dns_label
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    COUNT,
    TEXT,
    Choice,
    List,
    Object,
    Problems,
    Text,
)
from muster_core.model.definitions import is_established
from muster_core.model.resources import RESOURCES, Manifest

_APPROVAL = "api-approved.kubernetes.io"
_MAX_VERSIONS = 32
_MAX_COLUMNS = 64

_KIND = Text(lambda kind: dns_label(kind.lower()))
_PATH = Text(lambda path: "" if path.startswith(".") else "must be a simple json path starting with .")


def _path_under(*roots: str) -> Text:
    why = f"should be a json path under {' or '.join(roots)}"
    prefixes = tuple(f"{root}." for root in roots)
    return Text(lambda path: "" if path.startswith(prefixes) and path.count(".") < 32 else why)


def _default_names(names: Manifest, path: str, problems: Problems) -> None:
    names.setdefault("singular", names["kind"].lower())
    names.setdefault("listKind", f"{names['kind']}List")


_NAMES = Object(
    {
        **dict.fromkeys(("plural", "singular"), DNS_LABEL),
        **dict.fromkeys(("kind", "listKind"), _KIND),
        **dict.fromkeys(("shortNames", "categories"), List(DNS_LABEL, most=64)),
    },
    required=("plural", "kind"),
    rule=_default_names,
)
_COLUMN = Object(
    {
        **dict.fromkeys(("name", "format", "description"), TEXT),
        "type": Choice("boolean", "date", "integer", "number", "string"),
        "jsonPath": _PATH,
        "priority": COUNT,
    },
    required=("name", "type", "jsonPath"),
)
_SCALE = Object(
    {
        "specReplicasPath": _path_under(".spec"),
        "statusReplicasPath": _path_under(".status"),
        "labelSelectorPath": _path_under(".spec", ".status"),
    },
    required=("specReplicasPath", "statusReplicasPath"),
)
_VERSION = Object(
    {
        "name": DNS_LABEL,
        **dict.fromkeys(("served", "storage", "deprecated"), BOOLEAN),
        "deprecationWarning": TEXT,
        "schema": Object({"openAPIV3Schema": ANY_OBJECT}),
        "subresources": Object({"status": ANY_OBJECT, "scale": _SCALE}),
        "additionalPrinterColumns": List(_COLUMN, most=_MAX_COLUMNS),
        "selectableFields": List(Object({"jsonPath": _PATH}, required=("jsonPath",)), most=8),
    },
    required=("name",),
    defaults={"served": False, "storage": False},
)
_SPEC = Object(
    {
        "group": SUBDOMAIN,
        "names": _NAMES,
        "scope": Choice("Cluster", "Namespaced"),
        "versions": List(_VERSION, merge_key="name", unique=True, most=_MAX_VERSIONS),
        "conversion": Object({"strategy": Choice("None", "Webhook")}, defaults={"strategy": "None"}),
        "preserveUnknownFields": BOOLEAN,
    },
    required=("group", "names", "scope", "versions"),
    defaults={"conversion": {"strategy": "None"}},
)


def admit_definition(new: Manifest, old: Manifest | None, others: Iterable[Manifest], now: str) -> Manifest:
    """Follows the admission that every kind has. Raises WrongType or Invalid."""
    problems = Problems()
    spec = _SPEC.clean(new.get("spec") or {}, "spec", problems)
    problems.check()
    _check_identity(new["metadata"], spec, problems)
    stored = [version["name"] for version in spec["versions"] if version["storage"]]
    if len(stored) != 1:
        problems.invalid("spec.versions", stored, "must have exactly one version marked as storage version")
    if spec.pop("preserveUnknownFields", False):
        why = "cannot set to true: set x-kubernetes-preserve-unknown-fields in the schema instead"
        problems.invalid("spec.preserveUnknownFields", True, why)
    if old is None or spec["versions"] != old["spec"]["versions"]:
        _check_schemas(spec["versions"], problems)
    status = dict(new.get("status") or {})
    earlier = List(TEXT).clean(status.get("storedVersions") or [], "status.storedVersions", problems)
    status["storedVersions"] = list(dict.fromkeys([*earlier, *stored]))
    for index, name in enumerate(status["storedVersions"]):
        if all(version["name"] != name for version in spec["versions"]):
            problems.invalid(f"status.storedVersions[{index}]", name, "must appear in spec.versions")
    established = old is not None and is_established(old)
    if old is not None and established:
        problems.immutable("spec", old["spec"], spec, ("group", "scope"))
        problems.immutable("spec.names", old["spec"]["names"], spec["names"], ("plural", "kind"))
    problems.check()
    clash = "" if established else _clash(new["metadata"]["name"], spec, others)
    status["acceptedNames"] = {"plural": "", "kind": ""} if clash else spec["names"]
    status["conditions"] = old["status"]["conditions"] if old and established else _conditions(clash, now)
    return new | {"spec": spec, "status": status}


def _check_identity(metadata: Manifest, spec: Manifest, problems: Problems) -> None:
    group = spec["group"]
    if metadata["name"] != f"{spec['names']['plural']}.{group}":
        problems.invalid("metadata.name", metadata["name"], 'must be spec.names.plural+"."+spec.group')
    if "." not in group:
        problems.invalid("spec.group", group, "should be a domain with at least one dot")
    protected = f".{group}".endswith((".k8s.io", ".kubernetes.io"))
    if protected and not metadata.get("annotations", {}).get(_APPROVAL):
        why = f'protected groups must have approval annotation "{_APPROVAL}"'
        problems.required(f"metadata.annotations[{_APPROVAL}]", why)


def _check_schemas(versions: list[Manifest], problems: Problems) -> None:
    budget, pruning = Budget(), Pruning(defaults=True)
    for index, version in enumerate(versions):
        path = f"spec.versions[{index}].schema.openAPIV3Schema"
        if (given := version.get("schema", {}).get("openAPIV3Schema")) is None:
            problems.required(path, "schemas are required")
            continue
        root = compile_schema(given, path, problems)
        problems.check()
        for where, schema in _with_defaults(root, path):
            default = pruning.of_value(schema, schema.keywords["default"], where)
            if pruning.unknown:
                problems.invalid(where, schema.keywords["default"], "must not have unknown fields")
                pruning.unknown.clear()
            Validation(problems, budget).check(schema, default, where)


def _with_defaults(schema: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    if schema.keywords.get("default") is not None:
        yield f"{path}.default", schema
    for name, inner in schema.properties.items():
        yield from _with_defaults(inner, f"{path}.properties[{name[:200]}]")
    if schema.items:
        yield from _with_defaults(schema.items, f"{path}.items")
    if schema.additional:
        yield from _with_defaults(schema.additional, f"{path}.additionalProperties")


def _clash(name: str, spec: Manifest, others: Iterable[Manifest]) -> str:
    """Why the kind cannot be served, if another resource of its group has it."""
    kinds = [(item.name, item.group, item.kind) for item in RESOURCES.values()] + [
        (item["metadata"]["name"], item["spec"]["group"], item["spec"]["names"]["kind"])
        for item in others
        if is_established(item)
    ]
    mine = (spec["group"], spec["names"]["kind"])
    taken = any((group, kind) == mine and other != name for other, group, kind in kinds)
    return f'"{mine[1]}" is already in use' if taken else ""


def _conditions(clash: str, now: str) -> list[Manifest]:
    rows = [
        ("NamesAccepted", "NoConflicts", "no conflicts found"),
        ("Established", "InitialNamesAccepted", "the initial names have been accepted"),
    ]
    if clash:
        rows = [
            ("NamesAccepted", "KindConflict", clash),
            ("Established", "NotAccepted", "not all names are accepted"),
        ]
    return [
        {"type": kind, "status": str(not clash), "lastTransitionTime": now, "reason": reason, "message": why}
        for kind, reason, why in rows
    ]
