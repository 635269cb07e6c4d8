"""One list of requests, sent in order to Muster and to the real kube-apiserver."""

import time

import pytest

from benchmarks.control_plane import ControlPlane
from tests.apiserver_stub.apply.requests import APPLY_REQUESTS
from tests.apiserver_stub.custom.requests import CUSTOM_REQUESTS
from tests.apiserver_stub.outcomes import (
    BAD,
    CONFLICT,
    CREATED,
    EXISTS,
    FORBIDDEN,
    INVALID,
    MISSING,
    NOT_ALLOWED,
    OK,
    UNSUPPORTED,
    at,
)
from tests.apiserver_stub.samples import budget, job, made, namespace, priority_class
from tests.apiserver_stub.served import JSON_PATCH, MERGE, STRATEGIC, Rest, Served, eventually, require
from tests.support import node, pod

PODS = "/api/v1/namespaces/t/pods"
NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
JOBS = "/apis/batch/v1/namespaces/t/jobs"
BUDGETS = "/apis/policy/v1/namespaces/t/poddisruptionbudgets"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/t/leases"
YAML = "application/yaml"
STRICT = "fieldValidation=Strict"


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def with_container(**fields):
    return pod("x", containers=[{"name": "c", "image": "i"} | fields])


def binding(name, target="n"):
    return made("v1", "Binding", name, target={"kind": "Node", "name": target})


def eviction(name):
    return made("policy/v1", "Eviction", name)


def lease(name, **spec):
    return made("coordination.k8s.io/v1", "Lease", name, spec=spec)


SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
TERM = {"weight": 101, "podAffinityTerm": {"topologyKey": "zone"}}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

# (outcome, method, path, body, content type)
REQUESTS = [
    (CREATED, "POST", NAMESPACES, namespace("t")),
    (EXISTS, "POST", NAMESPACES, namespace("t")),
    (INVALID, "POST", NAMESPACES, namespace("a.b")),
    (FORBIDDEN, "DELETE", f"{NAMESPACES}/default"),
    (CREATED, "POST", PODS, pod("p")),
    (EXISTS, "POST", PODS, pod("p")),
    (CREATED, "POST", PODS, pod("p") | {"metadata": {"generateName": "p-"}}),
    (CREATED, "POST", PODS, b"metadata: {name: yaml}\nspec: {containers: [{name: c, image: i}]}", YAML),
    (CREATED, "POST", f"{PODS}?dryRun=All", pod("dry")),
    (MISSING, "GET", f"{PODS}/dry"),
    (INVALID, "POST", f"{PODS}?dryRun=Some", pod("x")),
    (MISSING, "POST", f"{NAMESPACES}/none/pods", pod("x")),
    (BAD, "POST", PODS, b"{"),
    (BAD, "POST", PODS, b"[]"),
    (BAD, "POST", PODS, b'{"a":' * 20_000 + b"1" + b"}" * 20_000),
    (UNSUPPORTED, "POST", PODS, b"{}", "text/plain"),
    ((413, "RequestEntityTooLarge"), "POST", PODS, b" " * (3 * 2**20 + 1)),
    (BAD, "POST", PODS, node("x")),
    (BAD, "POST", PODS, with_metadata(pod("x"), namespace="other")),
    (BAD, "POST", PODS, pod("x", containers="c")),
    (BAD, "POST", PODS, pod("x", priority=2**31)),
    (BAD, "POST", PODS, pod("x", labels={"a": 1})),
    (BAD, "POST", PODS, pod("x", cpu="lots")),
    (BAD, "POST", f"{PODS}?{STRICT}", with_container(resorces={})),
    (BAD, "POST", f"{PODS}?{STRICT}", pod("x", NodeName="n")),
    (BAD, "POST", f"{PODS}?{STRICT}", with_container(livenessProbe={"exec": {"comand": []}})),
    (CREATED, "POST", f"{PODS}?{STRICT}&dryRun=All", with_container(workingDir="/", tty=True)),
    (CREATED, "POST", f"{PODS}?fieldValidation=Warn&dryRun=All", with_container(resorces={})),
    (CREATED, "POST", f"{PODS}?dryRun=All", with_container(resorces={})),
    (INVALID, "POST", f"{PODS}?fieldValidation=Loose", pod("x")),
    (BAD, "PUT", f"{PODS}/p?{STRICT}", with_metadata(pod("p"), lables={})),
    (INVALID, "PATCH", f"{PODS}/p?{STRICT}", {"metadata": {"lables": {}}}, MERGE),
    (INVALID, "PATCH", f"{PODS}/p?{STRICT}", {"metadata": {"lables": {}}}, STRATEGIC),
    (INVALID, "PATCH", f"{PODS}/p?{STRICT}", [{"op": "add", "path": "/spek", "value": 1}], JSON_PATCH),
    (INVALID, "POST", PODS, pod("X")),
    (INVALID, "POST", PODS, pod("x") | {"metadata": {}}),
    (INVALID, "POST", PODS, pod("x", containers=[])),
    (INVALID, "POST", PODS, pod("x", labels={"a b": "c"})),
    (INVALID, "POST", PODS, pod("x", labels={"a": "v" * 64})),
    (INVALID, "POST", PODS, pod("x", annotations={"a": "v" * 2**18})),
    (INVALID, "POST", PODS, pod("x", cpu=-1)),
    (INVALID, "POST", PODS, pod("x", 0.5)),
    (INVALID, "POST", PODS, with_container(image="")),
    (INVALID, "POST", PODS, with_container(ports=[{"containerPort": 70000}])),
    (INVALID, "POST", PODS, with_container(resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}})),
    (INVALID, "POST", PODS, with_container(resources={"requests": {"gpu": 1}})),
    (INVALID, "POST", PODS, pod("x", restartPolicy="Sometimes")),
    (INVALID, "POST", PODS, pod("x", tolerations=[{"operator": "Equal"}])),
    (INVALID, "POST", PODS, pod("x", topologySpreadConstraints=[SPREAD | {"maxSkew": 0}])),
    (INVALID, "POST", PODS, pod("x", topologySpreadConstraints=[SPREAD, SPREAD])),
    (INVALID, "POST", PODS, pod("x", affinity={"podAffinity": {PREFERRED: [TERM]}})),
    (INVALID, "POST", PODS, pod("x", nodeName="n", schedulingGates=[{"name": "g"}])),
    (FORBIDDEN, "POST", PODS, pod("x", priorityClassName="none")),
    (OK, "GET", f"{PODS}/p"),
    (OK, "GET", f"{PODS}/p/status"),
    (OK, "GET", "/api/v1/pods?limit=1&labelSelector=a+notin+(b,c),!d&fieldSelector=status.phase!=Failed"),
    (BAD, "GET", f"{PODS}?labelSelector=a+in+b"),
    (BAD, "GET", f"{PODS}?labelSelector=a=b,"),
    (BAD, "GET", f"{PODS}?fieldSelector=spec.priority=1"),
    (BAD, "GET", f"{PODS}?fieldSelector=spec.nodeName"),
    (BAD, "GET", f"{PODS}?limit=many"),
    (BAD, "GET", f"{PODS}?limit=1&continue=nonsense"),
    (MISSING, "GET", "/api/v1/nothings"),
    (MISSING, "GET", f"{PODS}/p/nothing"),
    (MISSING, "GET", f"{NAMESPACES}/t/nodes"),
    (NOT_ALLOWED, "PUT", PODS, pod("p")),
    (NOT_ALLOWED, "POST", f"{PODS}/p", pod("p")),
    (NOT_ALLOWED, "POST", "/api/v1/pods", pod("x")),
    (MISSING, "PUT", f"{PODS}/x", pod("x")),
    (BAD, "PUT", f"{PODS}/p", pod("x")),
    (CONFLICT, "PUT", f"{PODS}/p", with_metadata(pod("p"), resourceVersion="1")),
    (CONFLICT, "PUT", f"{PODS}/p", with_metadata(pod("p"), uid="other")),
    (OK, "PATCH", f"{PODS}/p", {"metadata": {"labels": {"a": "b"}}}, MERGE),
    (OK, "PATCH", f"{PODS}/p", {"spec": {"containers": [{"name": "main", "image": "new"}]}}, STRATEGIC),
    (OK, "PATCH", f"{PODS}/p", [{"op": "remove", "path": "/metadata/labels/a"}], JSON_PATCH),
    (INVALID, "PATCH", f"{PODS}/p", [{"op": "test", "path": "/kind", "value": "Node"}], JSON_PATCH),
    (INVALID, "PATCH", f"{PODS}/p", [{"op": "remove", "path": "/nothing"}], JSON_PATCH),
    (BAD, "PATCH", f"{PODS}/p", {}, JSON_PATCH),
    (BAD, "PATCH", f"{PODS}/p", b"{", MERGE),
    (BAD, "PATCH", f"{PODS}/p", {"metadata": {"name": "q"}}, MERGE),
    (UNSUPPORTED, "PATCH", f"{PODS}/p", {}),
    (MISSING, "PATCH", f"{PODS}/x", {}, MERGE),
    (CONFLICT, "PATCH", f"{PODS}/p", {"metadata": {"resourceVersion": "1"}}, MERGE),
    (INVALID, "PATCH", f"{PODS}/p", {"spec": {"nodeName": "n"}}, MERGE),
    (INVALID, "PATCH", f"{PODS}/p", {"spec": {"priority": "high"}}, MERGE),
    (INVALID, "PATCH", f"{PODS}/p", {"spec": {"schedulingGates": [{"name": "g"}]}}, MERGE),
    (
        OK,
        "PATCH",
        f"{PODS}/p/status",
        {"status": {"conditions": [{"type": "A", "status": "True"}]}},
        STRATEGIC,
    ),
    (CREATED, "POST", NODES, node("n")),
    (INVALID, "POST", NODES, node("x", taints=[{"key": "a", "effect": "Never"}])),
    (INVALID, "POST", NODES, node("x", taints=[{"key": "a", "effect": "NoSchedule"}] * 2)),
    (OK, "PATCH", f"{NODES}/n", {"spec": {"unschedulable": True}}, STRATEGIC),
    (CREATED, "POST", f"{PODS}/p/binding", binding("p")),
    (CONFLICT, "POST", f"{PODS}/p/binding", binding("p")),
    (MISSING, "POST", f"{PODS}/x/binding", binding("x")),
    (BAD, "POST", f"{PODS}/p/binding", binding("x")),
    (CREATED, "POST", BUDGETS, budget("b", {}, minAvailable="100%")),
    (INVALID, "POST", BUDGETS, budget("x", {}, minAvailable=1, maxUnavailable=1)),
    (INVALID, "POST", BUDGETS, budget("x", {}, minAvailable="101%")),
    (OK, "PATCH", f"{PODS}/p/status", {"status": {"phase": "Running"}}, MERGE),
    ((429, "TooManyRequests"), "POST", f"{PODS}/p/eviction", eviction("p")),
    (OK, "DELETE", f"{BUDGETS}/b"),
    (CREATED, "POST", f"{PODS}/p/eviction", eviction("p")),
    (MISSING, "POST", f"{PODS}/x/eviction", eviction("x")),
    (CREATED, "POST", CLASSES, priority_class("high", 5, globalDefault=True)),
    (FORBIDDEN, "POST", CLASSES, priority_class("x", 6, globalDefault=True)),
    (INVALID, "POST", CLASSES, priority_class("x", 1_000_000_001)),
    (INVALID, "POST", CLASSES, priority_class("system-x", 1)),
    (INVALID, "PATCH", f"{CLASSES}/high", {"value": 6}, MERGE),
    (FORBIDDEN, "POST", PODS, pod("x", priorityClassName="high", priority=6)),
    (CREATED, "POST", JOBS, job("j", suspend=True)),
    (INVALID, "POST", JOBS, job("x", parallelism=-1)),
    (INVALID, "POST", JOBS, job("x", parallelism=2, completionMode="Indexed")),
    (INVALID, "POST", JOBS, made("batch/v1", "Job", "x", spec={"template": {"spec": pod("x")["spec"]}})),
    (INVALID, "POST", JOBS, job("x" * 64)),
    (INVALID, "PATCH", f"{JOBS}/j", {"spec": {"completions": 9}}, MERGE),
    (OK, "PATCH", f"{JOBS}/j", {"spec": {"parallelism": 0}}, MERGE),
    (CREATED, "POST", LEASES, lease("l", holderIdentity="a")),
    (INVALID, "POST", LEASES, lease("x", leaseDurationSeconds=0)),
    (CONFLICT, "DELETE", f"{PODS}/yaml", {"preconditions": {"uid": "other"}}),
    (CONFLICT, "DELETE", f"{PODS}/yaml", {"preconditions": {"resourceVersion": "1"}}),
    (INVALID, "DELETE", f"{PODS}/yaml", {"propagationPolicy": "Sideways"}),
    (OK, "DELETE", f"{PODS}/yaml?dryRun=All"),
    (OK, "DELETE", f"{PODS}/yaml"),
    (MISSING, "DELETE", f"{PODS}/yaml"),
    (CREATED, "POST", PODS, with_metadata(pod("kept"), finalizers=["example.com/a"])),
    (OK, "DELETE", f"{PODS}?labelSelector=!a"),
    (INVALID, "PATCH", f"{PODS}/kept", {"metadata": {"finalizers": ["example.com/b"]}}, MERGE),
    (OK, "DELETE", f"{NAMESPACES}/t"),
    (FORBIDDEN, "POST", PODS, pod("x")),
    (OK, "PATCH", f"{PODS}/kept", {"metadata": {"finalizers": None}}, MERGE),
    (MISSING, "GET", f"{PODS}/kept"),
    (NOT_ALLOWED, "DELETE", NAMESPACES),
]


def wait_for_caches(rest, path, body):
    """kube-apiserver's admission reads PriorityClasses and namespaces from caches, which lag a little."""
    eventually(lambda: rest.call("POST", f"{path}?dryRun=All", body).code != 201)


def send(rest, expected, request):
    if (expected, request[0]) == (FORBIDDEN, "POST"):
        wait_for_caches(rest, *request[1:])
    return rest.call(*request)


def send_patiently(rest, expected, request):
    """kube-apiserver acts on a definition a moment after it has stored it."""
    answer = rest.call(*request)
    if "customresourcedefinitions" in request[1] and request[0] != "GET" and answer.code < 300:
        time.sleep(0.5)
    return answer


def surprises(server, requests, send=send):
    """And the answers."""
    rest, found, answers = Rest(server), [], []
    for expected, *request in requests:
        code, body = send(rest, expected, request)
        facts = [{path: at(body, path) for path in wanted} for wanted in expected[2:]]
        outcome = (
            code,
            body.get("reason") or None if code >= 400 and isinstance(body, dict) else None,
            *facts,
        )
        if outcome != expected:
            found.append(f"{str(request)[:300]}: {outcome}, not {expected}: {str(body)[:300]}")
        answers.append(body)
    return found, answers


def owners(body):
    """Who owns what, but for the defaults that a create is given: Muster fills in fewer."""
    entries = at(body, "metadata.managedFields") or []
    return {
        (item["manager"], item["operation"], item.get("subresource")): item["fieldsV1"]
        for item in entries
        if item["operation"] == "Apply" or body["kind"] in ("Widget", "ConfigMap")
    }


def test_muster(tmp_path):
    with Served(tmp_path) as served:
        found, _ = surprises(served, REQUESTS + CUSTOM_REQUESTS + APPLY_REQUESTS)
    assert not found, "\n".join(found)


@pytest.mark.cluster
def test_kubernetes(tmp_path):
    require("etcd", "kube-apiserver")
    with ControlPlane(tmp_path) as plane:
        found, _ = surprises(plane, REQUESTS)
    assert not found, "\n".join(found)


@pytest.mark.slow
def test_kubernetes_answers_the_same_for_custom_kinds_and_server_side_apply(tmp_path):
    require("etcd", "kube-apiserver")
    requests = CUSTOM_REQUESTS + APPLY_REQUESTS
    with ControlPlane(tmp_path) as plane:
        found, theirs = surprises(plane, requests, send_patiently)
    with Served(tmp_path) as served:
        _, ours = surprises(served, requests)
    for request, their, our in zip(requests, theirs, ours, strict=True):
        if owners(their) != owners(our):
            found.append(f"{str(request)[:300]}: owners {owners(our)}, not {owners(their)}")
    assert not found, "\n".join(found)
