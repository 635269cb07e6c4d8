"""The transport against Muster's own REST API, which can be made to misbehave and has the Workload API."""

from collections import Counter

import pytest

from muster_core.model.errors import ApiError
from tests import support
from tests.apiserver_stub.served import Served
from tests.muster.kube.clusters import Cluster, gang, nodes, pod, until


@pytest.fixture
def cluster(tmp_path):
    with Served(tmp_path) as served:
        yield Cluster(served)


async def test_the_workload_api_is_found_and_its_groups_get_their_condition(cluster):
    def said():
        group = cluster.rest.get("/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups/g")
        return support.condition(group, "PodGroupInitiallyScheduled").get("status")

    cluster.create(*nodes(1), *support.gang("g", 2, schedulerName="muster"))
    async with cluster.scheduling():
        await until(lambda: said() == "False")
        assert cluster.bound() == {}
        cluster.create(support.node("more"))
        await until(lambda: said() == "True")
    assert len(cluster.bound()) == 2


@pytest.mark.parametrize("code", [429, 500, 504])
async def test_every_kind_of_request_is_repeated_after_a_refusal(cluster, code):
    seen = Counter()

    def refuse_the_first(writer, verb, resource, key):
        if writer == "muster" and resource == "pods":
            seen[verb] += 1
            if seen[verb] == 1:
                raise ApiError(code, "Refused", "not now")

    cluster.create(*nodes(2), *gang("kueue", "g", 2), pod("huge", 2))
    cluster.server.server.intercept = refuse_the_first
    async with cluster.scheduling():
        await until(lambda: len(cluster.bound("g-")) == 2 and cluster.told_to_wait("huge"))
    assert seen["bind"] == 3 and seen["list"] == 2


async def test_an_expired_watch_is_followed_by_a_list_that_shows_what_was_missed(cluster):
    server, verbs = cluster.server.server, []

    def delete_unseen():
        def compact_first(version, limit=5000):
            if version < store.durable_version:
                store.compact()
            return changes_after(version, limit)

        store = server.store
        changes_after, store.changes_after = store.changes_after, compact_first
        server.registry.delete("pods", "default/first")

    cluster.create(*nodes(1), pod("first", nodeName="n0"), pod("second"))
    async with cluster.scheduling():
        await until(lambda: cluster.told_to_wait("second"))
        server.intercept = lambda writer, verb, resource, key: verbs.append((writer, verb, resource))
        cluster.server.on_loop(delete_unseen)
        await until(lambda: "second" in cluster.bound())
    assert ("muster", "list", "pods") in verbs


async def test_credentials_are_read_again_after_a_401(cluster):
    current = cluster.kubeconfig.read_text()
    cluster.kubeconfig.write_text(current.replace(cluster.server.token, "expired"))
    async with cluster.connect() as rest:
        cluster.kubeconfig.write_text(current)
        with pytest.raises(ApiError) as refused:
            await rest.request("GET", "/api/v1/nodes")
        assert refused.value.code == 401
        assert b"NodeList" in await rest.request("GET", "/api/v1/nodes")
