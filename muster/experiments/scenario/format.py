"""The scenario file."""

from typing import Annotated, Any, Literal

import msgspec

from muster.experiments.failures.settings import Failures
from muster.experiments.load.classes import JobClass
from muster.experiments.load.gangs import Gangs as Gangs
from muster_core.config import ClusterConfig, Duration, Section
from muster_core.model.resources import Manifest
from muster_core.rpc.faults import Fault

FORMAT_VERSION = 1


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
    jobs: list[JobClass] = []
    rate_scale: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)] = 1.0  # multiplies every arrival rate
    variants: dict[str, dict[str, Any]] = {}  # for `muster compare`: by name, settings by their path
    failures: Failures | None = None
    timeline: list[Step] = []
    duration: Duration | None = None  # when faults are healed; None: when the timeline has played out
    # finished: also wait for pods with a run time to end. None: that if there are `jobs`, else rest.
    until: Literal["rest", "finished"] | None = None
    quiet_for: Duration | None = None  # how long nothing must change for the cluster to be at rest
    settle_timeout: Duration = Duration(600)
    expect: list[Expectation] = []  # at the end
    # Whether to keep the history, and have the checker judge it. None: unless the run is a long study.
    check: bool | None = None

    @property
    def planned_s(self) -> float:
        """The time of the last thing that the file plans. No run is shorter by much."""
        return max(
            self.duration or 0,
            *(step.at for step in self.timeline),
            *(gangs.at + (gangs.count - 1) * gangs.every for gangs in self.gangs),
            *(one.arrivals.at + (one.arrivals.duration or 0) for one in self.jobs if not one.arrivals.count),
            0,
        )

    @property
    def until_finished(self) -> bool:
        return self.until == "finished" or (self.until is None and bool(self.jobs))
