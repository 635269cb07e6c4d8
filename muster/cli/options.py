"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from muster.inputs.documents import brief
from muster_core.model.errors import BadInput

DEFAULT_STATE = Path(".muster")
DEFAULT_LEASE = "kube-system/muster"

State = Annotated[
    Path, typer.Option("--state", metavar="DIR", envvar="MUSTER_STATE", help="The cluster's state directory.")
]
Json = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The namespace.")]

# For commands that make many runs
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", metavar="N", help="How many runs at once. Default: every core.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Make the runs on this Ray cluster.")
]

# For a real Kubernetes cluster
Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Leave it out in a pod, to use its service account.")
]
KubeContext = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current context.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="Settings, as in cluster.yaml.")
]
Lease = Annotated[str, typer.Option(metavar="NAMESPACE/NAME", help="The Lease that elects the active copy.")]


def parse_seeds(text: str) -> range:
    """One seed, or A:B: from A up to but not including B."""
    found = re.fullmatch(r"([0-9]{1,15})(?::([0-9]{1,15}))?", text.strip())
    seeds = range(int(found[1]), int(found[2] or int(found[1]) + 1)) if found else range(0)
    if not seeds:
        raise BadInput(
            f"--seeds: invalid value {brief(text)}: give one seed, or A:B with A below B, as in 0:5"
        )
    return seeds
