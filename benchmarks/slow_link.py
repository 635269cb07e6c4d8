"""Times one gang under `muster schedule` and kube-scheduler, each a long round trip from kube-apiserver."""

import argparse
import asyncio
import signal
import statistics
import sys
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
from muster.kube.rest import Rest, connect, path_of
from muster_core.model.dialects.kueue import KUEUE_COUNT, KUEUE_LABEL
from muster_core.model.pod import decode_pod
from muster_core.model.resources import LEASES, NODES, PODS, RESOURCES
from muster_core.rpc.clock import Signal
from muster_core.rpc.informer import Change

_PATIENCE_S = 120
_REST_S = 3.0  # so that kube-scheduler's rate limiter is full again
_WAITING = "the scheduler's start, with the pods waiting"
_ARRIVING = "the first pod's creation, with the scheduler running"

_kube_scheduler = partial(kube_scheduler, json_client=False, leaderElection={"leaderElect": True})
_Start = Callable[[Path, Path], AbstractContextManager[Program]]
_SIDES: dict[str, tuple[str, _Start]] = {
    "muster schedule": ("muster", muster_scheduler),
    "kube-scheduler": ("default-scheduler", partial(_kube_scheduler, rate_limited=True)),
    "kube-scheduler, 5,000 requests/s": ("default-scheduler", _kube_scheduler),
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


class _Client:
    """Creates gangs and sees them bound, from beside the server."""

    def __init__(self, rest: Rest, scheduler_name: str) -> None:
        self.backend = KubeBackend(rest, dict, scheduler_name)
        self._bound: set[str] = set()
        self._changed = Signal()

    def note(self, changes: list[Change]) -> None:
        self._bound.update(key for _, key, data, _ in changes if decode_pod(data).node)
        self._changed.notify()

    async def create(self, name: str, size: int) -> None:
        await self.backend.create(RESOURCES[PODS], "default", _gang(name, size))

    async def wait_until_bound(self, count: int) -> None:
        async with asyncio.timeout(_PATIENCE_S):
            while len(self._bound) < count:
                await self._changed.wait()

    async def delete_all(self) -> None:
        await self.backend.delete(RESOURCES[PODS], list(self._bound))


async def _time_gang(
    client: _Client, start: Callable[[], AbstractContextManager[Program]], size: int, case: str
) -> float:
    await (client.create("gang", size) if case == _WAITING else client.create("probe", 1))
    started_s = time.monotonic()
    with start():
        await client.wait_until_bound(size if case == _WAITING else 1)
        if case == _ARRIVING:
            await asyncio.sleep(_REST_S)
            started_s = time.monotonic()
            await client.create("gang", size)
            await client.wait_until_bound(1 + size)
        seconds = time.monotonic() - started_s
    await client.delete_all()
    return seconds


async def _measure(
    plane: ControlPlane, directory: Path, options: argparse.Namespace
) -> dict[tuple[str, str], list[float]]:
    times: dict[tuple[str, str], list[float]] = {
        (case, side): [] for case in (_WAITING, _ARRIVING) for side in _SIDES
    }
    async with (
        connect(partial(load_credentials, plane.kubeconfig)) as rest,
        distant(plane.url, options.round_trip) as url,
    ):
        far = directory / "far.kubeconfig"
        far.write_text(plane.kubeconfig.read_text().replace(plane.url, url))
        await KubeBackend(rest, dict, "").create(
            RESOURCES[NODES], "", [_node(i) for i in range(options.pods)]
        )
        for case, side in [*times] * options.repeats:
            scheduler_name, start = _SIDES[side]
            client = _Client(rest, scheduler_name)
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(client.backend.watch_pods(client.note))
                times[case, side].append(
                    await _time_gang(client, partial(start, directory, far), options.pods, case)
                )
                watching.cancel()
            print(f"{side}, from {case}: {times[case, side][-1]:.2f} s", file=sys.stderr)
            await rest.request("DELETE", path_of(RESOURCES[LEASES], key="kube-system/"))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_link", description=__doc__)
    parser.add_argument("--pods", type=int, default=120, metavar="N", help="default: 120")
    parser.add_argument("--round-trip", type=float, default=0.3, metavar="SECONDS", help="default: 0.3")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default: 3")
    options = parser.parse_args()
    if options.pods < 1 or options.repeats < 1 or options.round_trip < 0:
        parser.error("--pods and --repeats must be at least 1, and --round-trip at least 0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the control plane is stopped
    with tempfile.TemporaryDirectory() as directory, ControlPlane(Path(directory)) as plane:
        times = asyncio.run(_measure(plane, Path(directory), options))
    print("| From | Scheduler | Median | Runs |\n| --- | --- | --- | --- |")
    for (case, side), runs in times.items():
        each = ", ".join(f"{run:.2f}" for run in runs)
        print(f"| {case} | {side} | {statistics.median(runs):.2f} s | {each} |")


if __name__ == "__main__":
    main()
