"""`muster explain`: why a pod or a group is where it is."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from muster.cli.options import DEFAULT_STATE, ConfigFile, Json, KubeContext, Namespace, State
from muster.cli.terminal import print_json, printable
from muster.cli.typer_app import new_app
from muster.client.explain import explain, in_words
from muster.inputs.cluster_config import load_config
from muster.runtime.launcher import connect
from muster_core.model.errors import BadInput

app = new_app()


@app.command("explain")
def command(
    invocation: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(metavar="KIND/NAME", help="A pod, a podgroup, a composite, a job or a podgroupset."),
    ],
    namespace: Namespace = "default",
    as_json: Json = False,
    state: State = DEFAULT_STATE,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read a real Kubernetes cluster instead of --state.")
    ] = None,
    context: KubeContext = None,
    config_file: ConfigFile = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read a file of `muster run` or `muster record`.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="In the history: 90s after its start, or a timestamp. Default: its end."
        ),
    ] = None,
) -> None:
    """Say why a pod or a group waits, or why it runs where it does."""
    target = "/".join(words)
    source = invocation.get_parameter_source("state")
    given = {
        "--state": source and source.name == "COMMANDLINE",
        "--kubeconfig": kubeconfig,
        "--history": history,
    }
    if len(named := [option for option, value in given.items() if value]) > 1:
        raise BadInput(f"{named[0]} and {named[1]} name two clusters: give one")
    if at is not None and history is None:
        raise BadInput("--at is for a history: give --history too")
    if history is not None and not context:
        from muster.experiments.explain import explain_history  # slow to import

        profiles_from = load_config(config_file) if config_file else None
        found = explain_history(history, at, target, namespace, profiles_from)
    elif kubeconfig is not None:
        found = _explain_real(kubeconfig, context, config_file, target, namespace)
    elif context or config_file:
        raise BadInput("--context and --config are for a real cluster: give --kubeconfig too")
    else:
        found = asyncio.run(_explain(state, target, namespace))
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, render(found))))


async def _explain(state: Path, target: str, namespace: str) -> dict[str, Any]:
    async with connect(state) as cluster:
        return await explain(cluster.transport, cluster.config, target, namespace)


def _explain_real(
    kubeconfig: Path, context: str | None, config_file: Path | None, target: str, namespace: str
) -> dict[str, Any]:
    # Kubernetes' client is slow to import, and a local cluster does not need it.
    from muster.cli.real_cluster import run_connected
    from muster.kube.explain import explain_objects
    from muster.kube.second_scheduler import for_real_cluster

    config = for_real_cluster(load_config(config_file))
    return run_connected(
        kubeconfig, context, lambda rest: explain_objects(rest, config, target, namespace), read_only=True
    )


def render(found: dict[str, Any]) -> list[str]:
    headline, sections = in_words(found)
    return [
        headline,
        *(
            f"  {'' if index else title:<14}{line}"
            for title, lines in sections.items()
            for index, line in enumerate(lines)
        ),
    ]
