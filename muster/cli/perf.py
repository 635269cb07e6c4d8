"""`muster perf`."""

import asyncio
import gc
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import psutil
import typer

from muster.cli.options import Json
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.cli.typer_app import new_app
from muster.client.client import Client
from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.kueue.generator import Generator, is_kueue_file, read_generator
from muster.experiments.perf.kueue.objects import cluster_config as kueue_config
from muster.experiments.perf.kueue.results import Ranges, load_ranges
from muster.experiments.perf.kueue.runner import Runner as KueueRunner
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload, workload_names
from muster.inputs.cluster_config import load_config
from muster.inputs.documents import brief, load_document, parse_documents
from muster.runtime.errors import ClusterFailed
from muster.runtime.host import role_of
from muster.runtime.launcher import StateDir, launch
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError, BadInput

app = new_app()

T = TypeVar("T")
_CpuReader = Callable[[], dict[str, float]]
_Work = Callable[[Client, _CpuReader, Callable[[str], None]], Awaitable[T]]


@app.command()
def perf(
    suite: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A scheduler_perf config, or Kueue's generator.yaml.")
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
        float, typer.Option(metavar="SECONDS", min=0, help="How long to wait for pods that do not start.")
    ] = 600.0,
    ranges: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Kueue's rangespec.yaml: exit with 1 outside it.")
    ] = None,
) -> None:
    """Run a scheduler_perf workload, or Kueue's benchmark, on a new cluster of real processes."""
    if is_kueue_file(document := load_document(suite)):
        generator = read_generator(document, suite)
        if name or params:
            raise BadInput(f"{suite}: Kueue's generator file is one workload, with no name and no parameters")
        config = kueue_config(generator, load_config(config_file), agents=agents)
        _check_is_new(state)
        _run_kueue(suite, generator, config, state, timeout, ranges, as_json)
        return
    if ranges is not None:
        raise BadInput(f"--ranges: needs Kueue's generator file, and {suite} is none")
    if name is None:
        names = workload_names(suite)
        print_json(names) if as_json else print("\n".join(names))
        return
    workload = load_workload(suite, name, dict(map(_parse_param, params or ())))
    config = workload.cluster_config(load_config(config_file), agents=agents)
    runner = Runner(workload, kubelets=agents, timeout_s=timeout)
    _check_is_new(state)
    if ignored := workload.ignored_gates():
        print(f"note: these feature gates change nothing in Muster: {', '.join(ignored)}", file=sys.stderr)
    result = {"workload": name} | asyncio.run(_measure(runner, config, state))
    print_json(result) if as_json else _print_summary(result)


def _parse_param(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if len(values := parse_documents(value, f"--param {key}")) != 1:
        raise BadInput(f"--param: invalid value {brief(text)}: expected KEY=VALUE")
    return key, values[0]


def _check_is_new(state: Path | None) -> None:
    if state is not None and StateDir(state).database.exists():
        raise BadInput(f"--state {state}: already holds a cluster's data, and a workload needs a new cluster")


async def _on_new_cluster(config: ClusterConfig, state: Path | None, work: _Work[T]) -> tuple[T, int]:
    """What `work` returns, and the cluster's memory in bytes."""
    async with AsyncExitStack() as stack:
        report = stack.enter_context(progress("Starting the cluster"))
        cluster = await stack.enter_async_context(launch(config, state))
        pids = cluster.pids()
        processes = {name: psutil.Process(pid) for name, pid in pids.items()}
        gc.disable()  # The run is short, and makes next to no cycles.
        stack.callback(gc.enable)
        outcome = await work(cluster.client, partial(_cpu_s, processes), report)
        if cluster.pids() != pids:
            raise ClusterFailed("a component crashed during the run; keep its log with --state DIR")
        return outcome, cluster.memory_bytes()


def _run_kueue(
    path: Path,
    generator: Generator,
    config: ClusterConfig,
    state: Path | None,
    timeout_s: float,
    ranges_path: Path | None,
    as_json: bool,
) -> None:
    async def work(client: Client, cpu_s: _CpuReader, report: Callable[[str], None]) -> dict[str, Any]:
        before_s = cpu_s()
        runner = KueueRunner(generator, client, kubelets=config.node_agents > 0, timeout_s=timeout_s)
        result = (await runner.run(report)).to_plain(generator)
        used_s = {role: round(after_s - before_s[role], 3) for role, after_s in cpu_s().items()}
        rate = _rate(result["pods"], result["seconds"])
        return result | {"pods_per_s": rate, "client_cpu_s": used_s.pop("client"), "cpu_s": used_s}

    ranges = Ranges() if ranges_path is None else load_ranges(ranges_path, generator)
    try:
        measured, memory_bytes = asyncio.run(_on_new_cluster(config, state, work))
    except ApiError as error:
        if error.code >= 500:
            raise
        raise BadInput(f"{path}: {error.message}") from None
    misses = list(ranges.misses(measured))
    result = {"workload": str(path)} | measured | {"memory_bytes": memory_bytes, "out_of_range": misses}
    print_json(result) if as_json else _print_kueue_summary(result)
    raise typer.Exit(1 if misses else 0)


async def _measure(runner: Runner, config: ClusterConfig, state: Path | None) -> dict[str, Any]:
    measured, memory_bytes = await _on_new_cluster(
        config, state, lambda client, cpu_s, report: runner.run(MusterBackend(client, config), cpu_s, report)
    )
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
    _print_costs(result)


def _print_kueue_summary(result: dict[str, Any]) -> None:
    print(printable(result["workload"]))
    print("  ended    {workloads:,} workloads of {pods:,} pods in {seconds:.2f} s".format_map(result))
    for name, queues in result["queue_classes"].items():
        if queues["use"] is not None:
            print(f"  use      {queues['use']:.1%} of the nominal quota of {name}")
    _print_costs(result)
    print()
    rows = [
        [name, f"{it['workloads']:,}", f"{it['mean_time_to_admission_s']:.2f} s", f"{it['evictions']:,}"]
        for name, it in result["workload_classes"].items()
    ]
    print_table(["CLASS", "WORKLOADS", "MEAN TIME TO ADMISSION", "EVICTIONS"], rows)
    for miss in result["out_of_range"]:
        print(f"out of range: {miss}")


def _print_costs(result: dict[str, Any]) -> None:
    cpu_s = result["cpu_s"] | {"client": result["client_cpu_s"]}
    print(f"  CPU      {', '.join(f'{role} {used_s:.2f} s' for role, used_s in cpu_s.items())}")
    print(f"  memory   {result['memory_bytes'] / 2**20:,.0f} MiB")
