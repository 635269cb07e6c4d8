"""Muster admits and evicts what the real Kueue did, on cohorts that were recorded from it."""

import asyncio
import json

import pytest

from muster_core.model import resources
from tests.queues import flavor, kueue, queued
from tests.scheduler.quota.teams import cluster, evicted, running
from tests.support import gang, node, shared_data, simulated

PARTS = 5


async def replay(cohort):
    """As the recording has its jobs: whether each was admitted, and whom it evicted."""
    async with cluster(cohort["fairSharing"]) as sim:
        priorities = {item["priority"] for item in cohort["jobs"]}
        classes = [kueue("WorkloadPriorityClass", f"p{value}", value=value) for value in priorities]
        await sim.client.create(flavor(), node("large", cpu=1000), *classes, *cohort["objects"])
        decided, gone = [], set()
        for item in cohort["jobs"]:
            name, labels = item["name"], {"kueue.x-k8s.io/priority-class": f"p{item['priority']}"}
            # Plain pods, for an evicted job of the recording does not come back.
            group, *members = gang(name, item["pods"], gpus=0, cpu=1)
            await sim.client.create(queued(group, item["queue"], **labels), *members)
            await asyncio.sleep(2)
            victims = sorted((await evicted(sim)).keys() - gone)
            admitted = (await running(sim))[name] == item["pods"]
            gone.update(victims)
            if not admitted:
                await sim.client.delete(resources.PODS, *(member["metadata"]["name"] for member in members))
            decided.append(item | {"admitted": admitted, "evicts": victims})
        return decided


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(part, marks=pytest.mark.long) for part in range(1, PARTS))]
)
@simulated
async def test_the_same_jobs_are_admitted_and_the_same_evicted(part):
    for line in shared_data("kueue/decisions.jsonl").read_text().splitlines()[part::PARTS]:
        cohort = json.loads(line)
        recorded = [item | {"evicts": sorted(item["evicts"])} for item in cohort["jobs"]]
        assert await replay(cohort) == recorded, f"seed {cohort['seed']}"
