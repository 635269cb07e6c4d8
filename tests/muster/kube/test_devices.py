"""Gangs with ResourceClaims under `muster schedule`, on kube-apiserver with kube-controller-manager."""

import pytest

from benchmarks.control_plane import kube_controller_manager, muster_scheduler
from tests.apiserver_stub.served import eventually, require
from tests.devices import (
    claim,
    device,
    device_class,
    devices_in,
    from_template,
    naming,
    node_with,
    template,
    wish,
)
from tests.muster.kube.clusters import PODS, Kubernetes, gang, pod

pytestmark = pytest.mark.slow
API = "/apis/resource.k8s.io/v1"
CLAIMS = f"{API}/namespaces/default/resourceclaims"
ONE = from_template("one")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("etcd", "kube-apiserver", "kube-controller-manager")
    directory = tmp_path_factory.mktemp("kubernetes")
    controllers = ("resourceclaim-controller", "garbage-collector-controller")
    with (
        Kubernetes.started(directory, ["--feature-gates=DRAConsumableCapacity=true"]) as started,
        kube_controller_manager(directory, started.server.kubeconfig, *controllers),
        muster_scheduler(directory, started.kubeconfig) as scheduler,
    ):
        urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
        started.create(device_class(), template("one"), urgent | {"metadata": {"name": "urgent"}})
        yield started
        assert " WARNING " not in scheduler.log.read_text()


@pytest.fixture
def kube(cluster):
    yield cluster
    for path in (f"{PODS}?gracePeriodSeconds=0", CLAIMS, f"{API}/resourceslices", "/api/v1/nodes"):
        cluster.rest.ok("DELETE", path)
    # Only kube-controller-manager takes the finalizers off, so it has understood what Muster wrote.
    eventually(lambda: not cluster.rest.get(CLAIMS)["items"])


def held(kube):
    """Devices, by the pods that they are reserved for."""
    statuses = [item["status"] for item in kube.rest.get(CLAIMS)["items"]]
    return {one["name"]: devices_in(status) for status in statuses for one in status.get("reservedFor", ())}


def test_a_gang_gets_a_device_for_each_member_or_none(kube):
    kube.create(*node_with("m", 2), *node_with("n", 1), *gang("kueue", "g", 4, **ONE))
    eventually(lambda: "3 scheduled, 1 remaining" in str(kube.pods()["g-0"]["status"]))
    assert (kube.bound(), held(kube)) == ({}, {})
    kube.create(*node_with("o", 1))
    eventually(lambda: len(kube.bound()) == 4)
    assert sorted(name for [name] in held(kube).values()) == ["m/gpu-0", "m/gpu-1", "n/gpu-0", "o/gpu-0"]
    assert {name: devices[0][0] for name, devices in held(kube).items()} == kube.bound()


def test_members_share_a_claim_for_a_part_of_a_device(kube):
    shared = [device("gpu-0", memory="80Gi", shared=True)]
    kube.create(*node_with("m", shared), *node_with("n", shared), claim("part", wish(memory="30Gi")))
    kube.create(*gang("kueue", "g", 2, **naming("part")))
    eventually(lambda: len(kube.bound()) == 2)
    [home] = set(kube.bound().values())
    assert held(kube) == {"g-0": [f"{home}/gpu-0"], "g-1": [f"{home}/gpu-0"]}
    [result] = kube.rest.get(f"{CLAIMS}/part")["status"]["allocation"]["devices"]["results"]
    assert result["consumedCapacity"] == {"memory": "30Gi"}


def test_a_gang_evicts_for_its_devices(kube):
    kube.create(*node_with("n", 3), *(pod(f"low-{index}", **ONE) for index in range(3)))
    eventually(lambda: len(kube.bound()) == 3)
    kube.create(*gang("kueue", "g", 2, priorityClassName="urgent", **ONE))
    eventually(lambda: len(kube.bound("g-")) == 2)
    assert len(kube.pods("low")) == 1
    assert sorted(name for [name] in held(kube).values()) == ["n/gpu-0", "n/gpu-1", "n/gpu-2"]
