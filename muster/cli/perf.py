"""`muster perf`."""

import asyncio
import gc
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer

from muster.cli.options import Json
from muster.cli.terminal import print_json, progress
from muster.cli.typer_app import new_app
from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload, workload_names
from muster.inputs.cluster_config import load_config
from muster.inputs.documents import brief, parse_documents
from muster.runtime.errors import ClusterFailed
from muster.runtime.host import role_of
from muster.runtime.launcher import StateDir, launch
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput

app = new_app()


@app.command()
def perf(
    suite: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A scheduler_perf performance-config.yaml.")
    ],
    name: Annotated[
        str | None, typer.Argument(metavar="CASE/WORKLOAD", help="Leave it out to list the workloads.")
    ] = None,
    agents: Annotated[bool, typer.Option("--agents", help="Run kubelets, so that pods start.")] = False,
    as_json: Json = False,
    config_file: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Cluster settings to start from.")
    ] = None,
    params: Annotated[
        list[str] | None, typer.Option("--param", metavar="KEY=VALUE", help="Override a workload parameter.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the data and logs in this new directory.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to wait for an opcode's pods.")
    ] = 600.0,
) -> None:
    """Run one of upstream's scheduler_perf workloads on a new cluster of real processes."""
    if name is None:
        names = workload_names(suite)
        print_json(names) if as_json else print("\n".join(names))
        return
    workload = load_workload(suite, name, dict(map(_parse_param, params or ())))
    config = workload.cluster_config(load_config(config_file), agents=agents)
    runner = Runner(workload, kubelets=agents, timeout_s=timeout)
    if state is not None and StateDir(state).database.exists():
        raise BadInput(f"--state {state}: already holds a cluster's data, and a workload needs a new cluster")
    if ignored := workload.ignored_gates():
        print(f"note: these feature gates change nothing in Muster: {', '.join(ignored)}", file=sys.stderr)
    result = {"workload": name} | asyncio.run(_measure(runner, config, state))
    print_json(result) if as_json else _print_summary(result)


def _parse_param(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if len(values := parse_documents(value, f"--param {key}")) != 1:
        raise BadInput(f"--param: invalid value {brief(text)}: expected KEY=VALUE")
    return key, values[0]


async def _measure(runner: Runner, config: ClusterConfig, state: Path | None) -> dict[str, Any]:
    async with AsyncExitStack() as stack:
        report = stack.enter_context(progress("Starting the cluster"))
        cluster = await stack.enter_async_context(launch(config, state))
        pids = cluster.pids()
        processes = {name: psutil.Process(pid) for name, pid in pids.items()}
        gc.disable()  # The run is short, and makes next to no cycles.
        stack.callback(gc.enable)
        measured = await runner.run(MusterBackend(cluster.client, config), partial(_cpu_s, processes), report)
        if cluster.pids() != pids:
            raise ClusterFailed("a component crashed during the run; keep its log with --state DIR")
        memory_bytes = cluster.memory_bytes()
    client_cpu_s = measured.cpu_s.pop("client", 0.0)
    result = {
        "pods": measured.pods,
        "seconds": round(measured.seconds, 4),
        "pods_per_s": _rate(measured.pods, measured.seconds),
        "cpu_s": {role: round(used_s, 3) for role, used_s in measured.cpu_s.items()},
        "client_cpu_s": round(client_cpu_s, 3),
        "memory_bytes": memory_bytes,
    }
    if config.node_agents:
        result["running_seconds"] = round(measured.running_seconds, 4)
        result["running_pods_per_s"] = _rate(measured.pods, measured.running_seconds)
    return result


def _rate(pods: int, seconds: float) -> float:
    return round(pods / seconds, 1) if seconds > 0 else 0.0


def _cpu_s(processes: dict[str, psutil.Process]) -> dict[str, float]:
    by_role: dict[str, float] = defaultdict(float, client=time.process_time())
    for name, process in processes.items():
        with suppress(psutil.NoSuchProcess):  # reported once the run is over
            times = process.cpu_times()
            by_role[role_of(name)] += times.user + times.system
    return by_role


def _print_summary(result: dict[str, Any]) -> None:
    print(result["workload"])
    print(
        f"  bound    {result['pods']:,} pods in {result['seconds']:.2f} s: {result['pods_per_s']:,.0f} pods/s"
    )
    if "running_seconds" in result:
        print(f"  running  in {result['running_seconds']:.2f} s: {result['running_pods_per_s']:,.0f} pods/s")
    cpu_s = result["cpu_s"] | {"client": result["client_cpu_s"]}
    print(f"  CPU      {', '.join(f'{role} {used_s:.2f} s' for role, used_s in cpu_s.items())}")
    print(f"  memory   {result['memory_bytes'] / 2**20:,.0f} MiB")
