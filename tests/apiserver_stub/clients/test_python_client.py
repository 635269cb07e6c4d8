"""The official Python client, whose models check the required fields of every answer."""

import pytest
from kubernetes import client, config, watch
from kubernetes.client.exceptions import ApiException

from tests.apiserver_stub.samples import job
from tests.apiserver_stub.served import PATIENCE_S
from tests.support import node, pod, pod_group


@pytest.fixture
def api(served):
    with config.new_client_from_config(str(served.kubeconfig)) as connection:
        yield connection


def test_create_list_patch_delete(api):
    core = client.CoreV1Api(api)
    assert core.create_namespaced_pod("default", pod("p", cpu=1)).status.phase == "Pending"
    core.create_namespaced_pod("default", pod("q"))
    core.patch_namespaced_pod("p", "default", {"metadata": {"labels": {"a": "b"}}})
    core.patch_namespaced_pod("p", "default", [{"op": "add", "path": "/metadata/labels/c", "value": "d"}])
    (found,) = core.list_pod_for_all_namespaces(label_selector="a=b,c in (d)").items
    assert core.delete_namespaced_pod(found.metadata.name, "default").metadata.name == "p"
    with pytest.raises(ApiException) as refused:
        core.read_namespaced_pod("p", "default")
    assert refused.value.status == 404


def test_models_of_other_kinds(api, served):
    core, batch = client.CoreV1Api(api), client.BatchV1Api(api)
    core.create_node(node("n"))
    batch.create_namespaced_job("default", job("j", pod("t", nodeName="n", run_for="1ms")))
    jobs = watch.Watch().stream(batch.list_namespaced_job, "default", timeout_seconds=PATIENCE_S)
    assert any(event["object"].status.completion_time for event in jobs)
    assert core.list_node().items[0].status.allocatable["cpu"] == "64"
    status = core.list_namespaced_pod("default").items[0].status
    assert (status.phase, status.container_statuses[0].state.terminated.exit_code) == ("Succeeded", 0)
    served.on_loop(lambda: served.server.events.record(1e9, "pods", "default/p", "u", "Scheduled", "n"))
    assert core.list_namespaced_event("default").items[0].involved_object.name == "p"
    assert client.EventsV1Api(api).list_namespaced_event("default").items[0].regarding.name == "p"
    assert client.VersionApi(api).get_code().minor == "34"
    address = ("scheduling.k8s.io", "v1beta1", "default", "podgroups")
    custom = client.CustomObjectsApi(api)
    custom.create_namespaced_custom_object(*address, pod_group("g", 2))
    assert custom.list_namespaced_custom_object(*address)["items"][0]["metadata"]["name"] == "g"
    batch.delete_namespaced_job("j", "default")
    assert batch.list_namespaced_job("default").items == []


def test_a_watch_resumes_without_gaps_or_repeats(api, served):
    core = client.CoreV1Api(api)

    def take(count, version):
        events = watch.Watch().stream(
            core.list_namespaced_pod, "default", resource_version=version, timeout_seconds=PATIENCE_S
        )
        taken = [next(events) for _ in range(count)]
        events.close()
        return [(event["type"], event["object"].metadata.name) for event in taken], taken[-1]["object"]

    start = core.list_namespaced_pod("default").metadata.resource_version
    core.create_namespaced_pod("default", pod("a"))
    seen, last = take(1, start)
    assert seen == [("ADDED", "a")]
    core.create_namespaced_pod("default", pod("b"))
    core.delete_namespaced_pod("a", "default")
    assert take(2, last.metadata.resource_version)[0] == [("ADDED", "b"), ("DELETED", "a")]
    served.on_loop(served.server.store.compact)
    with pytest.raises(ApiException) as refused:
        take(1, start)
    assert refused.value.status == 410
