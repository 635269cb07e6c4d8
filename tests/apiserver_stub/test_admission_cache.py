"""The quick ways to create, bind and report on a pod must store what the ordinary way stores."""

import json
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from apiserver_stub.registry.bodies import decode_manifest
from apiserver_stub.registry.status import merge_status
from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import MemoryDisk
from apiserver_stub.storage.store import Origin
from muster_core.config import ClusterConfig
from muster_core.model.dialects.coscheduling import COSCHEDULING_LABEL
from muster_core.model.dialects.volcano import VOLCANO_ANNOTATIONS
from muster_core.model.errors import ApiError
from muster_core.model.pod import decode_pod
from muster_core.model.resources import NAMESPACES, PODS, PRIORITY_CLASSES
from muster_core.rpc.transport import APISERVER, Context
from tests.apiserver_stub.samples import namespace, priority_class
from tests.volumes import mounts

CONTAINERS = [{"name": "main", "image": "worker", "resources": {"limits": {"cpu": "1"}}}]
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
# Fields that look like the places where a stored pod's JSON is spliced.
DECOYS = {"resourceVersion": "3", "spec": {"a": 1}, "status": {"phase": "Failed"}}

SHARED = st.fixed_dictionaries(
    {
        "metadata": st.fixed_dictionaries(
            {"generateName": st.sampled_from(["web-", "", "Web_"])},
            optional={
                "namespace": st.just("team"),
                "annotations": st.sampled_from([{VOLCANO_ANNOTATIONS[0]: "v"}, {"note": '"%d\\'}]),
                "uid": st.just("mine"),
                "unknown": st.just(DECOYS),
            },
        ),
        "spec": st.sampled_from(
            [
                {},
                {"nodeName": "n", "unknown": DECOYS},
                {"unknown": mounts("a")},
                {"priorityClassName": "high"},
                {"schedulingGates": [{"name": "later"}]},
                {"workloadRef": {"name": "w", "podGroup": "workers"}},
                {"topologySpreadConstraints": [SPREAD | {"matchLabelKeys": ["app"]}]},
            ]
        ),
    },
    optional={"status": st.sampled_from([{}, {"phase": "Failed"}]), "indent": st.just(1)},
)
OWN_PARTS = st.fixed_dictionaries(
    {},
    optional={
        "name": st.sampled_from(["a", "b", "c", "d", "3", "", "Bad", 7, None]),
        "labels": st.sampled_from(
            [{"app": "x"}, {"app": "y"}, {COSCHEDULING_LABEL: "c"}, {}, {"app": "no good"}, {"app": 1}, None]
        ),
        "volumes": st.sampled_from([mounts("a"), mounts("b"), mounts("a", "c"), mounts(""), mounts('%"')]),
        "schedulingGroup": st.sampled_from(
            [
                {"podGroupName": "g"},
                {"podGroupName": "h"},
                {"podGroupName": "G"},
                {"podGroupName": "g", "x": 1},
                None,
            ]
        ),
    },
)
OWN_SPEC = ("schedulingGroup", "volumes")
OTHER_WRITES = {
    "default class": lambda registry: registry.create(
        PRIORITY_CLASSES, priority_class("usual", 5) | {"globalDefault": True}
    ),
    "no class": lambda registry: registry.delete(PRIORITY_CLASSES, "high"),
    "no namespace": lambda registry: registry.delete(NAMESPACES, "team"),
}


def new_server():
    server = ApiServer(Context(APISERVER, ClusterConfig(), None, Random(0)), MemoryDisk())
    server.store.begin(Origin("test", 0.0))
    for name in ("default", "team"):
        server.registry.create(NAMESPACES, namespace(name))
    server.registry.create(PRIORITY_CLASSES, priority_class("high", 10))
    return server


def body_of(shared, parts):
    own = {key: value for key, value in parts.items() if key not in OWN_SPEC}
    group = {key: value for key, value in parts.items() if key in OWN_SPEC}
    spec = shared["spec"] | {"containers": CONTAINERS} | group
    body = {"metadata": shared["metadata"] | own, "spec": spec}
    body |= {"status": shared["status"]} if "status" in shared else {}
    return json.dumps(body, separators=(",", ":"), indent=shared.get("indent")).encode()


def outcome(write, *arguments):
    try:
        stored = write(*arguments)
    except ApiError as error:
        return error.code, error.message
    assert stored.pod is None or asdict(stored.pod) == asdict(decode_pod(stored.data))
    return stored.manifest


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(SHARED, st.lists(OWN_PARTS | OWN_PARTS | st.sampled_from(list(OTHER_WRITES)), min_size=3, max_size=10))
def test_a_copied_pod_is_the_pod_that_admission_would_make(shared, steps):
    quick, ordinary = new_server().registry, new_server().registry
    for step in steps:
        if isinstance(step, str):
            assert outcome(OTHER_WRITES[step], quick) == outcome(OTHER_WRITES[step], ordinary)
        else:
            body = body_of(shared, step)
            assert outcome(quick.create_pod, body) == outcome(ordinary.create, PODS, decode_manifest(body))


def test_admission_runs_once_for_pods_that_differ_only_in_name_labels_group_and_claims(monkeypatch):
    registry, admitted = new_server().registry, []
    create = registry.create
    monkeypatch.setattr(registry, "create", lambda *arguments: admitted.append(1) or create(*arguments))
    for name in "abc":
        parts = {"name": name, "labels": {"index": name}, "schedulingGroup": {"podGroupName": name}}
        registry.create_pod(
            body_of(
                {"metadata": {}, "spec": {}, "status": {}, "indent": 1}, parts | {"volumes": mounts(name)}
            )
        )
    assert len(admitted) == 1


def test_splicing_changes_only_the_version_the_node_and_the_status():
    server = new_server()
    manifest = {"before": DECOYS, "metadata": {"name": "4", "labels": {"resourceVersion": "4"}}}
    manifest |= {"spec": {"containers": CONTAINERS, "unknown": DECOYS}, "after": DECOYS}
    old = server.registry.create(PODS, manifest)
    for changes, node in (({"unknown": DECOYS}, "n"), ({"phase": "Running"}, "")):
        expected = old.manifest
        expected["metadata"]["resourceVersion"] = str(old.version + 1)
        expected["spec"]["nodeName"] = "n"
        expected["status"] = merge_status(expected["status"], changes, "")
        assert (
            outcome(server.registry.advance_pod, old, json.dumps(changes).encode(), "bind", node) == expected
        )
        old = server.store.objects[PODS]["default/4"]
    marks = {"deletionTimestamp": "1970-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0}
    expected["metadata"] |= marks | {"resourceVersion": str(old.version + 1)}
    assert outcome(server.registry.delete, PODS, "default/4") == expected
