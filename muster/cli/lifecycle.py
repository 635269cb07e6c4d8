"""`muster up`, `down` and `status`."""

import asyncio
import shlex
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from muster.cli.options import DEFAULT_STATE, Json, State
from muster.cli.terminal import print_json, print_table, print_warning, progress
from muster.cli.typer_app import new_app
from muster.client.items import Item
from muster.inputs.cloud_topology import with_cloud_levels
from muster.inputs.cluster_config import load_config, parse_config
from muster.runtime import launcher
from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher import Cluster, StateDir
from muster.web.address import page_address
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.rpc.transport import APISERVER

app = new_app()

_DEFAULT_CONFIG = Path("cluster.yaml")


@app.command()
def up(
    config_file: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            metavar="FILE",
            help="Default: ./cluster.yaml, else the settings of the last start, else the built-in ones.",
        ),
    ] = None,
    state: State = DEFAULT_STATE,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once the cluster is ready.")] = False,
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Spread the components over this Ray cluster.")
    ] = None,
    dump: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DUMP", help="Start from `kubectl get all,nodes -A -o yaml`, not from pools."
        ),
    ] = None,
) -> None:
    """Start a cluster, or reopen the one in the state directory."""
    directory = StateDir(state)
    config, origin = _choose_config(config_file, directory)
    items: list[Item] = []
    if dump is not None:
        config, items = _read_dump(dump, config, directory)
    asyncio.run(_up(config, origin, directory, detach, ray_address, items))


def _read_dump(dump: Path, config: ClusterConfig, state: StateDir) -> tuple[ClusterConfig, list[Item]]:
    from muster.client.manifests import read_items  # slow to import, and seldom needed
    from muster.experiments.scenario.checks import check_items

    if state.database.exists():
        raise BadInput(f"--from: {state} holds another cluster's data; use a new --state, or `muster apply`")
    items = read_items([dump])
    check_items(items)
    return with_cloud_levels(replace(config, node_pools=[]), (item.manifest for item in items)), items


async def _load(cluster: Cluster, items: list[Item]) -> None:
    if items:
        from muster.client.manifests import apply_items

        await apply_items(cluster.client, items, print_warning)


def _choose_config(path: Path | None, state: StateDir) -> tuple[ClusterConfig, str]:
    """The settings, and where they come from."""
    if path is None and _DEFAULT_CONFIG.exists():
        path = _DEFAULT_CONFIG
    if path is None and (last := state.saved().config) is not None:
        return parse_config(last, f"the settings saved in {state}"), "those of the last start"
    return load_config(path), "built in" if path is None else str(path)


async def _up(
    config: ClusterConfig,
    origin: str,
    state: StateDir,
    detach: bool,
    ray_address: str | None,
    items: list[Item],
) -> None:
    if detach:
        with progress("Starting the cluster") as show:
            await launcher.start_detached(config, str(state), ray_address, on_progress=show)
        async with launcher.connect(str(state)) as cluster:
            await _load(cluster, items)
            await _print_ready(cluster, origin, f"`{state.command('down')}`")
        return
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, task.cancel)
    try:
        async with AsyncExitStack() as stack:
            with progress("Starting the cluster") as show:
                starting = launcher.launch(config, str(state), ray_address=ray_address, on_progress=show)
                cluster = await stack.enter_async_context(starting)
            await _load(cluster, items)
            await _print_ready(cluster, origin, "Ctrl-C")
            await cluster.wait_stopped()
            if not state.stop_file.exists():
                raise ClusterFailed(f"the cluster ended unexpectedly; see {state.log('supervisor')}")
    except asyncio.CancelledError:
        task.uncancel()
    print(f"Stopped. The data stays in {state}.")


async def _print_ready(cluster: Cluster, origin: str, how_to_stop: str) -> None:
    state = cluster.state
    nodes = (await cluster.client.inspect(APISERVER, timeout_s=30))["objects"].get("nodes", 0)
    # Parsed, so that pools which an earlier release saved get today's defaults.
    if (
        parse_config({"nodePools": state.saved().node_pools}, str(state)).node_pools
        != cluster.config.node_pools
    ):
        print(
            f"note: nodePools differs from the first start in {state}, whose nodes are kept; "
            "use `muster apply` or a new --state to change them",
            file=sys.stderr,
        )
    print(f"The cluster is ready, with {nodes:,} nodes. Stop it with {how_to_stop}.")
    print(f"  settings    {origin}")
    print(f"  API server  {cluster.url}")
    print(f"  live page   {page_address(cluster.url, state.token())}")
    print(f"  kubectl     export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}", flush=True)


@app.command()
def down(state: State = DEFAULT_STATE) -> None:
    """Stop the cluster. Its data stays, and `up` reopens it."""
    stopped = launcher.stop(state)
    print(f"Stopped. The data stays in {state}." if stopped else f"No cluster is running in {state}.")


@app.command()
def status(state: State = DEFAULT_STATE, as_json: Json = False) -> None:
    """Show the cluster's processes and what they are doing."""
    report = asyncio.run(_status(state))
    if as_json:
        print_json(report)
        return
    print(f"API server  {report['server']}\nkubeconfig  {report['kubeconfig']}")
    print(f"live page   {report['page']}\n")
    rows = [
        [*(str(one[key]) for key in ("name", "host", "pid", "restarts", "state")), _summary(one["status"])]
        for one in report["components"]
    ]
    print_table(["NAME", "HOST", "PID", "RESTARTS", "STATE", "DETAIL"], rows)
    if report["problem"]:
        print(f"\nproblem: {report['problem']}")


async def _status(state: Path) -> dict[str, Any]:
    async with launcher.connect(state) as cluster:
        statuses = await cluster.statuses()
        components = [
            {
                "name": name,
                "role": name.partition("-")[0],
                "pid": member.process.pid if member.process else None,
                "host": member.host,
                "port": member.port,
                "restarts": member.restarts,
                "state": _state_of(statuses[name]),
                "status": statuses[name],
            }
            for name, member in cluster.members().items()
        ]
        return {
            "server": cluster.url,
            "kubeconfig": str(cluster.kubeconfig),
            "page": page_address(cluster.url, cluster.state.token()),
            "components": components,
            "problem": cluster.state.problem() or None,
        }


def _state_of(answer: dict[str, Any] | None) -> str:
    if answer is None:
        return "no answer"
    return "ready" if answer.get("ready") else "starting"


def _summary(answer: dict[str, Any] | None) -> str:
    counts = (answer or {}).get("objects") or answer or {}
    return ", ".join(f"{key.partition('.')[0]} {n:,}" for key, n in counts.items() if type(n) is int)
