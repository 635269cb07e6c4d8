"""A claim's finalizer and its allocation are two requests, and someone else may write between them."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from muster.kube import commit
from tests.apiserver_stub.served import Served
from tests.devices import claim, device_class, devices_in, naming, node_with
from tests.muster.kube.clusters import Cluster, pod, until
from tests.muster.kube.interceptor import intercepted

CLAIM = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/mine"


@pytest.fixture
def cluster(tmp_path):
    with Served(tmp_path) as served:
        cluster = Cluster(served)
        kept = claim("mine")
        kept["metadata"]["finalizers"] = ["example.com/keep"]
        cluster.create(device_class(), *node_with("n", 1), kept, pod("p", **naming("mine")))
        yield cluster


def before_the_allocation(cluster, *request):
    """A hook that sends the request once, and the list of the allocations that were asked for."""
    asked = []

    async def hook(seen):
        if seen.path == f"{CLAIM}/status":
            asked.append(await seen.json())
            if len(asked) == 1:
                await asyncio.to_thread(cluster.rest.ok, *request)

    return hook, asked


async def test_a_change_of_no_concern_does_not_cost_the_attempt(cluster, monkeypatch):
    monkeypatch.setattr(commit, "write_claims", plans := AsyncMock(wraps=commit.write_claims))
    label = {"metadata": {"labels": {"team": "a"}}}
    hook, asked = before_the_allocation(cluster, "PATCH", CLAIM, label, "application/merge-patch+json")
    async with intercepted(cluster, hook) as seen, seen.scheduling():
        await until(cluster.bound)
    assert plans.await_count == 1
    assert len(asked) == 2 and devices_in(cluster.rest.get(CLAIM)["status"]) == ["n/gpu-0"]


async def test_a_claim_that_is_being_deleted_by_then_gets_no_device(cluster):
    hook, asked = before_the_allocation(cluster, "DELETE", CLAIM)
    async with intercepted(cluster, hook) as seen, seen.scheduling():
        await until(lambda: cluster.told_to_wait("p"))
    assert len(asked) == 1 and cluster.bound() == {}
    assert not cluster.rest.get(CLAIM).get("status", {}).get("allocation")
