"""Gangs with claims under `muster schedule`, on a real kube-apiserver with kube-controller-manager."""

import pytest

from benchmarks.control_plane import kube_controller_manager, muster_scheduler
from muster_core.model.node import HOSTNAME
from tests.apiserver_stub.served import MERGE, eventually, require
from tests.muster.kube.clusters import Kubernetes, gang, pod
from tests.support import condition, node
from tests.volumes import SELECTED_NODE, claim, mounts, storage_class, volume

pytestmark = pytest.mark.slow
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
DRIVER = "disk.example.com"


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    require("etcd", "kube-apiserver", "kube-controller-manager")
    directory = tmp_path_factory.mktemp("kubernetes")
    controllers = ("persistentvolume-binder-controller", "ephemeral-volume-controller")
    with (
        Kubernetes.started(directory) as started,
        kube_controller_manager(directory, started.server.kubeconfig, *controllers),
        muster_scheduler(directory, started.kubeconfig) as scheduler,
    ):
        started.create(*(node(f"n{index}", 8) for index in range(3)))
        yield started
        assert " WARNING " not in scheduler.log.read_text()


def claims(kube, prefix):
    found = {item["metadata"]["name"]: item for item in kube.rest.get(CLAIMS)["items"]}
    return {name: item for name, item in found.items() if name.startswith(prefix)}


def selected(kube, prefix):
    marks = {name: item["metadata"].get("annotations", {}) for name, item in claims(kube, prefix).items()}
    return {name: found[SELECTED_NODE] for name, found in marks.items() if SELECTED_NODE in found}


def has_tried(kube, name):
    """Makes a pod that cannot fit, and waits until the scheduler has said so: it has seen earlier pods."""
    kube.create(pod(name, 99))
    eventually(lambda: kube.told_to_wait(name))


def test_a_gang_takes_local_volumes_only_when_there_are_enough(kube):
    members = gang("kueue", "local", 3)
    for member in members:
        member["spec"]["volumes"] = mounts(member["metadata"]["name"])
    disks = [volume(f"n{index}", reach={HOSTNAME: [f"n{index}"]}) for index in range(3)]
    kube.create(storage_class("local"), *disks[:2], *(claim(f"local-{index}", "local") for index in range(3)))
    eventually(lambda: kube.rest.get("/api/v1/persistentvolumes/n1")["status"]["phase"] == "Available")
    kube.create(*members)
    eventually(lambda: kube.told_to_wait("local-"))
    assert "persistent volumes to bind" in condition(kube.pods()["local-0"], "PodScheduled")["message"]
    assert [item["spec"].get("claimRef") for item in kube.rest.get("/api/v1/persistentvolumes")["items"]] == [
        None
    ] * 2
    kube.create(disks[2])
    eventually(lambda: len(kube.bound("local-")) == 3)
    assert kube.bound("local-") == {
        name: item["spec"]["volumeName"] for name, item in claims(kube, "local-").items()
    }


def test_no_member_is_bound_before_the_provisioner_has_made_every_volume(kube):
    def provision(name):
        owner = {"namespace": "default", "name": name, "uid": claims(kube, name)[name]["metadata"]["uid"]}
        reach = {HOSTNAME: [selected(kube, name)[name]]}
        kube.create(volume(name, "made", reach=reach, driver=DRIVER, claimRef=owner))
        eventually(lambda: claims(kube, name)[name]["status"]["phase"] == "Bound")

    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "made")["spec"]}}}
    kube.create(storage_class("made", DRIVER), *gang("kueue", "made", 3, volumes=[scratch]))
    eventually(lambda: len(selected(kube, "made-")) == 3)
    provision("made-0-scratch")
    provision("made-1-scratch")
    has_tried(kube, "probe")
    assert kube.bound("made-") == {}
    # A provisioner that fails takes the selected node off the claim, and the scheduler chooses again.
    kube.rest.ok(
        "PATCH", f"{CLAIMS}/made-2-scratch", {"metadata": {"annotations": {SELECTED_NODE: None}}}, MERGE
    )
    eventually(lambda: "made-2-scratch" in selected(kube, "made-"))
    assert kube.bound("made-") == {}
    provision("made-2-scratch")
    eventually(lambda: len(kube.bound("made-")) == 3)
    assert {f"{name}-scratch": on for name, on in kube.bound("made-").items()} == selected(kube, "made-")
