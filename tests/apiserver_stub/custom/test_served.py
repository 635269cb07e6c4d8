"""What the list of requests cannot show: tables, warnings, watches, limits and real definitions."""

import pytest

from muster.inputs.documents import load_documents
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
from tests.apiserver_stub.served import MERGE
from tests.support import shared_data


def warnings(rest, *request):
    with rest.open(*request) as response:
        assert response.status < 300
        return " ".join(response.headers.get_all("Warning", []))


def with_spec(schema):
    return definition("Widget", version(schema=having(spec=schema)))


def test_printer_columns_make_the_table(rest):
    rest.ok("POST", DEFINITIONS, widgets())
    rest.ok("POST", WIDGETS, widget("a", parts=[{"name": "p"}]))
    rest.ok("POST", WIDGETS, widget("b", size=2))
    conditions = [{"type": "Cold", "status": "False"}, {"type": "Ready", "status": "True"}]
    rest.ok("PATCH", f"{WIDGETS}/a/status", {"status": {"conditions": conditions}}, MERGE)
    table = rest.ok("GET", WIDGETS, Accept="application/json;as=Table;v=v1;g=meta.k8s.io")
    columns = [(column["name"], column["priority"]) for column in table["columnDefinitions"]]
    assert columns == [("Name", 0), ("Size", 0), ("Ready", 0), ("Part", 1)]
    assert [row["cells"] for row in table["rows"]] == [["a", 1, "True", "p"], ["b", 2, None, None]]


def test_a_write_of_the_status_changes_no_metadata(rest):
    rest.ok("POST", DEFINITIONS, widgets())
    made = rest.ok("POST", WIDGETS, widget("a"))
    assert rest.ok("PATCH", f"{WIDGETS}/a/status", {"metadata": {"labels": {"a": "b"}}}, MERGE) == made


def test_what_is_not_done_or_is_dropped_is_warned_of(rest):
    ruled = with_spec(having(size=INTEGER) | {"x-kubernetes-validations": [{"rule": "self.size > 1"}]})
    ruled["spec"]["conversion"] = {"strategy": "Webhook"}
    said = warnings(rest, "POST", f"{DEFINITIONS}?dryRun=All", ruled)
    assert "CEL rules" in said
    assert "conversion webhook" in said
    assert warnings(rest, "POST", DEFINITIONS, widgets()) == ""
    assert r"\"spec.colour\" (did you mean \"color\"?)" in warnings(
        rest, "POST", WIDGETS, widget("a", colour="red")
    )
    old = widget("b") | {"apiVersion": "example.com/v1beta1"}
    assert "v1beta1 Widget is deprecated" in warnings(rest, "POST", WIDGETS.replace("v1", "v1beta1"), old)


def test_a_watch_sees_the_objects_go_with_their_definition_and_ends(rest):
    rest.ok("POST", DEFINITIONS, widgets())
    rest.ok("POST", WIDGETS, widget("a"))
    with rest.watch(WIDGETS.replace("v1", "v1beta1")) as events:
        assert next(events)["object"]["apiVersion"] == "example.com/v1beta1"
        rest.ok("DELETE", f"{DEFINITIONS}/widgets.example.com?dryRun=All")
        rest.ok("PATCH", f"{WIDGETS}/a", {"spec": {"size": 2}}, MERGE)
        rest.ok("DELETE", f"{DEFINITIONS}/widgets.example.com")
        assert [event["type"] for event in events] == ["MODIFIED", "DELETED"]
    assert rest.call("GET", WIDGETS).code == rest.call("GET", "/apis/example.com").code == 404
    rest.ok("POST", DEFINITIONS, widgets())
    assert rest.get(WIDGETS)["items"] == []


def test_a_definition_stays_until_its_last_object_is_finalized(rest):
    rest.ok("POST", DEFINITIONS, widgets())
    rest.ok("POST", WIDGETS, widget("a", {"finalizers": ["example.com/a"]}))
    rest.ok("DELETE", f"{DEFINITIONS}/widgets.example.com")
    assert rest.get(DEFINITIONS)["items"][0]["status"]["conditions"][-1]["type"] == "Terminating"
    rest.ok("PATCH", f"{WIDGETS}/a", {"metadata": {"finalizers": None}}, MERGE)
    assert rest.get(DEFINITIONS)["items"] == []


def test_the_definition_of_a_built_in_kind_changes_nothing(rest):
    root, name = "/apis/scheduling.volcano.sh/v1beta1", "podgroups.scheduling.volcano.sh"
    groups, before = f"{root}/namespaces/default/podgroups", rest.get(root)
    empty = version("v1beta1", having())
    made = rest.ok("POST", DEFINITIONS, definition("PodGroup", empty, group="scheduling.volcano.sh"))
    assert [item["status"] for item in made["status"]["conditions"]] == ["True", "True"]
    assert rest.get(root) == before
    rest.ok("POST", groups, {"metadata": {"name": "g"}, "spec": {"minMember": 2}})
    rest.ok("DELETE", f"{DEFINITIONS}/{name}")
    assert rest.get(DEFINITIONS)["items"] == []
    assert rest.get(f"{groups}/g")["spec"]["minMember"] == 2


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ({"template": {"spec": {"containers": [1], "volumes": 2}}}, 201),
        ("text", 201),
        ({"size": "many"}, 422),
        ({"selector": {"matchExpressions": 1}}, 422),
    ],
)
def test_an_object_without_a_schema_is_held_only_to_what_its_scale_needs(rest, spec, code):
    scale = {
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".spec.selector",
    }
    rest.ok(
        "POST", DEFINITIONS, definition("Widget", version(schema=ANYTHING, subresources={"scale": scale}))
    )
    assert rest.call("POST", WIDGETS, widget("a") | {"spec": spec}).code == code
    assert rest.call("GET", f"{WIDGETS}/a/scale").code == (200 if code == 201 else 404)


def nested(levels):
    return list_of(nested(levels - 1)) if levels else TEXT


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (nested(41), "at most 40 levels"),
        (TEXT | {"pattern": "a" * 5000}, "at most 4096 characters"),
        (TEXT | {"pattern": r"\pL{1000}"}, "pattern too large"),
        (TEXT | {"allOf": [{"pattern": f"{n}[ab]{{1000}}"} for n in range(300)]}, "200000 instructions"),
    ],
)
def test_a_schema_past_a_limit_is_refused(rest, schema, why):
    code, body = rest.call("POST", DEFINITIONS, with_spec(schema))
    assert code == 422
    assert why in body["message"]


@pytest.mark.parametrize(
    ("schema", "value", "code"),
    [
        (TEXT | {"pattern": "^(a+)+$"}, "a" * 10_000 + "b", 422),  # would never end with backtracking
        (TEXT | {"pattern": "a[ab]{1000}c"}, "ab" * 500_000, 413),
        (list_of(INTEGER | {"allOf": [{}] * 1000}), [1] * 1000, 413),
        (list_of(having(a=TEXT | {"default": "a" * 100_000})), [{}] * 1000, 413),
    ],
    ids=["nested repeats", "long match", "many branches", "large defaults"],
)
def test_no_schema_makes_an_object_cost_without_bound(rest, schema, value, code):
    rest.ok("POST", DEFINITIONS, with_spec(having(value=schema)))
    assert rest.call("POST", WIDGETS, widget("a", value=value)).code == code


def test_a_kind_whose_versions_need_a_webhook_loses_no_field(rest):
    moved = definition("Widget", version(schema=ANYTHING, storage=False), version("v2", having()))
    moved["spec"]["conversion"] = {"strategy": "Webhook"}
    rest.ok("POST", DEFINITIONS, moved)
    rest.ok("POST", WIDGETS, widget("a", size=3))
    assert rest.get(f"{WIDGETS}/a")["spec"] == {"size": 3}


def test_kueue_s_own_definitions_are_accepted(rest):
    given = [
        document for path in sorted(shared_data("kueue/crds").iterdir()) for document in load_documents(path)
    ]
    assert given
    for document in given:
        made = rest.ok("POST", f"{DEFINITIONS}?fieldValidation=Strict", document)
        assert made["status"]["acceptedNames"]["kind"] == document["spec"]["names"]["kind"]
