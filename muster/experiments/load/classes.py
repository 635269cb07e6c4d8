"""Job classes, as a scenario file states them."""

from typing import Annotated, Any, Literal

import msgspec

from muster.experiments.load.gangs import Requests, Size
from muster_core.config import Count, Duration, Section

Value = int | float | str
Weight = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Distribution(Section, frozen=True, kw_only=True):
    """`oneOf`; `mean` (exponential); `median` and `p95` (log-normal); or only the bounds (uniform)."""

    one_of: list[Value] = []
    weights: list[Weight] = []
    mean: Value | None = None
    median: Value | None = None
    p95: Value | None = None
    min: Value | None = None
    max: Value | None = None


Varying = Value | Distribution


class Arrivals(Section, frozen=True, kw_only=True):
    kind: Literal["poisson", "steady", "bursts", "ramp", "once"] = "poisson"
    rate: Value | None = None  # jobs a second, or "6/h"
    to: Value | None = None  # a ramp's last rate
    burst: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | None = None
    at: Duration = Duration(0)
    duration: Duration | None = msgspec.field(default=None, name="for")
    count: Annotated[int, msgspec.Meta(ge=1, le=2_000_000)] | None = None


class PodShape(Section, frozen=True, kw_only=True):
    requests: Requests
    weight: Weight = 1


class JobClass(Section, frozen=True, kw_only=True):
    name: str
    arrivals: Arrivals
    team: str = ""
    size: Varying = 1
    lone: bool = False  # pods without a PodGroup
    requests: Requests = {}
    shapes: list[PodShape] = []  # each job takes one, over `requests`
    run_for: Varying | None = None
    # The run time that the scheduler is told, as a multiple of the true one.
    estimate: Annotated[float, msgspec.Meta(gt=0, le=1000)] | None = None
    stop_takes: Duration | None = None
    priority: Varying | None = None
    required_topology: Varying = ""
    preferred_topology: Varying = ""
    disrupt_all: bool = False
    pod_spec: dict[str, Any] = {}
    member_gap: Varying = 0
    group_last: bool = False
    resubmits: Count = 0
    resubmit_after: Duration = Duration(0)
    # With any of these, a job that loses a pod resumes from its last checkpoint.
    checkpoint_every: Duration | None = None
    checkpoint_takes: Duration | None = None
    restart_takes: Duration | None = None
    save_when_evicted: bool = False
    replace_within: Duration | None = None
    min_size: Size | None = None
    slowdown_across: dict[str, Annotated[float, msgspec.Meta(ge=1, le=1000)]] = {}  # by node label
