"""`muster apply` and `delete`, for machines without kubectl."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from muster.cli.options import DEFAULT_STATE, Namespace, State
from muster.cli.rest import RestClient
from muster.cli.targets import AllNamespaces, Selector, Targets, installed_definitions, parse_targets
from muster.cli.terminal import print_warning, progress
from muster.cli.typer_app import new_app
from muster.client.defined_kinds import DefinedKinds, definitions_among
from muster.client.items import Item
from muster.client.kind_names import display_name
from muster.client.manifests import (
    PartlyApplied,
    apply_items,
    how_to_install,
    read_items,
)
from muster.runtime.launcher import connect
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import Resource

app = new_app()

_FILES = typer.Option(
    "--filename", "-f", metavar="FILE", help="A file, a directory, or - for standard input."
)
_Address = tuple[Resource, str, str]  # with the namespace and the name
_MAX_LISTED = 100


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
def delete(
    targets: Targets = None,
    files: Annotated[list[str] | None, _FILES] = None,
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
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
        DefinedKinds(lambda: [*definitions_among(items), *installed_definitions(state)]).resolve(items)
        items.sort(key=lambda item: item.resource.name != resources.DEFINITIONS)  # They take their objects.
        chosen = [_address(item) for item in reversed(items)]
    else:
        chosen = [(resource, namespace, name) for resource, name in parse_targets(targets, state)]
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
