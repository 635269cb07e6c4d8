"""Manifest builders and helpers for tests that run in virtual time."""

import asyncio
import functools
from pathlib import Path

import pytest

from muster.inputs.cluster_config import parse_config
from muster.runtime.simulation import Simulation
from muster_core.model import resources
from muster_core.rpc.virtual_loop import run_virtual

GPU = "nvidia.com/gpu"

ROOT = Path(__file__).resolve().parents[1]


def shared_data(relative: str) -> Path:
    """Third-party data that lies beside the checkout. Skips the test where it is missing."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the data set {relative} is not beside this checkout")
    return path


def simulated(test):
    """Runs an async test in virtual time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        return run_virtual(test(*args, **kwargs))

    return run


def simulation(seed=0, **settings) -> Simulation:
    """A cluster without nodes. Settings are the keys of cluster.yaml."""
    return Simulation(parse_config({"nodePools": []} | settings, "test"), seed)


def node(name, gpus=1, *, cpu=64, memory="256Gi", labels=None, **spec):
    room = {"cpu": str(cpu), "memory": memory, "pods": "110", GPU: str(gpus)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "spec": spec,
        "status": {"capacity": room, "allocatable": dict(room)},
    }


def slots(count):
    return [node(f"n{index}") for index in range(count)]


def pod(
    name,
    gpus=1,
    *,
    cpu=None,
    group=None,
    run_for=None,
    stop_takes=None,
    labels=None,
    annotations=None,
    **spec,
):
    """With the defaults, a node is one slot and a pod fills it. Other keywords go into the spec."""
    amounts = {key: str(value) for key, value in ((GPU, gpus), ("cpu", cpu)) if value}
    timing = {"muster/run-for": run_for, "muster/stop-takes": stop_takes}
    annotations = {key: str(value) for key, value in timing.items() if value is not None} | (
        annotations or {}
    )
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    container = {
        "name": "main",
        "image": "worker",
        "resources": {"requests": amounts, "limits": dict(amounts)},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {"containers": [container]}
        | ({"schedulingGroup": {"podGroupName": group}} if group else {})
        | spec,
    }


def pod_group(name, min_count, *, topology=None, annotations=None, **spec):
    """A min_count of 0 gives the basic policy; `topology` is a required label key."""
    policy = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    if topology:
        spec["schedulingConstraints"] = {"topology": [{"key": topology}]}
    return {
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name} | ({"annotations": annotations} if annotations else {}),
        "spec": {"schedulingPolicy": policy} | spec,
    }


def gang(name, size, *, min_count=None, priority=None, topology=None, group_spec=None, **pod_options):
    """A PodGroup, then its pods: <name>-0, <name>-1 and so on."""
    shared = {} if priority is None else {"priority": priority}
    group = pod_group(
        name, size if min_count is None else min_count, topology=topology, **shared, **(group_spec or {})
    )
    return [group, *(pod(f"{name}-{index}", group=name, **shared, **pod_options) for index in range(size))]


async def pods(cluster, prefix=""):
    """Manifests by name."""
    found = await cluster.client.list(resources.PODS)
    return {item["metadata"]["name"]: item for item in found if item["metadata"]["name"].startswith(prefix)}


async def bound(cluster, prefix=""):
    """Node by pod name."""
    found = await pods(cluster, prefix)
    return {name: item["spec"]["nodeName"] for name, item in found.items() if item["spec"].get("nodeName")}


async def phases(cluster, prefix=""):
    return {name: item["status"]["phase"] for name, item in (await pods(cluster, prefix)).items()}


def condition(manifest, kind):
    """The condition of that type, or {}."""
    return next(
        (item for item in manifest.get("status", {}).get("conditions", ()) if item["type"] == kind), {}
    )


async def sleep_until(time_s):
    """On the loop's clock, which starts at 0 in a simulation."""
    await asyncio.sleep(time_s - asyncio.get_running_loop().time())
