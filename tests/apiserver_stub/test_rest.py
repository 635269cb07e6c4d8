"""What the REST front end does that a comparison of status codes does not show."""

import json
import socket
from contextlib import ExitStack
from http.client import parse_headers
from itertools import islice
from random import Random
from urllib.parse import urlsplit

import pytest

from apiserver_stub.rest import OPEN_PATHS, protobuf
from apiserver_stub.rest.catalog import ENDPOINTS, discovery_documents
from apiserver_stub.rest.openapi import openapi_documents
from apiserver_stub.rest.unknown_fields import complaints, known_fields
from apiserver_stub.storage import events
from muster_core.model.errors import ApiError
from tests.apiserver_stub.samples import TIME, everything, gang_of, made, path_of, resource_of, workload
from tests.apiserver_stub.served import JSON_PATCH, MERGE, PATIENCE_S, STRATEGIC, Served
from tests.support import pod, pod_group

PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
NEW_EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"


def names(listing):
    return [item["metadata"]["name"] for item in listing["items"]]


def take(stream, count):
    return [(event["type"], event["object"]["metadata"].get("name")) for event in islice(stream, count)]


@pytest.mark.parametrize("authorization", ["", "Bearer test-token\xff"])
def test_every_route_but_the_health_checks_needs_the_token(served, rest, authorization):
    assert served.app[OPEN_PATHS] == {"/healthz", "/livez", "/readyz"}
    paths = {route.canonical for route in served.app.router.resources()} - served.app[OPEN_PATHS]
    paths |= {
        *discovery_documents(ENDPOINTS),
        *openapi_documents(ENDPOINTS),
        "/",
        "/healthz/../api",
        f"{PODS}?watch=true",
    }
    paths |= {f"/{prefix}/{plural}" for prefix, endpoints in ENDPOINTS.items() for plural in endpoints}
    requests = [("GET", path) for path in sorted(paths)]
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        requests += [(method, PODS + below) for below in ("", "/p", "/p/status", "/p/binding", "/p/eviction")]
    for request in requests:
        code, body = rest.call(*request, Authorization=authorization)
        assert (code, body["reason"]) == (401, "Unauthorized"), request
    for path in served.app[OPEN_PATHS]:
        assert rest.call("GET", path, Authorization=authorization) == (200, b"ok")


def test_everything_in_discovery_can_be_listed(rest):
    for prefix, endpoints in ENDPOINTS.items():
        for plural, endpoint in endpoints.items():
            if endpoint.stored:  # A review can only be created.
                assert rest.get(f"/{prefix}/{plural}")["kind"] == f"{endpoint.resource.kind}List"


def test_pages_show_one_moment(rest):
    for name in "cabd":
        rest.ok("POST", PODS, pod(name))
    first = rest.get(f"{PODS}?limit=3")
    rest.ok("DELETE", f"{PODS}/d")
    rest.ok("POST", PODS, pod("e"))
    more = f"{PODS}?limit=3&continue={first['metadata']['continue']}"
    second = rest.get(more)
    assert (names(first), names(second)) == (["a", "b", "c"], ["d"])
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
    assert rest.get(more) == second
    for _ in range(32):
        rest.get(f"{PODS}?limit=1")
    assert rest.call("GET", more).code == 410


def test_a_watch_sees_objects_enter_and_leave_its_selector(rest):
    rest.ok("POST", PODS, pod("a", labels={"k": "v"}))
    rest.ok("POST", PODS, pod("b"))
    with rest.watch(f"{PODS}?labelSelector=k=v") as stream:
        assert take(stream, 1) == [("ADDED", "a")]
        rest.ok("POST", "/api/v1/namespaces/kube-system/pods", pod("far", labels={"k": "v"}))
        for name, labels in (("b", {"x": "y"}), ("b", {"k": "v"}), ("a", {"x": "y"}), ("a", {"k": None})):
            rest.ok("PATCH", f"{PODS}/{name}", {"metadata": {"labels": labels}}, MERGE)
        rest.ok("DELETE", PODS)
        seen = list(islice(stream, 4))
    assert take(seen, 4) == [("ADDED", "b"), ("MODIFIED", "a"), ("DELETED", "a"), ("DELETED", "b")]
    assert seen[2]["object"]["metadata"]["labels"] == {"k": "v", "x": "y"}


def test_bookmarks_carry_a_quiet_watch_forward(rest, monkeypatch):
    monkeypatch.setattr("apiserver_stub.rest.watch.BOOKMARK_INTERVAL_S", 0.01)
    with rest.watch("/api/v1/nodes?allowWatchBookmarks=true&sendInitialEvents=true") as stream:
        assert next(stream)["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
        version = rest.ok("POST", PODS, pod("p"))["metadata"]["resourceVersion"]
        mark = next(stream)
        assert (mark["type"], mark["object"]["metadata"]) == ("BOOKMARK", {"resourceVersion": version})


def test_a_watch_from_outside_the_window_ends_with_410(served, rest):
    rest.ok("POST", PODS, pod("p"))
    served.on_loop(served.server.store.compact)
    for version in (1, 10**9):
        with rest.watch(f"{PODS}?resourceVersion={version}") as stream:
            assert [(event["type"], event["object"]["code"]) for event in stream] == [("ERROR", 410)]


def test_watches_end_when_the_server_stops(tmp_path):
    with ExitStack() as outliving:
        with Served(tmp_path) as served:
            stream = outliving.enter_context(served.rest.watch(PODS))
        assert list(stream) == []


def test_versions_convert_on_every_verb(rest):
    old, new = (
        f"/apis/scheduling.k8s.io/{version}/namespaces/default/workloads"
        for version in ("v1alpha1", "v1beta1")
    )
    rest.ok("POST", old, workload("w", "v1alpha1", podGroups=[{"name": "t", "policy": gang_of(2)}]))
    rest.ok(
        "PATCH",
        f"{new}/w",
        {"spec": {"podGroupTemplates": [{"name": "t", "schedulingPolicy": gang_of(3)}]}},
        STRATEGIC,
    )
    spec = {"podGroups": [{"name": "t", "policy": gang_of(3)}]}
    assert rest.ok("PATCH", f"{old}/w", {"metadata": {"labels": {"a": "b"}}}, MERGE)["spec"] == spec
    assert rest.get(old)["items"][0]["spec"] == spec
    with rest.watch(f"{old}?resourceVersion=1") as stream:
        assert next(stream)["object"]["apiVersion"] == "scheduling.k8s.io/v1alpha1"
    assert rest.call("POST", old.replace("workloads", "podgroups"), pod_group("g", 1)).code == 404


def test_events_are_shared_by_both_groups_bounded_and_never_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 3)
    with Served(tmp_path) as served:
        rest, version = served.rest, served.server.store.version
        event = made("events.k8s.io/v1", "Event", "e", note="hello", regarding={"name": "p"})
        rest.ok("POST", NEW_EVENTS, event)
        assert rest.call("POST", NEW_EVENTS, event).code == 409
        rest.ok("PATCH", f"{NEW_EVENTS}/e", {"series": {"count": 2, "lastObservedTime": TIME}}, STRATEGIC)
        rest.ok("DELETE", f"{EVENTS}/e?dryRun=All")
        (found,) = rest.get(f"{EVENTS}?fieldSelector=involvedObject.name=p")["items"]
        assert (found["message"], found["series"]["count"]) == ("hello", 2)
        for _ in range(3):
            served.on_loop(lambda: served.server.events.record(0, "pods", "default/p", "u", "Scheduled", "n"))
        assert rest.call("GET", f"{EVENTS}/e").code == 404
        assert names(rest.get(EVENTS)) == ["p.3", "p.4", "p.5"]
        rest.ok("DELETE", f"{EVENTS}/p.5")
        assert names(rest.get(EVENTS)) == ["p.4"]
        assert rest.call("POST", NEW_EVENTS, event | {"note": "x" * 2**14}).code == 413
        assert served.server.store.version == version


@pytest.mark.parametrize("manifest", everything(), ids=lambda manifest: manifest["metadata"]["name"])
def test_strict_validation_knows_every_kind(manifest):
    prefix = ("apis/" if "/" in manifest["apiVersion"] else "api/") + manifest["apiVersion"]
    known = known_fields(ENDPOINTS[prefix][resource_of(manifest).plural])
    assert complaints(known, manifest, {}) == []
    wrong = manifest | {"metadata": manifest["metadata"] | {"managedFields": [], "zzz": 1}}
    wrong |= {"spec": manifest["spec"] | {"zzz": 1}} if "spec" in manifest else {}
    expected = [f'unknown field "{part}.zzz"' for part in ("metadata", "spec") if part in manifest]
    assert complaints(known, wrong, {}) == expected


def test_strict_validation_takes_the_fields_of_other_dialects_that_muster_does_not_read(rest):
    volcano = made("scheduling.volcano.sh/v1beta1", "PodGroup", "v", spec={"minTaskMember": {"worker": 2}})
    part = {"name": "a", "spec": {"replicas": 1, "podSpec": pod("p", dnsPolicy="Default")["spec"]}}
    cortex = made("cortex.cloud/v1alpha1", "PodGroupSet", "s", spec={"podGroups": [part]})
    for manifest in (volcano, cortex):
        rest.ok("POST", f"{path_of(manifest)}?fieldValidation=Strict", manifest)


def test_containers_that_a_client_sends_back_still_follow_the_phase(rest):
    def report(phase, ready):
        status = {"phase": phase, "startTime": TIME, "conditions": [{"type": "Ready", "status": ready}]}
        return rest.ok("PATCH", f"{PODS}/p/status", {"status": status}, STRATEGIC)

    rest.ok("POST", PODS, pod("p", nodeName="n"))
    running = report("Running", "True")
    assert rest.ok("PUT", f"{PODS}/p/status", running) == running
    status = report("Failed", "False")["status"]
    assert status["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 1
    assert [(item["type"], item["status"]) for item in status["conditions"]] == [
        ("Ready", "False"),
        ("Initialized", "True"),
        ("ContainersReady", "False"),
    ]
    own = {"containerStatuses": [{"name": "main", "restartCount": 3}]}
    assert own.items() < rest.ok("PATCH", f"{PODS}/p/status", {"status": own}, MERGE)["status"].items()


def test_faults_reach_rest_callers(served, rest):
    calls = []

    def refuse(*call):
        calls.append(call)
        raise ApiError(429, "TooManyRequests", "slow down")

    served.server.intercept, before = refuse, served.server.intercept
    binding = made("v1", "Binding", "p", target={"name": "n"})
    with rest.open("POST", f"{PODS}/p/binding", binding, **{"User-Agent": "kube-scheduler/v1"}) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
    served.server.intercept = before
    assert ("kube-scheduler", "bind", "pods", "default/p") in calls


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
DOUBLING = [{"op": "copy", "from": "/spec", "path": f"/spec/c{n}"} for n in range(60)]
DEEPENING = [{"op": "add", "path": "/a" * depth, "value": {}} for depth in range(1, 1500)]
HOSTILE = {
    "aliases": (400, "POST", PODS, ALIASES.encode(), "application/yaml"),
    "deep YAML": (400, "POST", PODS, b"a: " + b"[" * 100_000, "application/yaml"),
    "deep unknown field": (400, "POST", PODS, pod("q", future=json.loads("[" * 101 + "]" * 101))),
    "not UTF-8": (400, "POST", PODS, b'{"a": "\xff"}'),
    "a lone surrogate": (400, "POST", PODS, b'{"metadata": {"name": "\\ud800"}}'),
    "a huge number": (400, "POST", PODS, b'{"a": 1' + b"0" * 9000 + b"}"),
    "not protobuf": (400, "POST", PODS, b"k8s\x00\xff\xff", "application/vnd.kubernetes.protobuf"),
    "doubling": (413, "PATCH", f"{PODS}/p", DOUBLING, JSON_PATCH),
    "deepening": (400, "PATCH", f"{PODS}/p", DEEPENING, JSON_PATCH),
    "many operations": (413, "PATCH", f"{PODS}/p", [{}] * 10_001, JSON_PATCH),
    "odd operations": (422, "PATCH", f"{PODS}/p", [{"op": "move", "from": 1, "path": []}], JSON_PATCH),
    "growing past the limit": (413, "PATCH", f"{PODS}/p", {"a": "x" * (3 * 2**20 - 20)}, MERGE),
    "odd bytes in a name": (404, "GET", f"{PODS}/%ff%00%0a"),
    "odd bytes in a selector": (400, "GET", f"{PODS}?labelSelector=%ff%00"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_requests_get_a_status(rest, name):
    rest.ok("POST", PODS, pod("p"))
    expected, *request = HOSTILE[name]
    code, body = rest.call(*request)
    assert (code, body["kind"]) == (expected, "Status")


def test_only_json_is_offered(rest):
    assert rest.call("GET", PODS, Accept="application/vnd.kubernetes.protobuf").code == 406
    assert rest.call("GET", PODS, Accept="application/vnd.kubernetes.protobuf, */*").code == 200


def test_protobuf_is_read_whole_or_refused():
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def envelope(raw):
        return b"k8s\x00" + field(1, field(1, b"v1") + field(2, b"Pod")) + field(2, raw)

    body = envelope(field(1, field(1, b"p") + field(11, field(1, b"k") + field(2, b"v"))))
    assert protobuf.decode(body)["metadata"] == {"name": "p", "labels": {"k": "v"}}
    with pytest.raises(ApiError, match=r"field 15 of core/v1\.Pod"):
        protobuf.decode(envelope(field(15, b"from a later version")))
    random, codes = Random(0), set()
    for _ in range(2000):
        mangled = bytearray(body)
        mangled[random.randrange(len(body))] = random.randrange(256)
        try:
            protobuf.decode(bytes(mangled))
        except ApiError as error:
            codes.add(error.code)
    assert codes == {400, 415}


def test_equal_pods_are_admitted_once_and_each_is_answered_as_it_is_stored(served, rest, monkeypatch):
    registry, admitted = served.server.registry, []
    create = registry.create
    monkeypatch.setattr(registry, "create", lambda *arguments: admitted.append(1) or create(*arguments))
    for name in "abc":
        assert rest.ok("POST", PODS, pod(name)) == rest.get(f"{PODS}/{name}")
    assert len(admitted) == 1
    assert rest.call("POST", f"{PODS}?dryRun=All", pod("d")).code == 201
    assert rest.call("POST", PODS, pod("a")).code == 409
    assert names(rest.get(PODS)) == ["a", "b", "c"]


def test_a_client_that_expects_100_continue_gets_it(served):
    head = f"POST {PODS} HTTP/1.1\r\nHost: muster\r\nAuthorization: Bearer {served.token}\r\n"
    with (
        socket.create_connection(("127.0.0.1", urlsplit(served.url).port), PATIENCE_S) as plain,
        served.ssl.wrap_socket(plain, server_hostname="127.0.0.1") as link,
    ):
        link.sendall(f"{head}Content-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode())
        assert link.recv(100).startswith(b"HTTP/1.1 100 ")


def test_a_port_check_is_not_logged(served, caplog):
    address = urlsplit(served.url)
    socket.create_connection((address.hostname, address.port)).close()
    assert served.rest.call("GET", "/healthz").code == 200
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.parametrize("last", ["HTTP/1.1\r\nConnection: close", "HTTP/1.0"])
def test_pods_created_on_one_connection_are_answered_in_turn_until_the_client_closes(served, last):
    def request(name, version):
        body = json.dumps(pod(name))
        headers = f"Host: here\r\nAuthorization: Bearer {served.token}\r\nContent-Type: application/json"
        return f"POST {PODS} {version}\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    address = urlsplit(served.url)
    plain = socket.create_connection((address.hostname, address.port), PATIENCE_S)
    with (
        served.ssl.wrap_socket(plain, server_hostname=address.hostname) as link,
        link.makefile("rb") as answers,
    ):
        link.sendall(request("a", "HTTP/1.1") + request("b", "HTTP/1.1") + request("c", last))
        for name in "abc":
            assert answers.readline().endswith(b" 201 Created\r\n")
            headers = parse_headers(answers)
            assert headers["Content-Type"] == "application/json"
            assert json.loads(answers.read(int(headers["Content-Length"])))["metadata"]["name"] == name
        assert answers.read() == b""
