"""What the two ways of playing a trace have in common."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple, NoReturn

from muster.client.client import Client
from muster.client.manifests import apply_items
from muster.experiments.load.job import Job, Submission
from muster.experiments.results.collector import Collector
from muster.experiments.traces.loading import Site
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.quantity import measured_resource
from muster_core.model.quota.specs import HOLD_AND_DRAIN

LINGER_S = 1.0  # after the last job, for its deletions to be seen

_SAY_EVERY_JOBS = 20
# No controller acts on these in a way that the scheduler could tell, and admitting a pod changes none.
_AT_REST = {
    *(resources.NAMESPACES, resources.NODES, resources.PODS, resources.SERVICES, resources.BUDGETS),
    *(resources.PRIORITY_CLASSES, resources.LIMIT_RANGES, *resources.QUOTA_KINDS),
}


class Played(NamedTuple):
    jobs: list[Job]
    collector: Collector  # closed
    metrics: str
    remarks: list[str]
    failures: dict[str, Any] | None = None  # what they did
    verdict: dict[str, Any] | None = None  # the checker's


def is_at_rest(site: Site) -> bool:
    """Whether the controllers have nothing to do there but to let deleted groups go."""
    return all(
        item.resource.name in _AT_REST
        and item.metadata.keys().isdisjoint(("ownerReferences", "finalizers"))
        and not (
            isinstance(spec := item.manifest.get("spec"), dict) and spec.get("stopPolicy") == HOLD_AND_DRAIN
        )
        for item in site.dump
    )


async def create_site(client: Client, site: Site) -> None:
    if site.dump:
        items = deepcopy(site.dump)
        # Pods that were waiting have no run time, and are no part of the trace.
        await apply_items(client, [item for item in items if not _waits(item.manifest)])
    else:
        await client.create(*site.nodes)


def _waits(manifest: dict[str, Any]) -> bool:
    spec = manifest.get("spec")
    return manifest["kind"] == "Pod" and isinstance(spec, dict) and not spec.get("nodeName")


def new_collector(jobs: list[Job], config: ClusterConfig) -> Collector:
    requested = (name for job in jobs for name in job.gang.requests)
    return Collector(measured_resource(requested), config.topology.levels)


def announcer(collector: Collector, jobs: int, say: Callable[[str], None]) -> Callable[[Submission], None]:
    """The `on_submit` of a replay."""

    def on_submit(submission: Submission) -> None:
        collector.expect(submission)
        submitted = len(collector.jobs)
        if submitted % _SAY_EVERY_JOBS == 0 or submitted == jobs:
            say(f"{submitted:,} of {jobs:,} jobs submitted, {collector.usage.waiting:,} pods wait")

    return on_submit


def refuse(error: ApiError) -> NoReturn:
    raise BadInput(f"the API server refused a job: {error.message}")
