"""Requests about custom kinds, with the answers that Muster and kube-apiserver both give."""

from tests.apiserver_stub.custom.widgets import (
    ANYTHING,
    DEFINITIONS,
    INTEGER,
    TEXT,
    WIDGETS,
    definition,
    having,
    list_of,
    version,
    widget,
    widgets,
)
from tests.apiserver_stub.outcomes import (
    BAD,
    CREATED,
    EXISTS,
    FORBIDDEN,
    INVALID,
    MISSING,
    OK,
    UNSUPPORTED,
    showing,
)
from tests.apiserver_stub.served import JSON_PATCH, MERGE, STRATEGIC

GEARS = "/apis/example.com/v1/gears"
OLD_WIDGETS = WIDGETS.replace("v1", "v1beta1")
STRICT = "fieldValidation=Strict"
BY = "fieldManager=test"


def with_field(schema):
    return definition("Bad", version(schema=having(spec=schema)))


def gear(name, **fields):
    return {"apiVersion": "example.com/v1", "kind": "Gear", "metadata": {"name": name}} | fields


def refused(field, reason="FieldValueInvalid"):
    return showing(INVALID, {"details.causes.0.field": field, "details.causes.0.reason": reason})


_BAD_DEFINITIONS = [
    definition("Bad") | {"metadata": {"name": "other.example.com"}},
    definition("Bad", group="example"),
    definition("Bad", group="sigs.k8s.io"),
    definition("Bad", scope="Global"),
    definition("Bad", plural="Bads"),
    definition("Bad", version(), version("v2")),
    definition("Bad", version(), version(storage=False)),
    definition("Bad", version(storage=False)),
    definition("Bad", version() | {"schema": None}),
    definition("Bad", version(schema=TEXT)),
    definition("Bad", version(additionalPrinterColumns=[{"name": "A", "type": "text", "jsonPath": ".a"}])),
    definition(
        "Bad", version(subresources={"scale": {"specReplicasPath": ".a", "statusReplicasPath": ".b"}})
    ),
    with_field({}),
    with_field({"type": "array"}),
    with_field({"type": "text"}),
    with_field(TEXT | {"$ref": "#/other"}),
    with_field(TEXT | {"pattern": "(?<=a)b"}),
    with_field(INTEGER | {"default": "one"}),
    with_field(having(a=TEXT) | {"default": {"b": "c"}}),
    with_field(having(a=TEXT) | {"additionalProperties": TEXT}),
    with_field(list_of(TEXT) | {"uniqueItems": True}),
    with_field(list_of(having(a=TEXT), "map")),
    with_field(list_of(having(a=TEXT), "map", "a")),
]
_FULL = widget(
    "a",
    color="red",
    code="é",
    port="http",
    note=None,
    since=None,
    parts=[{"name": "p", "x": 1}],
    extra={"x": [1]},
    x=1,
)
_KEPT = {"size": 1, "color": "red", "code": "é", "port": "http", "note": None, "extra": {"x": [1]}}
_NEW_DEFAULT = {
    "op": "add",
    "path": "/spec/versions/0/schema/openAPIV3Schema/properties",
    "value": {"teeth": INTEGER | {"default": 12}, "size": INTEGER | {"maximum": 1}},
}

CUSTOM_REQUESTS = [
    *((INVALID, "POST", DEFINITIONS, bad) for bad in _BAD_DEFINITIONS),
    (BAD, "POST", DEFINITIONS, with_field(TEXT | {"maxLength": "long"})),
    (CREATED, "POST", f"{DEFINITIONS}?dryRun=All", widgets()),
    (MISSING, "GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com"),
    (CREATED, "POST", f"{DEFINITIONS}?{STRICT}", widgets()),
    (EXISTS, "POST", DEFINITIONS, widgets()),
    (
        showing(
            OK,
            {
                "status.conditions.1.type": "Established",
                "status.conditions.1.status": "True",
                "status.acceptedNames.listKind": "WidgetList",
                "status.storedVersions": ["v1"],
                "spec.conversion": {"strategy": "None"},
            },
        ),
        "GET",
        f"{DEFINITIONS}/widgets.example.com",
    ),
    (INVALID, "PATCH", f"{DEFINITIONS}/widgets.example.com", {"spec": {"scope": "Cluster"}}, MERGE),
    (INVALID, "PATCH", f"{DEFINITIONS}/widgets.example.com", {"spec": {"versions": [version("v2")]}}, MERGE),
    (
        showing(OK, {"preferredVersion.version": "v1", "versions.1.version": "v1beta1", "versions.2": None}),
        "GET",
        "/apis/example.com",
    ),
    (
        showing(OK, {"resources.0.shortNames": ["wd"], "resources.0.categories": ["gear"]}),
        "GET",
        "/apis/example.com/v1",
    ),
    (
        showing(CREATED, {"spec": _KEPT | {"parts": [{"name": "p", "count": 2}]}, "status": None}),
        "POST",
        f"{WIDGETS}?{BY}",
        _FULL | {"status": {"phase": "Made"}},
    ),
    (EXISTS, "POST", WIDGETS, widget("a")),
    (BAD, "POST", f"{WIDGETS}?{STRICT}", widget("x", colour="red")),
    (BAD, "POST", f"{WIDGETS}?{STRICT}", widget("x", {"lables": {}})),
    (BAD, "POST", WIDGETS, widget("x") | {"apiVersion": "example.com/v1beta1"}),
    (MISSING, "POST", WIDGETS.replace("default", "none"), widget("x")),
    (refused("metadata.name"), "POST", WIDGETS, widget("X")),
    (refused("spec.size"), "POST", WIDGETS, widget("x", size=11)),
    (refused("spec.size", "FieldValueTypeInvalid"), "POST", WIDGETS, widget("x", size="1")),
    (refused("spec.color", "FieldValueNotSupported"), "POST", WIDGETS, widget("x", color="green")),
    (refused("spec.code"), "POST", WIDGETS, widget("x", code="a1")),
    (refused("spec.code", "FieldValueTooLong"), "POST", WIDGETS, widget("x", code="a" * 9)),
    (refused("spec.steps", "FieldValueTooMany"), "POST", WIDGETS, widget("x", steps=["a"] * 4)),
    (refused("spec.parts[0].name", "FieldValueRequired"), "POST", WIDGETS, widget("x", parts=[{}])),
    (
        refused("spec.parts[1]", "FieldValueDuplicate"),
        "POST",
        WIDGETS,
        widget("x", parts=[{"name": "p"}] * 2),
    ),
    (refused("spec.tags[1]", "FieldValueDuplicate"), "POST", WIDGETS, widget("x", tags=["t", "t"])),
    (INVALID, "POST", WIDGETS, widget("x", since="yesterday")),
    (INVALID, "POST", WIDGETS, widget("x", port=True)),
    (INVALID, "POST", WIDGETS, widget("x", limits={"a": "b"})),
    (INVALID, "POST", WIDGETS, widget("x", source={"url": "u", "path": "p"})),
    (INVALID, "PUT", f"{WIDGETS}/a", widget("a")),
    (UNSUPPORTED, "PATCH", f"{WIDGETS}/a", {}, STRATEGIC),
    (INVALID, "PATCH", f"{WIDGETS}/a?{STRICT}", {"spec": {"x": 1}}, MERGE),
    (
        showing(OK, {"metadata.generation": 1, "status": None}),
        "PATCH",
        f"{WIDGETS}/a?{BY}",
        {"metadata": {"labels": {"a": "b"}}, "status": {"phase": "Made"}},
        MERGE,
    ),
    (
        showing(OK, {"metadata.generation": 1, "metadata.labels.a": "b", "spec.size": 1, "status.size": 4}),
        "PATCH",
        f"{WIDGETS}/a/status?{BY}",
        {"spec": {"size": 2}, "status": {"size": 4}},
        MERGE,
    ),
    (INVALID, "PATCH", f"{WIDGETS}/a/status", {"status": {"size": "big"}}, MERGE),
    (showing(OK, {"spec.replicas": 1, "status.replicas": 4}), "GET", f"{WIDGETS}/a/scale"),
    (OK, "PATCH", f"{WIDGETS}/a/scale?{BY}", {"spec": {"replicas": 3}}, MERGE),
    (INVALID, "PATCH", f"{WIDGETS}/a/scale", {"spec": {"replicas": 11}}, MERGE),
    (showing(OK, {"spec.size": 3, "metadata.generation": 2}), "GET", f"{WIDGETS}/a"),
    (
        showing(OK, {"kind": "WidgetList", "items.0.spec.size": 3}),
        "GET",
        f"{WIDGETS}?fieldSelector=spec.color=red",
    ),
    (showing(OK, {"items": []}), "GET", f"{WIDGETS}?fieldSelector=spec.color=blue"),
    (BAD, "GET", f"{WIDGETS}?fieldSelector=spec.size=3"),
    (showing(OK, {"apiVersion": "example.com/v1beta1", "spec": {"size": 3}}), "GET", f"{OLD_WIDGETS}/a"),
    (MISSING, "GET", f"{OLD_WIDGETS}/a/scale"),
    (CREATED, "POST", DEFINITIONS, definition("Widget", plural="others")),
    (showing(OK, {"status.conditions.0.status": "False"}), "GET", f"{DEFINITIONS}/others.example.com"),
    (OK, "DELETE", f"{DEFINITIONS}/others.example.com"),
    (CREATED, "POST", DEFINITIONS, definition("Gear", version(schema=ANYTHING), scope="Cluster")),
    (showing(CREATED, {"status": "new"}), "POST", GEARS, gear("g", status="new", size=5)),
    (MISSING, "GET", f"{GEARS}/g/status"),
    (showing(OK, {"metadata.generation": 2}), "PATCH", f"{GEARS}/g", {"status": "worn"}, MERGE),
    (OK, "PATCH", f"{DEFINITIONS}/gears.example.com", [_NEW_DEFAULT], JSON_PATCH),
    (showing(OK, {"teeth": 12}), "GET", f"{GEARS}/g"),
    (OK, "PATCH", f"{GEARS}/g", {"metadata": {"finalizers": ["example.com/a"]}}, MERGE),  # despite its size
    (INVALID, "PATCH", f"{GEARS}/g", {"size": 4}, MERGE),
    (CREATED, "POST", GEARS, gear("h")),
    (showing(OK, {"kind": "CustomResourceDefinition"}), "DELETE", f"{DEFINITIONS}/gears.example.com"),
    (MISSING, "GET", f"{GEARS}/h"),
    (FORBIDDEN, "POST", GEARS, gear("x")),
    (OK, "PATCH", f"{GEARS}/g", {"metadata": {"finalizers": None}}, MERGE),
    (showing(OK, {"kind": "Status"}), "DELETE", f"{WIDGETS}/a"),
    (MISSING, "GET", f"{WIDGETS}/a"),
]
