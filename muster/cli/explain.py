"""`muster explain`: why a pod or a group is where it is."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from muster.cli.options import DEFAULT_STATE, Json, Namespace, State
from muster.cli.terminal import print_json, printable
from muster.explain import explain
from muster.launcher import connect

app = typer.Typer()


@app.command("explain")
def command(
    target: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="pod/NAME, podgroup/NAME or a composite.")
    ],
    namespace: Namespace = "default",
    as_json: Json = False,
    state: State = DEFAULT_STATE,
) -> None:
    """Say why a pod or a group waits, or where it runs."""
    found = asyncio.run(_explain(state, target, namespace))
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, render(found))))


async def _explain(state: Path, target: str, namespace: str) -> dict[str, Any]:
    async with connect(state) as cluster:
        return await explain(cluster.transport, cluster.config, target, namespace)


def render(found: dict[str, Any]) -> list[str]:
    lines = [f"{found['target']} in namespace {found['namespace']}: {found['state']}"]

    def add(title: str, *texts: str) -> None:
        lines.extend(f"  {title if not index else '':<14}{text}" for index, text in enumerate(texts))

    if found.get("message"):
        add(
            "Last attempt" if found.get("recentAttempts") and found["state"] != "gated" else "Why",
            found["message"],
        )
    if members := found.get("members"):
        counts = ", ".join(f"{members[name]} {name}" for name in ("bound", "succeeded", "waiting"))
        add(
            "Members",
            f"{members['exist']} exist ({counts}) in {found['group']}, whose minimum is {found['minimum']}",
        )
    if found["boundTo"]:
        add("Nodes", ", ".join(f"{node} ({count})" for node, count in found["boundTo"].items()))
    if "wouldFit" in found:
        where = f", in the closest domain {found['closestDomain']}" if found["closestDomain"] else ""
        add("Would fit", f"{found['wouldFit']} now, of {max(found['needed'], 1)} needed{where}")
    add(
        "Rejected by",
        *(
            f"{name}: {count} of {found['nodes']} nodes"
            for name, count in found.get("rejectedBy", {}).items()
        ),
    )
    short = "{resource}: needs {needs} {scope}, {free} free, short by {short}"
    add("Short", *(short.format_map(item) for item in found.get("short", ())))
    add("Held room", *map(_hold, found.get("holds", ())))
    add("Preemption", *(f"{item['time']} {item['pod']}: {item['message']}" for item in found["evictions"]))
    add("Attempts", *(f"{item['time']} {item['result']}" for item in found.get("recentAttempts", ())))
    add("No answer", *found["unreachable"])
    return lines


def _hold(hold: dict[str, Any]) -> str:
    owner = hold["entry"].split("/", 1)[1]
    start = f", expected to start by {hold['expectedStart']}" if hold["expectedStart"] else ""
    return f"{hold['reason'].lower()} for {owner}: {hold['pods']} pods on {', '.join(hold['nodes'])}{start}"
