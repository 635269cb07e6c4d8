"""`muster schedule`."""

import asyncio
import gc
import logging
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from muster.cli.typer_app import new_app
from muster.inputs.cluster_config import load_config
from muster.inputs.documents import brief, load_document
from muster.kube import second_scheduler
from muster.kube.credentials import Credentials, load_credentials
from muster.kube.rest import connect
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput

app = new_app()

_LEASE = re.compile(r"[a-z0-9][-a-z0-9]{0,62}/[a-z0-9][-a-z0-9.]{0,252}")


@app.command()
def schedule(
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Leave it out in a pod, to use its service account.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current context.")
    ] = None,
    config_file: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Settings, as in cluster.yaml.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="The Lease that elects the active copy.")
    ] = "kube-system/muster",
    lease_duration: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3600, help="How long a silent copy keeps the Lease.")
    ] = 15,
) -> None:
    """Schedule the pods of a real Kubernetes cluster whose schedulerName is `muster`."""
    if not _LEASE.fullmatch(lease):
        raise BadInput(f"--lease: invalid value {brief(lease)}: expected NAMESPACE/NAME")
    if kubeconfig is not None and not isinstance(load_document(kubeconfig), dict):
        raise BadInput(f"{kubeconfig}: is not a kubeconfig")
    config = second_scheduler.for_real_cluster(load_config(config_file))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    gc.freeze()
    gc.set_threshold(50_000)  # What is allocated either dies by its reference count or lives long.
    uvloop.run(_run(partial(load_credentials, kubeconfig, context), config, lease, lease_duration))


async def _run(load: Callable[[], Credentials], config: ClusterConfig, lease: str, duration_s: int) -> None:
    async with connect(load) as rest:
        work = asyncio.create_task(second_scheduler.serve(rest, config, lease, duration_s))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        with suppress(asyncio.CancelledError):
            await work
