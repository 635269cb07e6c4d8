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
    """One pod after another, as in Kubernetes. The queue completes or rolls back a partly bound gang."""

    name = "DefaultBinder"

    async def bind(self, plan: Plan, commit: Commit) -> Refusal | None:
        last = len(plan.pods) - 1
        for index in range(last + 1):
            one = Plan(
                entry=plan.entry,
                snapshot_version=plan.snapshot_version,
                pods=[plan.pods[index]],
                uids=[plan.uids[index]],
                nodes=[plan.nodes[index]],
                dependent=plan.dependent,
                binding=("whole" if index == last else "partial") if plan.whole else "",
            )
            refusal = await commit(one)
            # A lone pod goes back to the queue instead, so that it holds no room while it fails.
            for failures in range(_ATTEMPTS_PER_POD - 1 if plan.whole else 0):
                if refusal is None or not is_transient_code(refusal.code):
                    break
                await asyncio.sleep(delay_s(failures))
                refusal = await commit(one)
            if refusal is not None:
                return refusal
        return None
