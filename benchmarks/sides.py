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

from benchmarks.cases import (
    CASES,
    DEPLOYMENT,
    DIRECT_PODS,
    KUBE_CONTROLLERS,
    REST_CASES,
    SUITE,
    UNSPREAD_PODS,
    Case,
    Run,
    Side,
)
from benchmarks.control_plane import ControlPlane, kube_controller_manager, muster_scheduler
from benchmarks.deployment import run_deployment
from benchmarks.kube_backend import KubeBackend
from benchmarks.rest_run import run_rest
from benchmarks.rest_workloads import RestWorkload
from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster.runtime.errors import ClusterFailed
from muster.runtime.host import role_of
from muster.runtime.launcher import launch
from muster_core.config import ClusterConfig

# Nothing but the machine limits the server.
_UNTHROTTLED = (
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
)


_Processes = dict[str, psutil.Process]  # by role


def measure(side: Side, name: str, scale: float) -> Run:
    with ExitStack() as stack:
        gc.disable()  # as `muster perf` does
        stack.callback(gc.enable)
        if side is Side.MUSTER and name in REST_CASES:
            return uvloop.run(_rest_on_muster(REST_CASES[name](scale)))
        if name in (DEPLOYMENT, DIRECT_PODS, UNSPREAD_PODS):
            return uvloop.run(_deployment(scale, name))
        if side is Side.MUSTER:
            return _on_muster(CASES[name], scale)
        kubeconfig, processes = _start_kubernetes(side, stack, KUBE_CONTROLLERS.get(name, []))
        scheduler_name = "muster" if side is Side.MIXED else "default-scheduler"
        return uvloop.run(_on_kubernetes(name, scale, kubeconfig, processes, scheduler_name))


def _cpu_s(processes: _Processes) -> dict[str, float]:
    return {role: sum(process.cpu_times()[:2]) for role, process in processes.items()}


def _on_muster(case: Case, scale: float) -> Run:
    command = [sys.executable, "-m", "muster", "perf", str(SUITE), case.workload, "--json"]
    command += [f"--param={name}={value}" for name, value in case.params(scale).items()]
    done = subprocess.run(command + ["--agents"] * case.agents, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ClusterFailed(f"muster perf {case.workload}: {done.stderr.strip()[-300:]}")
    return msgspec.json.decode(done.stdout, type=Run)


async def _rest_on_muster(workload: RestWorkload) -> Run:
    config = ClusterConfig(node_pools=[], node_agents=0)
    async with launch(config) as cluster:
        pids = cluster.pids()
        processes = {role_of(name): psutil.Process(pid) for name, pid in pids.items()}
        credentials, setup = load_credentials(cluster.kubeconfig), MusterBackend(cluster.client, config)
        try:
            return await run_rest(workload, credentials, setup, partial(_cpu_s, processes))
        except psutil.NoSuchProcess:
            raise ClusterFailed("a component crashed during the run") from None


async def _deployment(scale: float, name: str) -> Run:
    async with launch(ClusterConfig(node_pools=[], node_agents=1)) as cluster:
        processes = {role_of(name): psutil.Process(pid) for name, pid in cluster.pids().items()}
        return await run_deployment(cluster.transport, scale, partial(_cpu_s, processes), name)


def _start_kubernetes(side: Side, stack: ExitStack, controllers: list[str]) -> tuple[Path, _Processes]:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-bench-")))
    plane = ControlPlane(directory, scheduler=side is Side.KUBERNETES, flags=_UNTHROTTLED)
    programs = dict(stack.enter_context(plane).programs)
    if side is Side.MIXED:
        programs["scheduler"] = stack.enter_context(muster_scheduler(directory, plane.kubeconfig))
    if controllers:
        manager = kube_controller_manager(directory, plane.kubeconfig, *controllers)
        programs["controllers"] = stack.enter_context(manager)
    return plane.kubeconfig, {
        name.removeprefix("kube-"): psutil.Process(one.process.pid) for name, one in programs.items()
    }


async def _on_kubernetes(
    name: str, scale: float, kubeconfig: Path, processes: _Processes, scheduler_name: str
) -> Run:
    credentials, cpu_s = load_credentials(kubeconfig), partial(_cpu_s, processes)
    async with connect(lambda: credentials, "muster-bench") as rest:
        backend = KubeBackend(rest, cpu_s, scheduler_name)
        if name in REST_CASES:
            return await run_rest(REST_CASES[name](scale), credentials, backend, cpu_s)
        runner = Runner(load_workload(SUITE, CASES[name].workload, CASES[name].params(scale)))
        measured = await runner.run(backend, lambda: cpu_s() | {"client": time.process_time()})
    used_s = {role: round(seconds, 3) for role, seconds in measured.cpu_s.items()}
    return Run(
        pods=measured.pods,
        seconds=round(measured.seconds, 4),
        client_cpu_s=used_s.pop("client"),
        cpu_s=used_s,
        memory_bytes=sum(process.memory_info().rss for process in processes.values()),
    )
