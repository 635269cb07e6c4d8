"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_STATE = Path(".muster")

State = Annotated[
    Path, typer.Option("--state", metavar="DIR", envvar="MUSTER_STATE", help="The cluster's state directory.")
]
Json = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The namespace.")]
