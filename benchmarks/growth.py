"""Whether a cost grows faster than the work: ten times the input may cost at most twelve times the CPU.

Each case runs all the services in one process, in virtual time, at a size and at ten times that size.
"""

import argparse
import asyncio
import gc
import sys
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from random import Random
from statistics import fmean
from typing import Any

from muster.experiments.load.gangs import Gangs, Requests, gang_manifests
from muster.inputs.cluster_config import parse_config
from muster.runtime.garbage import lazy_collection
from muster.runtime.simulation import Simulation
from muster_core.config import without_heartbeats
from muster_core.model import resources
from muster_core.model.dialects.volcano import VOLCANO_ANNOTATIONS
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.pod import RUN_FOR
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.faults import LoseNodes
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.virtual_loop import run_virtual

MOST = 12.0
GPU = "nvidia.com/gpu"
_SOME_CACHE = lru_cache(int)

Case = Callable[[Simulation, int], Awaitable[None]]
CASES: dict[str, tuple[Case, int]] = {}


def case(size: int) -> Callable[[Case], Case]:
    """A case checks that its work was done: a cluster that does nothing would scale perfectly."""

    def register(run: Case) -> Case:
        CASES[run.__name__.replace("_", "-")] = (run, size)
        return run

    return register


def nodes(count: int, room: Requests, own: Callable[[int], Requests] = lambda index: {}) -> list[Manifest]:
    return [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"n{index}", "labels": {HOSTNAME: f"n{index}", ZONE: f"z{index % 3}"}},
            "status": {"capacity": {"pods": 1000} | room | own(index)},
        }
        for index in range(count)
    ]


def pods(name: str, size: int, requests: Requests, **more: Any) -> list[Manifest]:
    """A gang, or with `lone=True` only its pods. They carry the label app=<name>."""
    manifests = gang_manifests(Gangs(name=name, size=size, requests=requests, **more), name)
    for manifest in manifests:
        manifest["metadata"]["labels"] = {"app": name}
    return manifests


def selecting(kind: str, name: str, spec: Manifest) -> Manifest:
    version = "v1" if kind == "Service" else "policy/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def budget(name: str) -> Manifest:
    return selecting(
        "PodDisruptionBudget", name, {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": 1}
    )


async def settle(sim: Simulation, seconds: float = 5.0, waiting: int = 0) -> None:
    await asyncio.sleep(seconds)
    left = len(await sim.client.inspect("queue", "waiting"))
    if left != waiting:
        raise RuntimeError(f"{left} entries still wait, where {waiting} should")


async def apps(sim: Simulation, count: int, make: Callable[[str], list[Manifest]]) -> None:
    await sim.client.create(*nodes(300, {"cpu": 64}))
    for index in range(count):
        await sim.client.create(*make(f"app{index}"))
    await settle(sim)


@case(100)
async def anti_affinity(sim: Simulation, count: int) -> None:
    def make(name: str) -> list[Manifest]:
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        return pods(name, 3, {"cpu": 1}, lone=True, pod_spec={"affinity": rule})

    await apps(sim, count, make)


@case(100)
async def spreading(sim: Simulation, count: int) -> None:
    def make(name: str) -> list[Manifest]:
        rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec = {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": name}}}]}
        return pods(name, 3, {"cpu": 1}, lone=True, pod_spec=spec)

    await apps(sim, count, make)


@case(100)
async def services(sim: Simulation, count: int) -> None:
    def make(name: str) -> list[Manifest]:
        service = selecting("Service", name, {"selector": {"app": name}, "ports": [{"port": 80}]})
        return [service, *pods(name, 3, {"cpu": 1}, lone=True)]

    await apps(sim, count, make)


@case(70)
async def budgets(sim: Simulation, count: int) -> None:
    """Apps of four pods with a budget each fill the cluster. Then a gang must evict some."""
    await sim.client.create(*nodes(count // 2, {GPU: 8}))
    for index in range(count):
        await sim.client.create(budget(f"app{index}"), *pods(f"app{index}", 4, {GPU: 1}, lone=True))
    await settle(sim)
    await sim.client.create(*pods("urgent", 2, {GPU: 8}, priority=9))
    await settle(sim)


@case(500)
async def node_updates(sim: Simulation, count: int) -> None:
    """On `count` nodes, a fifth as many pods arrive, each after a node has been cordoned."""
    await sim.client.create(*nodes(count, {"cpu": 64}))
    for index in range(count // 5):
        await sim.client.write(
            [operations.patch(resources.NODES, f"n{index}", {"spec": {"unschedulable": True}})]
        )
        await sim.client.create(*pods(f"p{index}", 1, {"cpu": 1}, lone=True))
        await asyncio.sleep(0.1)
    await settle(sim)


async def drain_backlog(sim: Simulation, count: int, *, estimates: bool) -> None:
    random = Random(0)
    await sim.client.create(*nodes(16, {GPU: 8, "cpu": 96}))
    for index in range(count):
        time_s = random.uniform(20, 60)
        requests: Requests = {GPU: 1, "cpu": f"{1000 + index}m"}
        timing = {"run_for": time_s, "expected_runtime": time_s if estimates else None}
        await sim.client.create(*pods(f"job{index}", random.choice([8, 12, 16, 24, 32]), requests, **timing))
    await settle(sim, count * 60)


@case(60)
async def backlog(sim: Simulation, count: int) -> None:
    """Gangs that all differ wait at once, and run to their end on 128 GPUs."""
    await drain_backlog(sim, count, estimates=False)


@case(60)
async def backfill(sim: Simulation, count: int) -> None:
    await drain_backlog(sim, count, estimates=True)


@case(100)
async def reservation(sim: Simulation, count: int) -> None:
    """A gang reserves two of `count` full nodes, while a pod ends and is replaced on each of the others."""
    await sim.client.create(*nodes(count, {GPU: 8}))
    for index in range(count):
        lasting = {
            "run_for": 5000.0 + index,
            "expected_runtime": 5000.0 + index,
            "pod_spec": {"nodeName": f"n{index}"},
        }
        brief = lasting | {"run_for": 100 + 1000 * index / count}
        await sim.client.create(*pods(f"long{index}", 7, {GPU: 1}, lone=True, **lasting))
        await sim.client.create(*pods(f"brief{index}", 1, {GPU: 1}, lone=True, **brief))
    await sim.client.create(*pods("large", 2, {GPU: 8}))
    await settle(sim, 1200, waiting=1)


@case(300)
async def gang_pod_by_pod(sim: Simulation, count: int) -> None:
    await sim.client.create(*nodes(100, {"cpu": 1000}))
    for manifest in pods("gang", count, {"cpu": 1}):
        await sim.client.create(manifest)
        await asyncio.sleep(0.005)
    await settle(sim)


async def evict_for(sim: Simulation, low: list[list[Manifest]], high: list[list[Manifest]]) -> None:
    for manifests in low:
        await sim.client.create(*manifests)
    await settle(sim)
    await sim.client.create(*(manifest for manifests in high for manifest in manifests))
    await settle(sim, 30)


@case(100)
async def pod_preemption(sim: Simulation, count: int) -> None:
    """On `count` full nodes, half as many pods each evict three."""
    await sim.client.create(*nodes(count, {"cpu": 4}))
    low = pods("low", 4 * count, {"cpu": 1}, lone=True, stop_takes=2.0)
    await evict_for(sim, [low], [pods("high", count // 2, {"cpu": 3}, lone=True, priority=9)])


@case(40)
async def all_group_preemption(sim: Simulation, count: int) -> None:
    """`count` groups that are disrupted whole fill the cluster, and half as many gangs each evict one."""
    await sim.client.create(*nodes(count, {"cpu": 4}))
    low = [pods(f"low{index}", 4, {"cpu": 1}, disrupt_all=True) for index in range(count)]
    await evict_for(
        sim, low, [pods(f"high{index}", 4, {"cpu": 1}, priority=9) for index in range(count // 2)]
    )


@case(300)
async def extended_resources(sim: Simulation, count: int) -> None:
    """Each node has a resource of its own, which one pod wants."""
    await sim.client.create(*nodes(count, {"cpu": 4}, lambda index: {f"example.com/r{index}": 1}))
    await sim.client.create(
        *(pods(f"p{index}", 1, {f"example.com/r{index}": 1}, lone=True)[0] for index in range(count))
    )
    await settle(sim)


@case(3)
async def idle_days(sim: Simulation, count: int) -> None:
    await sim.client.create(*nodes(300, {"cpu": 4}), *pods("huge", 1, {"cpu": 5}, lone=True))
    await settle(sim, count * 86400, waiting=1)


@case(100)
async def drain(sim: Simulation, count: int) -> None:
    """Apps arrive one by one, each with a budget, and each then has a pod evicted."""
    await sim.client.create(*nodes(100, {"cpu": 1000}))
    for index in range(count):
        members = pods(f"app{index}", 4, {"cpu": 1}, lone=True)
        await sim.client.create(budget(f"app{index}"), *members)
        await asyncio.sleep(0.2)
        key = f"default/{members[0]['metadata']['name']}"
        await sim.client.write([Operation(verb=Operation.EVICT, resource=resources.PODS, key=key)])
    await settle(sim)


async def run_job(sim: Simulation, completions: int, parallelism: int, annotations: dict[str, str]) -> None:
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "worker"}]}
    job = {
        "completions": completions,
        "parallelism": parallelism,
        "completionMode": "Indexed",
        "template": {"metadata": {"annotations": annotations}, "spec": spec},
    }
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": job}
    await sim.client.create(*nodes(20, {"cpu": 64}), manifest)


async def expect_status(sim: Simulation, resource: str, name: str, field: str, value: int) -> None:
    found = (await sim.client.get(resource, name))["status"].get(field)
    if found != value:
        raise RuntimeError(f"{name} has {field} {found}, where it should have {value}")


@case(200)
async def long_job(sim: Simulation, count: int) -> None:
    """A Job runs `count` pods, four at a time."""
    await run_job(sim, count, 4, {RUN_FOR: "1s"})
    await settle(sim, count)
    await expect_status(sim, resources.JOBS, "job", "succeeded", count)


@case(400)
async def wide_job(sim: Simulation, count: int) -> None:
    """A Job's `count` pods run at once, and end in any order, twenty a second."""
    await run_job(sim, count, count, {})
    await settle(sim)
    for key in Random(0).sample(sorted(await sim.client.list_json(resources.PODS)), count):
        await sim.client.write([operations.set_status(resources.PODS, key, {"phase": "Succeeded"})])
        await asyncio.sleep(0.05)
    await settle(sim)
    await expect_status(sim, resources.JOBS, "job", "succeeded", count)


@case(400)
async def volcano_gang_pod_by_pod(sim: Simulation, count: int) -> None:
    """Unlike Kubernetes' own PodGroup, this one has a status that counts its pods."""
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "gang"}}
    await sim.client.create(*nodes(100, {"cpu": 1000}), group | {"spec": {"minMember": count}})
    for manifest in pods("gang", count, {"cpu": 1}, lone=True):
        manifest["metadata"]["annotations"] = {VOLCANO_ANNOTATIONS[0]: "gang"}
        await sim.client.create(manifest)
        await asyncio.sleep(0.05)
    await settle(sim)
    await expect_status(sim, resources.VOLCANO_GROUPS, "gang", "running", count)


@case(500)
async def node_reports(sim: Simulation, count: int) -> None:
    """A tenth of `count` nodes are lost, while each node gets a new label in turn."""
    await sim.client.create(*nodes(count, {"cpu": 64}))
    await sim.faults.inject(LoseNodes(node="n*0"))
    for index in range(count):
        await sim.client.patch(resources.NODES, f"n{index}", {"metadata": {"labels": {"probe": "done"}}})
        await asyncio.sleep(0.1)
    await settle(sim)


def cpu_s(run: Case, size: int) -> float:
    async def measure() -> float:
        async with Simulation(without_heartbeats(parse_config({"nodePools": []}, "the benchmark"))) as sim:
            started_s = time.process_time()
            await run(sim, size)
            return time.process_time() - started_s

    _empty_caches()
    gc.collect()
    with lazy_collection():
        return run_virtual(measure())


def mean_cpu_s(run: Case, size: int, repeats: int) -> tuple[float, float]:
    """At the size and at ten times that.

    Five small runs stand on each side of a large one, so both sizes see the machine's slow and fast spells
    alike. The best of a few short runs would catch a fast spell that no long run fits into.
    """
    spent: dict[int, list[float]] = {1: [], 10: []}
    for times in [1, 1, 1, 1, 1, 10, 1, 1, 1, 1, 1] * repeats:
        spent[times].append(cpu_s(run, size * times))
    return fmean(spent[1]), fmean(spent[10])


def _empty_caches() -> None:
    """Otherwise a small run finds every object parsed by the run before it, and a large one does not."""
    for item in gc.get_objects():
        if type(item) is type(_SOME_CACHE):
            item.cache_clear()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    parser.add_argument("--repeats", type=int, default=2, help="runs at the large size (default: 2)")
    options = parser.parse_args()
    print("| Case | Input | CPU | At ten times the input | Ratio |\n| --- | --- | --- | --- | --- |")
    worst = 0.0
    for name in options.cases:
        run, size = CASES[name]
        cpu_s(run, max(size // 4, 2) * 2)  # Imports are not the cost in question.
        small, large = mean_cpu_s(run, size, options.repeats)
        worst = max(worst, large / small)
        print(f"| `{name}` | {size:,} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())
