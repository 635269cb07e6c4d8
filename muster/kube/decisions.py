"""One log line, which ends in JSON, for each scheduling decision."""

import logging
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

import msgspec

from muster_core.instruments import Count
from muster_core.rpc.clock import now_s
from scheduler.cache.grouping import LONE_POD
from scheduler.cycle.outcome import Bind, Nominate, Outcome, Reserve, Status

# With the longest names that Kubernetes allows, a line stays under the 16 KiB at which runtimes split it.
MAX_LISTED = 20
_MAX_WHY = 1024

log = logging.getLogger(__name__)


class Decision(msgspec.Struct, kw_only=True, rename="camel", gc=False):
    entry: str
    gang: str | None  # "namespace/name"
    scheduler: str  # the pods' schedulerName
    outcome: Literal["bind", "preempt", "reserve", "wait", "refused"]
    pods: int
    nodes: dict[str, int] = {}  # the first few, with how many pods go to each
    node_count: int = 0
    victims: list[str] = []  # the first few
    victim_count: int = 0
    why: str


def decision_of(outcome: Outcome, status: Status | None) -> Decision:
    """`status` is how the attempt ended, which differs from the outcome's own if the plan was refused."""
    first, plan = outcome.pods[0], outcome.plan
    group = first.group if outcome.unit_key.startswith(LONE_POD) else outcome.unit_key
    nodes = Counter(filter(None, plan.nodes if plan else (pod.nominated_node for pod in outcome.pods)))
    victims = outcome.victims if isinstance(outcome, Nominate) else []
    decision = Decision(
        entry=outcome.unit_key,
        gang=group.partition("/")[2] or None,
        scheduler=first.shape.scheduler_name,
        outcome="wait",
        pods=len(outcome.pods),
        nodes=dict(islice(nodes.items(), MAX_LISTED)),
        node_count=len(nodes),
        victims=[pod.key for pod in victims[:MAX_LISTED]],
        victim_count=len(victims),
        why=status.message[:_MAX_WHY] if status else "",
    )
    if isinstance(outcome, Bind):
        decision.outcome = "refused" if status else "bind"
        decision.why = decision.why or outcome.plan.note[:_MAX_WHY] or "fits now"
    elif status is not outcome.status:
        decision.outcome = "refused"
    elif isinstance(outcome, Nominate):
        decision.outcome = "preempt"
    elif isinstance(outcome, Reserve):
        decision.outcome = "reserve"
    return decision


class DecisionLog:
    def __init__(self, *, dry_run: bool) -> None:
        self._dry_run = dry_run
        self.count = Count("muster_decisions", "Lines of the decision log.", "outcome")

    def attempt_ended(self, outcome: Outcome, status: Status | None) -> None:
        if outcome.pods:  # Otherwise it was not tried.
            self.write(decision_of(outcome, status))

    def write(self, decision: Decision) -> None:
        self.count.add((decision.outcome,))
        line = {"time": datetime.fromtimestamp(now_s(), UTC), "dryRun": self._dry_run}
        log.info("decision %s", msgspec.json.encode(line | msgspec.to_builtins(decision)).decode())
