"""The kinds that Muster stores without scheduling by them."""

import base64
import json

import pytest

from apiserver_stub.rest.catalog import ENDPOINTS
from muster_core.model.resources import MODELLED, RESOURCES
from tests.apiserver_stub.served import JSON_PATCH, MERGE, STRATEGIC, Served

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
SECRETS = "/api/v1/namespaces/default/secrets"
POD_SPEC = {"containers": [{"name": "main", "image": "web"}]}
TEMPLATE = {"metadata": {"labels": {"app": "web"}}, "spec": POD_SPEC}
WORKLOAD = {"selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE}
VOLUME = {"accessModes": ["ReadWriteOnce"]}
BODIES = {
    "ResourceSlice": {
        "spec": {"driver": "d", "pool": {"name": "p", "resourceSliceCount": 1}, "allNodes": True}
    },
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), {"spec": WORKLOAD}),  # noqa: RUF024
    "ReplicationController": {"spec": {"template": TEMPLATE}},
    "CronJob": {"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": TEMPLATE}}}},
    "PersistentVolume": {"spec": VOLUME | {"capacity": {"storage": "1Gi"}}},
    "PersistentVolumeClaim": {"spec": VOLUME | {"resources": {"requests": {"storage": "1Gi"}}}},
    "StorageClass": {"provisioner": "disk"},
    "CSIStorageCapacity": {"storageClassName": "disk"},
    "VolumeAttachment": {"spec": {"attacher": "disk", "nodeName": "n", "source": {}}},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {"apiServer": {"history": True}, "controllers": {"disabled": ["*"]}}
    with Served(tmp_path_factory.mktemp("kinds"), **settings) as served:
        yield served


def named(name, **parts):
    return {"metadata": {"name": name}, **parts}


def warnings_of(cluster, path, manifest):
    with cluster.rest.open("POST", path, manifest) as response:
        assert response.status == 201
        return response.headers.get_all("Warning", [])


def test_each_of_kubernetes_kinds_is_stored_changed_listed_and_deleted(cluster):
    endpoints = [one for by_plural in ENDPOINTS.values() for one in by_plural.values()]
    rest = cluster.rest
    for endpoint in endpoints:
        resource = endpoint.resource
        if endpoint.stored not in RESOURCES.keys() - MODELLED.keys() or endpoint.is_custom:
            continue
        if resource.kind == "CustomResourceDefinition":
            continue
        path = f"/{endpoint.prefix}{'/namespaces/default' * resource.namespaced}/{resource.plural}"
        rest.ok("POST", f"{path}?fieldValidation=Strict", named("each", **BODIES.get(resource.kind, {})))
        changed = rest.ok("PATCH", f"{path}/each", {"metadata": {"labels": {"a": "b"}}}, STRATEGIC)
        assert (changed["kind"], changed["metadata"]["labels"]) == (resource.kind, {"a": "b"})
        table = rest.ok(
            "GET", f"{path}?labelSelector=a", Accept="application/json;as=Table;v=v1;g=meta.k8s.io"
        )
        assert [row["cells"][0] for row in table["rows"]] == ["each"]
        rest.ok("DELETE", f"{path}/each")
        if resource.kind.startswith("PersistentVolume"):  # No controller is there to end its protection.
            rest.ok("PATCH", f"{path}/each", {"metadata": {"finalizers": None}}, MERGE)
        assert rest.call("GET", f"{path}/each").code == 404


def test_a_deployment_gets_its_defaults_and_keeps_its_selector(cluster):
    rest, path = cluster.rest, f"{DEPLOYMENTS}/defaults"
    spec = rest.ok("POST", DEPLOYMENTS, named("defaults", spec=WORKLOAD))["spec"]
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]) == (
        1,
        {"maxUnavailable": "25%", "maxSurge": "25%"},
    )
    narrower = {"selector": {"matchLabels": {"v": "2"}}, "template": {"metadata": {"labels": {"v": "2"}}}}
    assert "field is immutable" in rest.call("PATCH", path, {"spec": narrower}, MERGE).body["message"]
    stray = named("stray", spec=WORKLOAD | {"selector": {"matchLabels": {"app": "db"}}})
    assert "does not match template" in rest.call("POST", DEPLOYMENTS, stray).body["message"]
    reported = rest.ok("PATCH", f"{path}/status", {"spec": {"replicas": 9}, "status": {"replicas": 1}}, MERGE)
    assert (reported["spec"]["replicas"], reported["status"], reported["metadata"]["generation"]) == (
        1,
        {"replicas": 1},
        1,
    )


def test_scale_changes_the_replicas_alone_and_honours_its_version(cluster):
    rest, path = cluster.rest, f"{DEPLOYMENTS}/scaled"
    rest.ok("POST", DEPLOYMENTS, named("scaled", spec=WORKLOAD))
    scale = rest.get(f"{path}/scale")
    assert (scale["spec"], scale["status"]) == ({"replicas": 1}, {"replicas": 0, "selector": "app=web"})
    assert rest.ok("PATCH", f"{path}/scale", {"spec": {"replicas": 3}}, MERGE)["spec"] == {"replicas": 3}
    assert rest.call("PUT", f"{path}/scale", scale).code == 409
    assert rest.call("PUT", f"{path}/scale", named("scaled", spec={"replicas": -1})).code == 422
    rest.ok("PUT", f"{path}/scale", named("scaled", spec={}))
    stored = rest.get(path)
    assert (stored["spec"]["replicas"], stored["metadata"]["generation"]) == (0, 3)


def test_an_autoscalers_cpu_target_is_the_same_in_both_versions(cluster):
    path = "/apis/autoscaling/{}/namespaces/default/horizontalpodautoscalers"
    spec = {"maxReplicas": 3, "targetCPUUtilizationPercentage": 70}
    assert cluster.rest.ok("POST", path.format("v1"), named("web", spec=spec))["spec"] == spec
    (metric,) = cluster.rest.get(path.format("v2") + "/web")["spec"]["metrics"]
    assert metric["resource"]["target"]["averageUtilization"] == 70


def test_a_secrets_values_reach_neither_the_history_nor_an_error(cluster):
    rest, encoded = cluster.rest, base64.b64encode(b"hunter2").decode()
    secret = named("token", stringData={"key": "hunter2"})
    secret["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps(secret)
    }
    assert rest.ok("POST", SECRETS, secret | {"immutable": True})["data"] == {"key": encoded}
    refusals = [
        rest.call("POST", SECRETS, named("a", data={"key": "hunter2!"})),
        rest.call("POST", SECRETS, named("a", stringData="hunter2")),
        rest.call("PATCH", f"{SECRETS}/token", {"stringData": {"other": "hunter2"}}, MERGE),
        rest.call(
            "PATCH", f"{SECRETS}/token", [{"op": "test", "path": "/data/key", "value": ""}], JSON_PATCH
        ),
    ]
    assert [answer.code for answer in refusals] == [400, 400, 422, 422]
    rest.ok("DELETE", f"{SECRETS}/token")
    said = str(refusals) + b"".join(cluster.disk.history).decode()
    assert said.count('"key":"default/token"') == 2
    assert "hunter2" not in said and encoded not in said


def test_what_has_no_effect_here_is_warned_of(cluster):
    (role,) = warnings_of(cluster, "/apis/rbac.authorization.k8s.io/v1/clusterroles", named("system:viewer"))
    assert "RBAC is not enforced" in role
    template = TEMPLATE | {"spec": POD_SPEC | {"runtimeClassName": "kata"}}
    (field,) = warnings_of(cluster, DEPLOYMENTS, named("kata", spec=WORKLOAD | {"template": template}))
    assert "spec.template.spec.runtimeClassName" in field
    pods, disk = "/api/v1/namespaces/default/pods", {"name": "d", "gcePersistentDisk": {"pdName": "d"}}
    (volume,) = warnings_of(cluster, pods, named("disk", spec=POD_SPEC | {"volumes": [disk]}))
    assert "spec.volumes[*].gcePersistentDisk" in volume
    assert warnings_of(cluster, pods, named("plain", spec=POD_SPEC)) == []


def test_a_pod_like_an_earlier_one_is_warned_of_and_checked_against_its_path_all_the_same(cluster):
    here, there = (f"/api/v1/namespaces/{name}/pods" for name in ("default", "kube-system"))
    spec = POD_SPEC | {"runtimeClassName": "kata"}
    for path, name in ((here, "kata-0"), (here, "kata-1"), (there, "kata-2")):
        (warning,) = warnings_of(cluster, path, named(name, spec=spec, status={}))
        assert "spec.runtimeClassName" in warning
        assert cluster.rest.get(f"{path}/{name}")["spec"]["runtimeClassName"] == "kata"
    at_home = [{"metadata": {"name": name, "namespace": "default"}, "spec": POD_SPEC} for name in "ab"]
    assert cluster.rest.call("POST", here, at_home[0]).code == 201
    assert cluster.rest.call("POST", there, at_home[1]).code == 400
    assert cluster.rest.call("POST", here, at_home[0]).code == 409


def test_an_access_review_says_yes_and_is_not_stored(cluster):
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = cluster.rest.ok("POST", path, {"spec": {"resourceAttributes": {"verb": "delete"}}})
    assert review["status"]["allowed"] is True
    assert cluster.rest.call("GET", path).code == 405


def test_a_list_can_be_of_metadata_alone(cluster):
    accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
    listed = cluster.rest.ok("GET", "/api/v1/namespaces", Accept=accept)
    assert listed["kind"] == "PartialObjectMetadataList"
    assert listed["items"][0].keys() == {"kind", "apiVersion", "metadata"}
