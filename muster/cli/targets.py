"""The objects that `get` and `delete` are told to act on."""

from pathlib import Path
from typing import Annotated

import typer

from muster.cli.rest import RestClient
from muster.client.defined_kinds import DefinedKinds
from muster.client.kind_names import resource_named
from muster.inputs.documents import brief
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest, Resource

Targets = Annotated[list[str] | None, typer.Argument(metavar="KIND[,KIND] [NAME]... | KIND/NAME...")]
Selector = Annotated[str, typer.Option("--selector", "-l", help="Only objects with these labels.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]
_ALL = (
    *(resources.PODS, resources.POD_GROUPS, resources.JOBS, resources.SERVICES, resources.CRON_JOBS),
    *(resources.DEPLOYMENTS, resources.DAEMON_SETS, *resources.POD_OWNERS, resources.AUTOSCALERS),
)


def installed_definitions(state: Path) -> list[Manifest]:
    """The cluster's definitions. Without a cluster there are none, so a misspelt kind is named as one."""
    try:
        client = RestClient(state)
    except BadInput:
        return []
    found: list[Manifest] = client.call("GET", resources.RESOURCES[resources.DEFINITIONS], "", "")["items"]
    return found


def parse_targets(words: list[str] | None, state: Path) -> list[tuple[Resource, str]]:
    """An empty name stands for every object of the kind."""
    if not words:
        raise BadInput("name a kind, such as pods, podgroups or nodes")
    defined = DefinedKinds(lambda: installed_definitions(state))
    if "/" not in words[0] and all(words):
        kinds = _ALL if words[0] == "all" else words[0].split(",")
        return [(resource_named(kind, defined), name) for kind in kinds for name in words[1:] or [""]]
    pairs = [word.partition("/") for word in words]
    for word, (_, _, name) in zip(words, pairs, strict=True):
        if not name:
            raise BadInput(f"invalid argument {brief(word)}: expected KIND/NAME, such as pod/worker-0")
    return [(resource_named(kind, defined), name) for kind, _, name in pairs]
