"""Times one gang under `muster schedule` and kube-scheduler, each a long round trip from kube-apiserver."""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.control_plane import ControlPlane, Program, kube_scheduler, muster_scheduler
from benchmarks.kube_backend import KubeBackend
from benchmarks.proxy import distant
from muster.kube.credentials import load_credentials
from muster.kube.rest import Rest, connect
from muster_core.model.group import KUEUE_COUNT
from muster_core.model.pod import KUEUE_LABEL, decode_pod
from muster_core.model.resources import NODES, PODS, RESOURCES
from muster_core.rpc.clock import Signal
from muster_core.rpc.informer import Change

_PATIENCE_S = 120
_REST_S = 3.0  # so that kube-scheduler's rate limiter is full again

_Start = Callable[[Path, Path], AbstractContextManager[Program]]
_SIDES: dict[str, tuple[str, _Start]] = {
    "muster schedule": ("muster", muster_scheduler),
    "kube-scheduler": ("default-scheduler", partial(kube_scheduler, json_client=False, rate_limited=True)),
    "kube-scheduler, 5,000 requests/s": ("default-scheduler", partial(kube_scheduler, json_client=False)),
}


def _node(index: int) -> bytes:
    room = {"cpu": "8", "memory": "64Gi", "pods": "110"}
    return msgspec.json.encode({"metadata": {"name": f"n{index}"}, "status": {"capacity": room}})


def _gang(name: str, size: int) -> list[bytes]:
    marks = {"labels": {KUEUE_LABEL: name}, "annotations": {KUEUE_COUNT: str(size)}}
    spec = {"containers": [{"name": "main", "image": "worker", "resources": {"requests": {"cpu": "4"}}}]}
    return [
        msgspec.json.encode({"metadata": {"name": f"{name}-{i}"} | marks, "spec": spec}) for i in range(size)
    ]


async def _time_gang(rest: Rest, scheduler_name: str, size: int) -> float:
    """From the first create to the last bind, as a client beside the server sees them."""
    backend, bound, changed = KubeBackend(rest, dict, scheduler_name), set[str](), Signal()

    def note(changes: list[Change]) -> None:
        bound.update(key for _, key, data, _ in changes if decode_pod(data).node)
        changed.notify()

    async def place(name: str, count: int) -> float:
        started_s, before = time.monotonic(), len(bound)
        await backend.create(RESOURCES[PODS], "default", _gang(name, count))
        while len(bound) < before + count:
            await changed.wait()
        return time.monotonic() - started_s

    async with asyncio.timeout(_PATIENCE_S), asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(backend.watch_pods(note))
        await place("first", 1)  # The scheduler has started.
        await asyncio.sleep(_REST_S)
        seconds = await place("gang", size)
        watching.cancel()
    await backend.delete(RESOURCES[PODS], list(bound))
    return seconds


async def _measure(
    plane: ControlPlane, directory: Path, options: argparse.Namespace
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {side: [] for side in _SIDES}
    async with (
        connect(partial(load_credentials, plane.kubeconfig)) as rest,
        distant(plane.url, options.round_trip) as url,
    ):
        far = directory / "far.kubeconfig"
        far.write_text(plane.kubeconfig.read_text().replace(plane.url, url))
        await KubeBackend(rest, dict, "").create(
            RESOURCES[NODES], "", [_node(i) for i in range(options.pods)]
        )
        for _ in range(options.repeats):
            for side, (scheduler_name, start) in _SIDES.items():
                with start(directory, far) as program:
                    times[side].append(await _time_gang(rest, scheduler_name, options.pods))
                    program.process.terminate()  # Muster gives up its Lease, through the proxy.
                    await asyncio.to_thread(program.process.wait, _PATIENCE_S)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_link", description=__doc__)
    parser.add_argument("--pods", type=int, default=120, metavar="N", help="default: 120")
    parser.add_argument("--round-trip", type=float, default=0.3, metavar="SECONDS", help="default: 0.3")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default: 3")
    options = parser.parse_args()
    if options.pods < 1 or options.repeats < 1 or options.round_trip < 0:
        parser.error("--pods and --repeats must be at least 1, and --round-trip at least 0")
    with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
        times = asyncio.run(_measure(plane, Path(directory), options))
    print("| Scheduler | Median | Runs |\n| --- | --- | --- |")
    for side, runs in times.items():
        print(f"| {side} | {statistics.median(runs):.2f} s | {', '.join(f'{run:.2f}' for run in runs)} |")


if __name__ == "__main__":
    main()
