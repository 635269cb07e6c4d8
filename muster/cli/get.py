"""`muster get`. People run it often, so it imports neither gRPC nor asyncio."""

import sys
from typing import Annotated, Literal

import typer

from muster.cli.options import DEFAULT_STATE, Json, Namespace, State
from muster.cli.rest import RestClient
from muster.cli.targets import AllNamespaces, Selector, Targets, parse_targets
from muster.cli.terminal import print_json, print_table
from muster.cli.typer_app import new_app
from muster.client.kind_names import display_name
from muster.inputs.documents import dump_yaml
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest, Resource

app = new_app()


@app.command()
def get(
    targets: Targets = None,
    namespace: Namespace = "default",
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    field_selector: Annotated[str, typer.Option(help="For example spec.nodeName=gpu-0.")] = "",
    output: Annotated[
        Literal["wide", "name", "json", "yaml"] | None,
        typer.Option("--output", "-o", help="Default: a table."),
    ] = None,
    as_json: Json = False,
    state: State = DEFAULT_STATE,
) -> None:
    """List objects."""
    wanted, output = parse_targets(targets, state), "json" if as_json else output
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
