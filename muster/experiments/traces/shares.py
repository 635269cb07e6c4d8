"""`replay --gpu-shares`: the nodes' GPUs become devices that can be shared, and each job claims its part."""

import asyncio

from msgspec.structs import replace

from muster.experiments.load.job import Job
from muster.experiments.traces.trace import GPU, Trace
from muster.runtime.simulation import Simulation
from muster_core.model import resources
from muster_core.model.devices.amounts import as_quantity
from muster_core.model.devices.claims import MAX_DEVICES
from muster_core.model.devices.gpus import SHARE
from muster_core.model.devices.published import NodeDevices, published, with_gpus_as_devices
from muster_core.model.errors import BadInput
from muster_core.model.pod import decode_pod
from muster_core.model.quantity import amount, amounts
from muster_core.model.resources import Manifest
from muster_core.rpc import operations

_DRIVER = "gpu.nvidia.com"


async def share_gpus(sim: Simulation, trace: Trace, jobs: list[Job]) -> list[Job]:
    """Changes the cluster, and returns the jobs with claims in place of their GPUs. Raises BadInput."""
    nodes = [node for node in await sim.client.list(resources.NODES) if _gpus(node)]
    await _check(sim, trace, nodes)
    as_devices = [with_gpus_as_devices(node, NodeDevices(_DRIVER, 0, shared=True)) for node in nodes]
    withdrawn = {"status": {"capacity": {GPU: None}, "allocatable": {GPU: None}}}
    await sim.client.try_write(
        operations.patch(resources.NODES, resources.key_of(it), withdrawn) for it in nodes
    )
    templates: dict[str, Manifest] = {}
    claiming = []
    for job in jobs:
        gang = job.gang
        if count := amount(GPU, gang.requests.get(GPU, 0)):
            share = trace.gpu_shares.get(gang.name, 1000)
            name = f"gpus-{count}-of-{share}m"
            templates[name] = templates.get(name) or _template(name, count, share)
            requests = {resource: it for resource, it in gang.requests.items() if resource != GPU}
            claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}
            gang = replace(gang, requests=requests, pod_spec=gang.pod_spec | claims)
        claiming.append(replace(job, gang=gang))
    await sim.client.create(*published(as_devices), *templates.values())
    await asyncio.sleep(1)  # for the controllers to have seen the templates
    return claiming


async def _check(sim: Simulation, trace: Trace, nodes: list[Manifest]) -> None:
    pods = map(decode_pod, (await sim.client.list_json(resources.PODS)).values())
    if not trace.gpu_shares:
        why = f"{trace.source} has no job that takes a share of a GPU; Alibaba's 2020 and 2023 traces do"
    elif sim.config.autoscaled_pools:
        why = "does not work with pools that autoscale"
    elif any(pod.holds_room and GPU in pod.requests for pod in pods):
        why = "the dump has pods with GPUs, and does not say which GPUs they hold"
    elif any(_gpus(node) > MAX_DEVICES for node in nodes):
        why = f"a node has more than the {MAX_DEVICES} GPUs that one claim can hold"
    else:
        return
    raise BadInput(f"--gpu-shares: {why}")


def _gpus(node: Manifest) -> int:
    return amounts(node["status"].get("allocatable")).get(GPU, 0)


def _template(name: str, count: int, share: int) -> Manifest:
    wish = {"deviceClassName": _DRIVER, "count": count, "capacity": {"requests": {SHARE: as_quantity(share)}}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wish}]}}},
    }
