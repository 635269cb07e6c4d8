"""`muster record`."""

from pathlib import Path
from typing import Annotated

import typer

from muster.cli.options import DEFAULT_LEASE, ConfigFile, Kubeconfig, KubeContext, Lease
from muster.cli.real_cluster import check_lease, run_connected, until_signal
from muster.cli.typer_app import new_app
from muster.inputs.cluster_config import load_config
from muster.inputs.documents import brief
from muster.kube.recording.recorder import Recorder
from muster.kube.rest import Rest
from muster.kube.second_scheduler import for_real_cluster
from muster_core.model.errors import BadInput
from muster_core.model.times import parse_duration

app = new_app()


@app.command()
def record(
    history: Annotated[
        Path, typer.Argument(metavar="HISTORY", help="The file to write, compressed if it ends in .gz.")
    ],
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    config_file: ConfigFile = None,
    lease: Lease = DEFAULT_LEASE,
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="TIME", help="Such as 10m. Default: until SIGINT or SIGTERM."),
    ] = None,
) -> None:
    """Record what happens on a real Kubernetes cluster, for `muster check`. It needs only read rights."""
    check_lease(lease)
    try:
        duration_s = None if duration is None else parse_duration(duration)
    except ValueError:
        raise BadInput(
            f"--for: invalid value {brief(duration)}: expected a time such as 90s or 10m"
        ) from None
    config = for_real_cluster(load_config(config_file))

    async def work(rest: Rest) -> None:
        await until_signal(Recorder(rest, config, lease, history).run(duration_s))

    run_connected(kubeconfig, context, work, read_only=True)
