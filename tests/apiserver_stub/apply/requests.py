"""Server-side apply, with the answers that Muster and kube-apiserver both give. Widgets are defined."""

import json

from tests.apiserver_stub.custom.widgets import WIDGETS, widget
from tests.apiserver_stub.outcomes import BAD, CONFLICT, CREATED, INVALID, MISSING, OK, UNFIT, showing
from tests.apiserver_stub.served import APPLY, MERGE

MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
W, M, D, P = f"{WIDGETS}/w", f"{MAPS}/m", f"{DEPLOYMENTS}/d", f"{PODS}/p"


def apply(outcome, manager, path, body, options="", **facts):
    """A double underscore in the name of a fact is a dot."""
    if facts:
        outcome = showing(outcome, {name.replace("__", "."): value for name, value in facts.items()})
    return outcome, "PATCH", f"{path}?fieldManager={manager}{options}", body, APPLY


def config_map(name="m", metadata=None, **data):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name} | (metadata or {}),
        "data": data,
    }


def deployment(*containers, **spec):
    labels = {"app": "d"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": list(containers)}}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}


def container(name, **fields):
    return {"name": name, "image": "i"} | fields


def pod(**fields):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}} | fields


def condition(kind):
    return {"status": {"conditions": [{"type": kind, "status": "True"}]}}


def by_client(manifest):
    annotations = {LAST_APPLIED: json.dumps(manifest)}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def part(name, count=2):
    return {"name": name, "count": count}


FORCE = "&force=true"
_MAIN = container("main", env=[{"name": "A", "value": "1"}], ports=[{"containerPort": 80}], args=["a"])
_CONTAINERS = "spec__template__spec__containers"

APPLY_REQUESTS = [
    (INVALID, "PATCH", M, config_map(), APPLY),
    (INVALID, "PATCH", f"{M}?force=true", {}, MERGE),
    apply(INVALID, "m" * 129, M, config_map()),
    apply(BAD, "a", M, b"{"),
    apply(BAD, "a", M, {"metadata": {"name": "m"}}),
    apply(BAD, "a", M, config_map("other")),
    apply(BAD, "a", M, config_map(metadata={"managedFields": [{"manager": "a"}]})),
    apply(CONFLICT, "a", M, config_map(metadata={"uid": "gone"})),
    apply(UNFIT, "a", M, config_map() | {"date": {}}),
    apply(UNFIT, "a", M, config_map(x=1)),
    apply(CREATED, "a", M, config_map(x="1"), "&dryRun=All"),
    (MISSING, "GET", M),
    apply(CREATED, "a", M, b"{apiVersion: v1, kind: ConfigMap, metadata: {name: m}, data: {x: '1', z: '1'}}"),
    apply(CONFLICT, "a", M, config_map(metadata={"resourceVersion": "1"})),
    apply(
        CONFLICT,
        "b",
        M,
        config_map(x="2"),
        message='Apply failed with 1 conflict: conflict with "a": .data.x',
    ),
    apply(
        CONFLICT,
        "b",
        M,
        config_map(x="2", z="2"),
        message='Apply failed with 2 conflicts: conflicts with "a":\n- .data.x\n- .data.z',
    ),
    apply(OK, "b", M, config_map(x="1", w="1"), data={"x": "1", "z": "1", "w": "1"}),
    apply(OK, "a", M, config_map(), data={"x": "1", "w": "1"}),  # x was shared
    apply(OK, "a", M, config_map(x="3"), FORCE, data={"x": "3", "w": "1"}),
    (OK, "PATCH", f"{M}?fieldManager=editor", {"data": {"x": "4", "w": None}}, MERGE),
    apply(CONFLICT, "a", M, config_map(x="3"), details__causes__0__message='conflict with "editor" using v1'),
    apply(
        OK,
        "a",
        M,
        config_map(metadata={"labels": {"l": "1"}, "finalizers": ["example.com/a"]}),
        data={"x": "4"},
    ),
    apply(
        OK,
        "b",
        M,
        config_map(metadata={"finalizers": ["example.com/b"]}),
        metadata__finalizers=["example.com/a", "example.com/b"],
    ),
    apply(OK, "a", M, config_map(), metadata__labels=None, metadata__finalizers=["example.com/b"]),
    (
        showing(OK, {"metadata.managedFields.0.operation": "Apply"}),
        "PUT",
        f"{M}?fieldManager=editor",
        config_map(metadata={"finalizers": ["example.com/b"]}, x="5"),
    ),
    (showing(OK, {"metadata.managedFields": None}), "PATCH", M, {"metadata": {"managedFields": [{}]}}, MERGE),
    apply(
        CONFLICT,
        "a",
        M,
        config_map(x="6"),
        details__causes__0__message='conflict with "before-first-apply" using v1',
    ),
    # From client-side apply.
    (
        CREATED,
        "POST",
        f"{MAPS}?fieldManager=kubectl-client-side-apply",
        by_client(config_map("c", x="1", y="1")),
    ),
    (OK, "PATCH", f"{MAPS}/c?fieldManager=editor", {"data": {"y": "2"}}, MERGE),
    apply(CONFLICT, "a", f"{MAPS}/c", config_map("c", x="2")),
    apply(CONFLICT, "kubectl", f"{MAPS}/c", config_map("c", x="2", y="1")),
    apply(OK, "kubectl", f"{MAPS}/c", config_map("c", x="2"), data={"x": "2", "y": "2"}),
    # Lists of a built-in kind.
    apply(CREATED, "a", D, deployment(_MAIN, replicas=2)),
    apply(UNFIT, "b", D, deployment(container("x"), container("x"))),
    apply(INVALID, "b", D, deployment({"image": "i"})),
    apply(
        OK,
        "b",
        D,
        deployment({"name": "main", "env": [{"name": "B", "value": "2"}]}, container("side")),
        **{f"{_CONTAINERS}__0__env__1__name": "B", f"{_CONTAINERS}__1__name": "side"},
    ),
    apply(
        CONFLICT,
        "c",
        D,
        deployment({"name": "main", "args": ["a", "b"]}),
        details__causes__0__field='.spec.template.spec.containers[name="main"].args',
    ),
    apply(
        OK,
        "b",
        D,
        deployment({"name": "main"}),
        **{f"{_CONTAINERS}__0__env__1": None, f"{_CONTAINERS}__1": None},
    ),
    (OK, "PATCH", f"{D}/scale?fieldManager=autoscaler", {"spec": {"replicas": 5}}, MERGE),
    apply(CONFLICT, "a", D, deployment(_MAIN, replicas=2), details__causes__0__field=".spec.replicas"),
    apply(OK, "a", D, deployment(_MAIN), spec__replicas=5),
    apply(MISSING, "a", f"{P}/status", pod(**condition("A"))),
    apply(CREATED, "a", P, pod(spec={"containers": [container("main")]})),
    apply(
        OK,
        "a",
        P,
        pod(spec={"containers": [container("main", image="new")]}),
        spec__containers__0__image="new",
    ),
    apply(INVALID, "a", P, pod(spec={"containers": [container("main")], "nodeName": "n"})),
    apply(OK, "a", f"{P}/status", pod(**condition("A"))),
    apply(OK, "b", f"{P}/status", pod(**condition("B")), status__conditions__1__type="B"),
    apply(OK, "a", f"{P}/status", pod(), status__conditions__0__type="B", status__phase="Pending"),
    # A custom kind.
    apply(UNFIT, "a", W, widget("w", colour="red")),
    apply(UNFIT, "a", W, widget("w", size="big")),
    apply(UNFIT, "a", W, widget("w", parts=[{"count": 1}])),
    apply(INVALID, "a", W, widget("w", size=11)),
    apply(
        CREATED,
        "a",
        W,
        widget(
            "w",
            size=3,
            parts=[{"name": "p"}, {"name": "q"}],
            tags=["s"],
            steps=["s"],
            limits={"a": 1},
            whole={"a": "1"},
            retry={"times": 1},
            extra={"deep": {"x": 1}},
        )
        | condition("Ignored"),
        status=None,
    ),
    apply(CONFLICT, "b", W, widget("w", size=11)),
    apply(INVALID, "b", W, widget("w", size=11), FORCE),
    apply(CONFLICT, "b", W, widget("w", steps=["t"]), details__causes__0__field=".spec.steps"),
    apply(CONFLICT, "b", W, widget("w", whole={"b": "1"}), details__causes__0__field=".spec.whole"),
    apply(
        OK,
        "b",
        W,
        widget("w", parts=[part("r"), part("q", 7)], tags=["t"], limits={"b": 2}, extra={"deep": {"y": 2}}),
        spec__parts=[part("p"), part("r"), part("q", 7)],
        spec__tags=["s", "t"],
        spec__limits={"a": 1, "b": 2},
        spec__extra={"deep": {"x": 1, "y": 2}},
    ),
    apply(
        OK,
        "a",
        W,
        widget("w", color="red"),
        spec={
            "size": 1,
            "color": "red",
            "parts": [part("r"), part("q", 7)],
            "tags": ["t"],
            "limits": {"b": 2},
            "extra": {"deep": {"y": 2}},
        },
    ),
    apply(OK, "a", W, widget("w", color="red"), metadata__generation=3),
    apply(OK, "a", f"{W}/status", widget("w", color="red") | condition("A")),
    apply(OK, "b", f"{W}/status", widget("w") | condition("B"), status__conditions__1__type="B"),
    apply(OK, "a", f"{W}/status", widget("w"), status=condition("B")["status"], spec__color="red"),
]
