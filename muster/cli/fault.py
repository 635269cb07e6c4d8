"""`muster fault`: inject, list and heal faults on a running cluster."""

import asyncio
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from muster.cli.options import DEFAULT_STATE, Json, State
from muster.cli.terminal import print_json, print_table
from muster.cli.typer_app import new_app
from muster.faults.injector import Injector, ends_by_itself, target_of
from muster.faults.table import FileFaultTable
from muster.faults.validation import KINDS, check_fault, check_kind
from muster.inputs.documents import brief, convert, nearest, parse_documents, to_plain
from muster.runtime import launcher
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.times import format_time
from muster_core.rpc import faults
from muster_core.rpc.faults import Fault, NodeFault, ProcessFault

app = new_app(help="Inject, list and heal faults on a running cluster.")


@app.command()
def inject(
    kind: Annotated[str, typer.Argument(help="One of `muster fault kinds`.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="As in a scenario: target=queue for=5s"),
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Start a fault. With for=TIME, wait that long and heal it; otherwise it lasts until `heal`."""
    asyncio.run(_inject(parse_fault(kind, settings or []), state))


@app.command("list")
def list_faults(state: State = DEFAULT_STATE, as_json: Json = False) -> None:
    """Show the active faults."""
    directory = launcher.StateDir(state)
    directory.running()
    table = FileFaultTable(directory.path).read()
    if as_json:
        listed = [
            {
                "id": one.id,
                "since": format_time(one.since_s),
                "fired": one.id in table.fired,
                "fault": to_plain(one.fault),
            }
            for one in table.active
        ]
        print_json({"faults": listed})
    elif table.active:
        rows = [
            [str(one.id), one.fault.kind, format_time(one.since_s), _settings(one.fault)]
            for one in table.active
        ]
        print_table(["ID", "KIND", "SINCE", "SETTINGS"], rows)
    else:
        print("No fault is active.")


@app.command()
def heal(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Default: all.")] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """End faults."""
    asyncio.run(_heal(ids or [], state))


@app.command()
def kinds() -> None:
    """Show every kind of fault, with its keys."""
    rows = [
        [name, " ".join(key for key in _keys(kind) if key != "for"), (kind.__doc__ or "").replace("`", "")]
        for name, kind in KINDS.items()
    ]
    print_table(["KIND", "KEYS, BESIDE for", "EFFECT"], rows)


def parse_fault(kind: str, settings: list[str]) -> Fault:
    data: dict[str, Any] = {"kind": kind}
    check_kind(data, "")
    types = {field.encode_name: field.type for field in msgspec.structs.fields(KINDS[kind])}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            if "target" not in types or "target" in data:
                raise BadInput(f"{kind}: {brief(setting)} is not KEY=VALUE; the keys are {', '.join(types)}")
            key, text = "target", setting
        if key not in types:
            raise BadInput(f"{kind}: unknown key {brief(key)}; {nearest(key, types)}")
        if key == "verbs":
            data[key] = text.split(",")
        elif key == "labels":
            data[key] = dict(pair.partition("=")[::2] for pair in text.split(","))
        else:
            data[key] = (
                text if types[key] is str else next(iter(parse_documents(text, f"{kind}: {key}")), text)
            )
    return convert(data, KINDS[kind], kind)


async def _inject(fault: Fault, state: Path) -> None:
    async with launcher.connect(state) as cluster:
        members = cluster.members()
        nodes = await cluster.client.list(resources.NODES) if isinstance(fault, NodeFault) else []
        check_fault(fault, list(members), nodes, f"{fault.kind}: ")
        if isinstance(fault, faults.LinkFault) and faults.CLIENT in (fault.source, fault.target):
            raise BadInput(f"{fault.kind}: only a scenario has a client whose link can be broken")
        for name, member in members.items():
            if isinstance(fault, ProcessFault) and faults.names(fault.target, name) and not member.local:
                raise BadInput(
                    f"{fault.kind}: {name} runs on {member.host}, and signals reach only this machine"
                )
        injector = Injector(cluster, FileFaultTable(cluster.state.path))
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        active = await injector.inject(fault, nodes)
        print(f"Fault {active.id}: {fault.kind} {target_of(fault)}", flush=True)
        if not ends_by_itself(fault):
            if isinstance(fault, faults.DrainNodes) and not await injector.drain(active):
                print("Some pods could not be evicted, for a disruption budget or another fault.")
            print(f"It lasts until `{cluster.state.command(f'fault heal {active.id}')}`.")
            return
        async with asyncio.TaskGroup() as tasks:
            both = [tasks.create_task(injector.heal_when_due(active)), tasks.create_task(stop.wait())]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            for task in both:
                task.cancel()
        await injector.heal(active.id)
        print(f"Fault {active.id} is over.")
    sys.exit(130 if stop.is_set() else 0)


async def _heal(ids: list[int], state: Path) -> None:
    async with launcher.connect(state) as cluster:
        table = FileFaultTable(cluster.state.path)
        if unknown := set(ids) - {active.id for active in table.read().active}:
            raise BadInput(
                f"no active fault has the id {min(unknown)}; see `{cluster.state.command('fault list')}`"
            )
        healed = await Injector(cluster, table).heal(*ids)
    print(
        "\n".join(f"Healed {one.id}: {one.fault.kind} {target_of(one.fault)}" for one in healed)
        or "No fault is active."
    )


def _keys(kind: type[Fault]) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(kind)]


def _settings(fault: Fault) -> str:
    """As `inject` takes them."""
    words = []
    for key, value in to_plain(fault).items():
        if isinstance(value, dict):
            value = [f"{label}={text}" for label, text in value.items()]
        if isinstance(value, list):
            value = ",".join(value)
        if key != "kind" and value and value != "*":
            words.append(f"{key}={value if isinstance(value, str) else brief(value)}")
    return " ".join(words)
