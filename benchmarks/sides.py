"""Runs one case on one side, on a cluster of its own."""

import gc
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec
import psutil
import uvloop

from benchmarks.cases import SUITE, Case, Run, Side
from benchmarks.control_plane import ControlPlane, muster_scheduler
from benchmarks.kube_backend import KubeBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster.runtime.errors import ClusterFailed

# Nothing but the machine limits the server.
_UNTHROTTLED = (
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
)


def measure(side: Side, case: Case, scale: float) -> Run:
    if side is Side.MUSTER:
        return _on_muster(case, scale)
    runner = Runner(load_workload(SUITE, case.workload, case.params(scale)))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-bench-")))
        plane = ControlPlane(directory, scheduler=side is Side.KUBERNETES, flags=_UNTHROTTLED)
        programs = dict(stack.enter_context(plane).programs)
        if side is Side.MIXED:
            programs["scheduler"] = stack.enter_context(muster_scheduler(directory, plane.kubeconfig))
        processes = {
            name.removeprefix("kube-"): psutil.Process(one.process.pid) for name, one in programs.items()
        }
        gc.disable()  # as `muster perf` does
        stack.callback(gc.enable)
        name = "muster" if side is Side.MIXED else "default-scheduler"
        return uvloop.run(_on_kubernetes(runner, plane.kubeconfig, processes, name))


def _on_muster(case: Case, scale: float) -> Run:
    command = [sys.executable, "-m", "muster", "perf", str(SUITE), case.workload, "--json"]
    command += [f"--param={name}={value}" for name, value in case.params(scale).items()]
    done = subprocess.run(command + ["--agents"] * case.agents, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ClusterFailed(f"muster perf {case.workload}: {done.stderr.strip()[-300:]}")
    return msgspec.json.decode(done.stdout, type=Run)


async def _on_kubernetes(
    runner: Runner, kubeconfig: Path, processes: dict[str, psutil.Process], scheduler_name: str
) -> Run:
    def cpu_s() -> dict[str, float]:
        return {role: sum(process.cpu_times()[:2]) for role, process in processes.items()}

    async with connect(partial(load_credentials, kubeconfig), "muster-bench") as rest:
        backend = KubeBackend(rest, cpu_s, scheduler_name)
        measured = await runner.run(backend, lambda: cpu_s() | {"client": time.process_time()})
    used_s = {role: round(seconds, 3) for role, seconds in measured.cpu_s.items()}
    return Run(
        pods=measured.pods,
        seconds=round(measured.seconds, 4),
        client_cpu_s=used_s.pop("client"),
        cpu_s=used_s,
        memory_bytes=sum(process.memory_info().rss for process in processes.values()),
    )
