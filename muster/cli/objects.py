"""`muster apply`, `get` and `delete`, for machines without kubectl."""

import asyncio
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from muster.cli.options import DEFAULT_STATE, Json, Namespace, State
from muster.cli.rest import RestClient
from muster.cli.terminal import print_json, print_table, print_warning, progress
from muster.cli.typer_app import new_app
from muster.client.defined_kinds import DefinedKinds, definitions_among
from muster.client.items import Item
from muster.client.manifests import (
    PartlyApplied,
    apply_items,
    display_name,
    how_to_install,
    read_items,
    resource_named,
)
from muster.inputs.documents import brief, dump_yaml
from muster.runtime.launcher import connect
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import Manifest, Resource

app = new_app()

_Targets = Annotated[list[str] | None, typer.Argument(metavar="KIND[,KIND] [NAME]... | KIND/NAME...")]
_Selector = Annotated[str, typer.Option("--selector", "-l", help="Only objects with these labels.")]
_AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
_FILES = typer.Option(
    "--filename", "-f", metavar="FILE", help="A file, a directory, or - for standard input."
)
_Address = tuple[Resource, str, str]  # with the namespace and the name
_MAX_LISTED = 100
_ALL = (
    *(resources.PODS, resources.POD_GROUPS, resources.JOBS, resources.SERVICES, resources.CRON_JOBS),
    *(resources.DEPLOYMENTS, resources.DAEMON_SETS, *resources.POD_OWNERS, resources.AUTOSCALERS),
)


def _installed(state: Path) -> list[Manifest]:
    """The cluster's definitions. Without a cluster there are none, so a misspelt kind is named as one."""
    try:
        client = RestClient(state)
    except BadInput:
        return []
    found: list[Manifest] = client.call("GET", resources.RESOURCES[resources.DEFINITIONS], "", "")["items"]
    return found


def _parse_targets(words: list[str] | None, state: Path) -> list[tuple[Resource, str]]:
    """An empty name stands for every object of the kind."""
    if not words:
        raise BadInput("name a kind, such as pods, podgroups or nodes")
    defined = DefinedKinds(lambda: _installed(state))
    if "/" not in words[0] and all(words):
        kinds = _ALL if words[0] == "all" else words[0].split(",")
        return [(resource_named(kind, defined), name) for kind in kinds for name in words[1:] or [""]]
    pairs = [word.partition("/") for word in words]
    for word, (_, _, name) in zip(words, pairs, strict=True):
        if not name:
            raise BadInput(f"invalid argument {brief(word)}: expected KIND/NAME, such as pod/worker-0")
    return [(resource_named(kind, defined), name) for kind, _, name in pairs]


def _print_outcomes(outcomes: list[tuple[str, str]]) -> None:
    if len(outcomes) <= _MAX_LISTED:
        lines = [f"{name} {outcome}" for name, outcome in outcomes]
    else:
        counts = Counter((name.partition("/")[0], outcome) for name, outcome in outcomes)
        lines = [f"{kind}: {count:,} {outcome}" for (kind, outcome), count in counts.items()]
    print("\n".join(lines) or "Nothing matches.")


@app.command()
def apply(
    files: Annotated[list[str], _FILES], namespace: Namespace = "default", state: State = DEFAULT_STATE
) -> None:
    """Create or update the objects in files: all of them, or none. Missing namespaces are created."""
    try:
        with progress("Reading") as report:
            items = read_items(files, namespace)
            report(f"Applying {len(items):,} objects")
            outcomes = asyncio.run(_apply(state, items))
    except PartlyApplied as error:
        if error.outcomes:
            _print_outcomes(error.outcomes)
        raise
    _print_outcomes(outcomes)


async def _apply(state: Path, items: list[Item]) -> list[tuple[str, str]]:
    async with connect(state) as cluster:
        nodes = {item.key for item in items if item.resource.name == resources.NODES and item.is_exported}
        others = (await cluster.client.list_json(resources.NODES)).keys() - nodes if nodes else ()
        if others:
            print_warning(
                f"the cluster keeps {len(others):,} nodes that are not in the dump; "
                "`muster up --from DUMP --state NEW` starts one without them"
            )
        return await apply_items(cluster.client, items, print_warning)


@app.command()
def get(
    targets: _Targets = None,
    namespace: Namespace = "default",
    all_namespaces: _AllNamespaces = False,
    selector: _Selector = "",
    field_selector: Annotated[str, typer.Option(help="For example spec.nodeName=gpu-0.")] = "",
    output: Annotated[
        Literal["wide", "name", "json", "yaml"] | None,
        typer.Option("--output", "-o", help="Default: a table."),
    ] = None,
    as_json: Json = False,
    state: State = DEFAULT_STATE,
) -> None:
    """List objects."""
    wanted, output = _parse_targets(targets, state), "json" if as_json else output
    if all_namespaces and any(name and resource.namespaced for resource, name in wanted):
        raise BadInput("a name needs one namespace: use --namespace in place of --all-namespaces")
    client, as_table = RestClient(state), output in (None, "wide")
    query = {"labelSelector": selector, "fieldSelector": field_selector}
    answers: dict[Resource, list[Manifest]] = {}
    for resource, name in wanted:
        answer = client.call(
            "GET", resource, "" if all_namespaces else namespace, name, table=as_table, **query
        )
        answers.setdefault(resource, []).extend([answer] if name or as_table else answer["items"])
    if as_table:
        _print_tables(answers, wide=output == "wide", namespaces=all_namespaces)
    elif output == "name":
        for resource, items in answers.items():
            sys.stdout.writelines(f"{display_name(resource, item['metadata']['name'])}\n" for item in items)
    else:
        items = [item for found in answers.values() for item in found]
        one = len(wanted) == 1 and wanted[0][1]
        document = items[0] if one else {"apiVersion": "v1", "kind": "List", "items": items}
        if output == "json":
            print_json(document)
        else:
            print(dump_yaml(document), end="")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _print_tables(answers: dict[Resource, list[Manifest]], *, wide: bool, namespaces: bool) -> None:
    printed = False
    for resource, tables in answers.items():
        columns = tables[0]["columnDefinitions"]
        shown = [index for index, column in enumerate(columns) if wide or not column.get("priority")]
        skip = 0 if namespaces and resource.namespaced else 1
        header = ["NAMESPACE", *(columns[index]["name"].upper() for index in shown)]
        rows = [
            [row["object"]["metadata"].get("namespace", ""), *(_cell(row["cells"][index]) for index in shown)]
            for table in tables
            for row in table["rows"]
        ]
        if rows:
            print(end="\n" if printed else "")
            print_table(header[skip:], [row[skip:] for row in rows])
            printed = True
    if not printed:
        print("No resources found.", file=sys.stderr)


@app.command()
def delete(
    targets: _Targets = None,
    files: Annotated[list[str] | None, _FILES] = None,
    namespace: Namespace = "default",
    all_namespaces: _AllNamespaces = False,
    selector: _Selector = "",
    every: Annotated[bool, typer.Option("--all", help="Every object of the kind.")] = False,
    grace_period: Annotated[
        int | None, typer.Option(metavar="SECONDS", min=0, help="How long pods get to stop.")
    ] = None,
    ignore_not_found: Annotated[bool, typer.Option("--ignore-not-found", help="Skip what is gone.")] = False,
    state: State = DEFAULT_STATE,
) -> None:
    """Delete objects by name, by label, or as listed in files. Does not wait for pods to stop."""
    if files and (targets or selector or every):
        raise BadInput("give either --filename, or a kind with names, --selector or --all")
    if files:
        items = read_items(files, namespace)
        DefinedKinds(lambda: [*definitions_among(items), *_installed(state)]).resolve(items)
        items.sort(key=lambda item: item.resource.name != resources.DEFINITIONS)  # They take their objects.
        chosen = [_address(item) for item in reversed(items)]
    else:
        chosen = [(resource, namespace, name) for resource, name in _parse_targets(targets, state)]
        if bool(chosen[0][2]) == bool(selector or every):
            raise BadInput("say what to delete with either names, or --selector or --all")
    client = RestClient(state)
    if selector or every:
        space = "" if all_namespaces else namespace
        chosen = [found for resource, _, _ in chosen for found in _select(client, resource, space, selector)]
    outcomes: list[tuple[str, str]] = []
    missing: list[ApiError] = []
    with progress("Deleting") as report:
        for resource, space, name in chosen:
            report(f"Deleted {len(outcomes):,} objects")
            try:
                answer = client.call(
                    "DELETE", resource, space, name, gracePeriodSeconds=grace_period, labelSelector=selector
                )
            except ApiError as error:
                if error.code != 404:
                    raise
                missing.append(error)
                continue
            names = [name] if name else [item["metadata"]["name"] for item in answer["items"]]
            outcomes += [(display_name(resource, one), "deleted") for one in names]
    if outcomes or not missing:
        _print_outcomes(outcomes)
    if missing and not (ignore_not_found or selector or every):
        raise missing[0]


def _select(client: RestClient, resource: Resource, namespace: str, selector: str) -> list[_Address]:
    """The collections to delete from. Namespaces can only be deleted one by one."""
    if resource.name != resources.NAMESPACES and (namespace or not resource.namespaced):
        return [(resource, namespace, "")]
    found = [
        item["metadata"] for item in client.call("GET", resource, "", "", labelSelector=selector)["items"]
    ]
    if resource.namespaced:
        return [(resource, space, "") for space in dict.fromkeys(one["namespace"] for one in found)]
    return [(resource, "", one["name"]) for one in found]


def _address(item: Item) -> _Address:
    name = item.metadata.get("name")
    if not item.is_known:
        raise BadInput(f"{item.source}: {how_to_install(item.resource)}")
    if not (name and isinstance(name, str)):
        raise BadInput(f"{item.source}: a {item.resource.kind} without metadata.name cannot be deleted")
    return item.resource, item.metadata.get("namespace") or "", name
