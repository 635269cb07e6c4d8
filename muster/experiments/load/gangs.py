"""Generated gangs, and their manifests."""

import re
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from muster_core.config import Count, Duration, Section
from muster_core.model import resources
from muster_core.model.group import PREFERRED_TOPOLOGY
from muster_core.model.patch import merge_patch
from muster_core.model.pod import EXPECTED_RUNTIME, RUN_FOR, STOP_TAKES
from muster_core.model.resources import RESOURCES, Manifest

MAX_SIZE = 100_000
QUEUE_NAME = "kueue.x-k8s.io/queue-name"

Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIZE)]
Requests = dict[str, str | int | float]


class Gangs(Section, frozen=True, kw_only=True):
    """`count` equal gangs. One is called `name`, several `name-0` and so on; their pods add an index."""

    name: str
    size: Size
    count: Size = 1
    team: str = ""  # any text; see `queue_name`
    min_count: Count | None = None  # None: the size; 0: the basic policy
    lone: bool = False  # no PodGroup at all
    requests: Requests = {}
    priority: int | None = None
    run_for: Duration | None = None
    expected_runtime: Duration | None = None  # what the scheduler is told
    stop_takes: Duration | None = None
    required_topology: str = ""
    preferred_topology: str = ""
    disrupt_all: bool = False
    pod_spec: dict[str, Any] = {}  # merged into each pod's spec
    at: Duration = Duration(0)
    every: Duration = Duration(0)  # from one gang to the next

    @property
    def minimum(self) -> int:
        """How many pods must be bound for the work to have started."""
        return self.min_count or self.size


def gang_names(gangs: Gangs) -> list[str]:
    return [gangs.name] if gangs.count == 1 else [f"{gangs.name}-{index}" for index in range(gangs.count)]


def gang_manifests(gangs: Gangs, name: str) -> list[Manifest]:
    """The PodGroup, then its pods."""
    return ([] if gangs.lone else [group_manifest(gangs, name)]) + pod_manifests(gangs, name)


def group_manifest(gangs: Gangs, name: str) -> Manifest:
    policy = {"basic": {}} if gangs.min_count == 0 else {"gang": {"minCount": gangs.minimum}}
    spec: Manifest = {"schedulingPolicy": policy}
    if gangs.required_topology:
        spec["schedulingConstraints"] = {"topology": [{"key": gangs.required_topology}]}
    if gangs.disrupt_all:
        spec["disruptionMode"] = {"all": {}}
    return {
        "apiVersion": RESOURCES[resources.POD_GROUPS].api_version(),
        "kind": "PodGroup",
        "metadata": {"name": name}
        | _labels(gangs)
        | _annotations({PREFERRED_TOPOLOGY: gangs.preferred_topology}),
        "spec": spec | _priority(gangs),
    }


def pod_manifests(gangs: Gangs, name: str, first_index: int = 0) -> list[Manifest]:
    amounts = {resource: str(quantity) for resource, quantity in gangs.requests.items()}
    container = {"name": "main", "image": "worker", "resources": {"requests": amounts, "limits": amounts}}
    membership = {} if gangs.lone else {"schedulingGroup": {"podGroupName": name}}
    spec = merge_patch({"containers": [container]} | membership | _priority(gangs), gangs.pod_spec)
    marks = _labels(gangs) | _annotations(pod_annotations(gangs))
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{name}-{index}"} | marks,
            "spec": spec,
        }
        for index in range(first_index, first_index + gangs.size)
    ]


@lru_cache(maxsize=64)
def pod_keys(name: str, indexes: range) -> tuple[str, ...]:
    """Whoever orders a gang and whoever creates it both ask."""
    return tuple([f"default/{name}-{index}" for index in indexes])


def pod_annotations(gangs: Gangs) -> dict[str, str]:
    return _timing(gangs.run_for, gangs.stop_takes, gangs.expected_runtime)


@lru_cache(maxsize=1024)
def _timing(*times_s: float | None) -> dict[str, str]:
    return {
        key: f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"
        for key, seconds in zip((RUN_FOR, STOP_TAKES, EXPECTED_RUNTIME), times_s, strict=True)
        if seconds is not None
    }


def queue_name(team: str) -> str:
    """The LocalQueue that a team's jobs go to: its name, as far as an object's name can spell it."""
    return re.sub("[^a-z0-9.]+", "-", team.lower())[:63].strip("-.") or "team"


def _labels(gangs: Gangs) -> Manifest:
    return {"labels": {QUEUE_NAME: queue_name(gangs.team)}} if gangs.team else {}


def _priority(gangs: Gangs) -> Manifest:
    return {} if gangs.priority is None else {"priority": gangs.priority}


def _annotations(annotations: dict[str, str]) -> Manifest:
    given = {key: value for key, value in annotations.items() if value}
    return {"annotations": given} if given else {}
