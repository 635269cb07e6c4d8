"""The two ways to bind. The AtomicGangBind gate picks one."""

import asyncio

from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan
from muster_core.rpc.retry import delay_s, is_transient_code
from scheduler.framework import Bind, Commit

_ATTEMPTS_PER_POD = 4


class AtomicBinder(Bind):
    """The whole plan in one transaction."""

    name = "DefaultBinder"
    only_commits = True

    async def bind(self, plan: Plan, commit: Commit) -> Refusal | None:
        return await commit(plan)


class PerPodBinder(Bind):
    """A bind for each pod, as in Kubernetes. The queue completes or rolls back a partly bound gang.

    The pods go side by side, but for a gang's last: its mark says that all the others are bound.
    """

    name = "DefaultBinder"

    async def bind(self, plan: Plan, commit: Commit) -> Refusal | None:
        last = len(plan.pods) - 1
        if last:
            async with asyncio.TaskGroup() as tasks:
                others = [
                    tasks.create_task(_bind_one(plan, index, "partial", commit)) for index in range(last)
                ]
            for task in others:
                if (refusal := task.result()) is not None:
                    return refusal
        return await _bind_one(plan, last, "whole", commit)


async def _bind_one(plan: Plan, index: int, mark: str, commit: Commit) -> Refusal | None:
    one = Plan(
        entry=plan.entry,
        snapshot_version=plan.snapshot_version,
        pods=[plan.pods[index]],
        uids=[plan.uids[index]],
        nodes=[plan.nodes[index]],
        dependent=plan.dependent,
        binding=mark if plan.whole else "",
        amendments=plan.amendments_of(plan.pods[index]),
    )
    refusal = await commit(one)
    # A lone pod goes back to the queue instead, so that it holds no room while it fails.
    for failures in range(_ATTEMPTS_PER_POD - 1 if plan.whole else 0):
        if refusal is None or not is_transient_code(refusal.code):
            break
        await asyncio.sleep(delay_s(failures))
        refusal = await commit(one)
    return refusal
