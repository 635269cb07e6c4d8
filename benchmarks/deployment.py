"""From one apply to the last pod Running: a Deployment, or the same pods sent in batches."""

import asyncio
import time
from collections.abc import Callable, Mapping

from benchmarks.cases import DEPLOYMENT, DIRECT_PODS, Run
from benchmarks.kube_backend import until_idle
from benchmarks.rest_workloads import MEASURED, plain
from muster.client.client import Client
from muster.runtime.errors import ClusterFailed
from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.resources import Manifest
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import Transport

_TIMEOUT_S = 600.0
_PAUSE_S = 0.02
_LABELS = {"app": "web"}
_mentions_running = mentioning("Running")
# A ReplicaSet's pods are spread by default. So are a Service's, which makes the work of both runs the same.
_SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "web", "namespace": MEASURED},
    "spec": {"selector": _LABELS},
}


def _deployment_of(pods: list[Manifest]) -> Manifest:
    template = {"metadata": {"labels": _LABELS}, "spec": pods[0]["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": MEASURED},
        "spec": {"replicas": len(pods), "selector": {"matchLabels": _LABELS}, "template": template},
    }


async def run_deployment(
    transport: Transport, scale: float, cpu_s: Callable[[], Mapping[str, float]], case: str
) -> Run:
    client, workload = Client(transport), plain(scale)
    pods, running, done = workload.measured, set[str](), asyncio.Event()
    for pod in pods:
        pod["metadata"]["labels"] = _LABELS

    def observe(changes: list[Change]) -> None:
        running.update(key for _, key, data, _ in changes if _mentions_running(data))
        if len(running) >= len(pods):
            done.set()

    await client.create(*workload.setup, *([_SERVICE] if case == DIRECT_PODS else []))
    await until_idle(cpu_s)
    informer = Informer(transport, [resources.PODS], observe, pause_s=_PAUSE_S, latest_only=True)
    try:
        async with asyncio.timeout(_TIMEOUT_S), asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(informer.run())
            await informer.reach(0)
            before_s, client_before_s, start_s = cpu_s(), time.process_time(), time.monotonic()
            await client.create(*([_deployment_of(pods)] if case == DEPLOYMENT else pods))
            await done.wait()
            seconds, client_s = time.monotonic() - start_s, time.process_time() - client_before_s
            used_s = {role: round(now_s - before_s[role], 3) for role, now_s in cpu_s().items()}
            watching.cancel()
    except TimeoutError:
        raise ClusterFailed(f"{len(pods) - len(running):,} pods did not run in {_TIMEOUT_S:g} s") from None
    return Run(len(pods), round(seconds, 4), used_s, round(client_s, 3))
