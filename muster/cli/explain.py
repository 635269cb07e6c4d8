"""`muster explain`: why a pod or a group is where it is."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from muster.cli.options import DEFAULT_STATE, Json, Namespace, State
from muster.cli.terminal import print_json, printable
from muster.cli.typer_app import new_app
from muster.client.explain import explain, in_words
from muster.runtime.launcher import connect

app = new_app()


@app.command("explain")
def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="KIND/NAME", help="A pod, a podgroup, a composite, a job or a podgroupset."),
    ],
    namespace: Namespace = "default",
    as_json: Json = False,
    state: State = DEFAULT_STATE,
) -> None:
    """Say why a pod or a group waits, or where it runs."""
    found = asyncio.run(_explain(state, "/".join(words), namespace))
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, render(found))))


async def _explain(state: Path, target: str, namespace: str) -> dict[str, Any]:
    async with connect(state) as cluster:
        return await explain(cluster.transport, cluster.config, target, namespace)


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
