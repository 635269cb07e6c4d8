import asyncio

import pytest

from muster_core.model.resources import JOBS
from tests.apiserver_stub.samples import job
from tests.muster.controllers.workloads.samples import end, running
from tests.support import node, simulated, simulation

INDEXED = {"parallelism": 3, "completions": 3, "completionMode": "Indexed"}


def on_code(action, *values, operator="In"):
    return {"rules": [{"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}]}


ON_CONDITION = {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "Broken"}]}]}
# The policy, the indexes that end in turn with their exit codes, the verdict, and the failed indexes.
CASES = {
    "a fatal exit code": (
        {"podFailurePolicy": on_code("FailJob", 42)},
        [(0, 1), (0, 42)],
        "PodFailurePolicy",
        None,
    ),
    "any other code": (
        {"podFailurePolicy": on_code("FailJob", 1, operator="NotIn")},
        [(0, 1), (0, 2)],
        "PodFailurePolicy",
        None,
    ),
    "a fatal condition": ({"podFailurePolicy": ON_CONDITION}, [(0, 1), (0, 99)], "PodFailurePolicy", None),
    "an ignored exit code": (
        {"podFailurePolicy": on_code("Ignore", 7), "backoffLimit": 0},
        [(0, 7), (0, 7), (0, 1)],
        "BackoffLimitExceeded",
        None,
    ),
    "a limit for each index": (
        {"backoffLimitPerIndex": 1},
        [(0, 1), (1, 1), (1, 1), (0, 0), (2, 0)],
        "FailedIndexes",
        "1",
    ),
    "too many failed indexes": (
        {"backoffLimitPerIndex": 5, "maxFailedIndexes": 1, "podFailurePolicy": on_code("FailIndex", 3)},
        [(0, 3), (2, 3)],
        "MaxFailedIndexesExceeded",
        "0,2",
    ),
    "a leader": (
        {"successPolicy": {"rules": [{"succeededIndexes": "0"}]}},
        [(1, 0), (0, 0)],
        "SuccessPolicy",
        None,
    ),
    "any two": (
        {"successPolicy": {"rules": [{"succeededCount": 2}]}},
        [(2, 0), (1, 0)],
        "SuccessPolicy",
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
@simulated
async def test_a_job_ends_when_its_policy_says_and_no_sooner(case):
    policy, endings, reason, failed_indexes = CASES[case]
    async with simulation() as sim:
        await sim.client.create(node("n", 8), job("j", **INDEXED, **policy))
        for index, code in endings:
            (name,) = [name for name in await running(sim, 10) if name.startswith(f"j-{index}-")]
            state = {"name": "main", "state": {"terminated": {"exitCode": code}}}
            conditions = [{"type": "Broken", "status": str(code == 99)}]
            await end(
                sim, name, "Failed" if code else "Succeeded", containerStatuses=[state], conditions=conditions
            )
            await asyncio.sleep(1)
            await sim.restart("controllers")
        assert await running(sim) == {}
        status = (await sim.client.get(JOBS, "j"))["status"]
        assert (status["conditions"][-1]["reason"], status.get("failedIndexes")) == (reason, failed_indexes)
