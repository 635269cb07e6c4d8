"""The scenario file."""

from typing import Annotated, Any, Literal

import msgspec

from kubemodel.config import ClusterConfig, Count, Duration, Section
from kubemodel.resources import Manifest
from wire.faults import Fault

FORMAT_VERSION = 1

Size = Annotated[int, msgspec.Meta(ge=1, le=100_000)]


class Gangs(Section, frozen=True, kw_only=True):
    """`count` equal gangs. One is called `name`, several `name-0` and so on; their pods add an index."""

    name: str
    size: Size
    count: Size = 1
    min_count: Count | None = None  # None: the size; 0: the basic policy
    requests: dict[str, str | int | float] = {}
    priority: int | None = None
    run_for: Duration | None = None
    stop_takes: Duration | None = None
    required_topology: str = ""
    preferred_topology: str = ""
    disrupt_all: bool = False
    pod_spec: dict[str, Any] = {}  # merged into each pod's spec
    at: Duration = Duration(0)
    every: Duration = Duration(0)  # from one gang to the next


class Range(Section, frozen=True, kw_only=True):
    min: int = 0
    max: int | None = None


Amount = int | Range | None


class Expectation(Section, frozen=True, kw_only=True):
    """How many of the pods with matching names are in each state."""

    pods: str = "*"
    total: Amount = None
    waiting: Amount = None
    bound: Amount = None  # on a node, and neither ended nor terminating
    running: Amount = None
    succeeded: Amount = None
    failed: Amount = None
    domains: dict[str, int | Range] = {}  # by node label: how many of its values the bound pods use

    def amounts(self) -> dict[str, int | Range]:
        """Those that are given, by state."""
        states = ("total", "waiting", "bound", "running", "succeeded", "failed")
        return {state: amount for state in states if (amount := getattr(self, state)) is not None}


class Patch(Section, frozen=True, kw_only=True):
    object: str  # KIND/NAME or KIND/NAMESPACE/NAME
    merge: dict[str, Any]  # a JSON merge patch


class Step(Section, frozen=True, kw_only=True):
    """What happens at one time, in the order of these fields."""

    at: Duration
    expect: list[Expectation] = []
    heal: bool = False  # every active fault
    fault: Fault | None = None
    apply: list[Manifest | str] = []  # manifests, or paths of files with manifests
    patch: list[Patch] = []
    delete: list[str] = []  # KIND/NAME or KIND/NAMESPACE/NAME


class Scenario(Section, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str = ""
    description: str = ""
    seed: int = 0
    cluster: ClusterConfig = ClusterConfig()
    manifests: list[Manifest | str] = []  # applied at time 0
    gangs: list[Gangs] = []
    timeline: list[Step] = []
    duration: Duration | None = None  # when faults are healed; None: when the timeline has played out
    until: Literal["rest", "finished"] = "rest"  # finished: also wait for pods with a run time to end
    quiet_for: Duration | None = None  # how long nothing must change for the cluster to be at rest
    settle_timeout: Duration = Duration(600)
    expect: list[Expectation] = []  # at the end
