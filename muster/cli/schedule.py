"""`muster schedule`."""

import gc
from typing import Annotated

import typer

from muster.cli.options import DEFAULT_LEASE, ConfigFile, Kubeconfig, KubeContext, Lease
from muster.cli.real_cluster import check_lease, run_connected, until_signal
from muster.cli.typer_app import new_app
from muster.inputs.cluster_config import load_config
from muster.kube.dry_run import serve_dry_run
from muster.kube.endpoints import parse_address
from muster.kube.rest import Rest
from muster.kube.second_scheduler import for_real_cluster, serve

app = new_app()


@app.command()
def schedule(
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config_file: ConfigFile = None,
    lease: Lease = DEFAULT_LEASE,
    lease_duration: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3600, help="How long a silent copy keeps the Lease.")
    ] = 15,
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="For /metrics, /healthz and /readyz. Port 0 is a free one, and :PORT is every address.",
            show_default=True,
        ),
    ] = "127.0.0.1:0",
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Write nothing: log what Muster would do with every pending pod."),
    ] = False,
) -> None:
    """Schedule the pods of a real Kubernetes cluster whose schedulerName is `muster`."""
    check_lease(lease)
    address = parse_address(listen)
    config = for_real_cluster(load_config(config_file))
    gc.freeze()
    gc.set_threshold(50_000)  # What is allocated either dies by its reference count or lives long.

    async def work(rest: Rest) -> None:
        if dry_run:
            await until_signal(serve_dry_run(rest, config, address))
        else:
            await until_signal(serve(rest, config, lease, lease_duration, listen=address))

    run_connected(kubeconfig, context, work, read_only=dry_run)
