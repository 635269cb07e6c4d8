"""Runs a REST workload. The measured part is the same code for Muster and for Kubernetes."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

import msgspec

from benchmarks.cases import Run
from benchmarks.kube_backend import until_idle
from benchmarks.light_client import light_client
from benchmarks.rest_workloads import CHURN_INTERVAL_S, MEASURED, Request, RestWorkload
from muster.experiments.perf.backend import Backend
from muster.kube.credentials import Credentials
from muster.kube.rest import Rest, connect, path_of
from muster.runtime.errors import ClusterFailed
from muster_core.model.resources import BY_KIND, Manifest, Resource
from muster_core.rpc.batches import batches

_TIMEOUT_S = 600.0
_SETUP_BATCH = 1000
_CHURN_LEAD_S = 1.0
_REWATCH_AFTER_S = 0.05
_PODS = f"/api/v1/namespaces/{MEASURED}/pods"


class _Metadata(msgspec.Struct, gc=False):
    name: str = ""  # An ERROR event holds a Status, and ends the watch.


class _Spec(msgspec.Struct, frozen=True, gc=False):
    nodeName: str = ""


class _Pod(msgspec.Struct, gc=False):
    metadata: _Metadata
    spec: _Spec = _Spec()


class _Event(msgspec.Struct, gc=False):
    object: _Pod


_decode_event = msgspec.json.Decoder(_Event).decode


class _Binds:
    """Follows a watch until it has shown every pod with a node."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self.unbound = {one["metadata"]["name"] for one in manifests if one["kind"] == "Pod"}
        self.watching, self.done = asyncio.Event(), asyncio.Event()

    async def follow(self, rest: Rest) -> None:
        """A server may end a watch. The next begins with every pod as it is, so no bind is missed."""
        while True:
            await rest.stream(f"{_PODS}?watch=1&resourceVersion=0", self._on_lines, _TIMEOUT_S)
            await asyncio.sleep(_REWATCH_AFTER_S)

    def _on_lines(self, lines: list[bytes]) -> None:
        self.watching.set()
        for line in lines:
            pod = _decode_event(line).object
            if pod.spec.nodeName:
                self.unbound.discard(pod.metadata.name)
        if not self.unbound:
            self.done.set()


async def run_rest(
    workload: RestWorkload, credentials: Credentials, setup: Backend, cpu_s: Callable[[], Mapping[str, float]]
) -> Run:
    """`setup` creates what is not timed. `cpu_s` reads the servers' CPU time so far, by role."""
    for (resource, namespace), manifests in groupby(workload.setup, _collection):
        for bodies in batches(map(msgspec.json.encode, manifests), len, _SETUP_BATCH):
            await setup.create(resource, namespace, bodies)
    await setup.settle()
    await until_idle(cpu_s)
    binds = _Binds(workload.measured)
    pods = len(binds.unbound)
    try:
        async with (
            asyncio.timeout(_TIMEOUT_S),
            connect(lambda: credentials, "muster-bench") as rest,
            light_client(credentials) as client,
            asyncio.TaskGroup() as tasks,
        ):
            requests = [client.post(_path(one), msgspec.json.encode(one)) for one in workload.measured]
            background = [tasks.create_task(binds.follow(rest))]
            await binds.watching.wait()
            if workload.churn is not None:
                background.append(tasks.create_task(_churn(rest, workload.churn)))
                await asyncio.sleep(_CHURN_LEAD_S)
            before_s, client_before_s, start_s = cpu_s(), time.process_time(), time.monotonic()
            await client.send(requests)
            await binds.done.wait()
            seconds, client_s = time.monotonic() - start_s, time.process_time() - client_before_s
            used_s = {role: round(now_s - before_s[role], 3) for role, now_s in cpu_s().items()}
            for task in background:
                task.cancel()
    except TimeoutError:
        raise ClusterFailed(f"{len(binds.unbound):,} pods were not bound in {_TIMEOUT_S:g} s") from None
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise ClusterFailed(f"a request failed: {error}") from group
    return Run(pods, round(seconds, 4), used_s, round(client_s, 3))


def _collection(manifest: Manifest) -> tuple[Resource, str]:
    return BY_KIND[manifest["apiVersion"], manifest["kind"]], manifest["metadata"].get("namespace", "")


def _path(manifest: Manifest) -> str:
    resource, namespace = _collection(manifest)
    return path_of(resource, manifest["apiVersion"].rpartition("/")[2], f"{namespace}/")


async def _churn(rest: Rest, ticks: Iterator[Sequence[Request]]) -> None:
    """Keeps its pace however slowly the server answers."""
    start_s = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for tick, requests in enumerate(ticks):
            await asyncio.sleep(start_s + tick * CHURN_INTERVAL_S - time.monotonic())
            for request in requests:
                tasks.create_task(rest.request(*request))
