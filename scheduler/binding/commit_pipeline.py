"""Plans on their way to the API server, in batches that grow with load and add no delay when idle."""

import asyncio
from collections.abc import Callable

from muster_core.rpc import methods
from muster_core.rpc.clock import Signal
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan, to_request
from muster_core.rpc.retry import call_with_retries
from muster_core.rpc.transport import APISERVER, Context

# Called with the plan's refusal, if any, and the version that shows the outcome.
Done = Callable[[Refusal | None, int], None]

FALLEN = Refusal(code=409, reason="Conflict", message="an earlier plan was refused")  # for a dependent plan

_MAX_IN_FLIGHT = 4
_MAX_PODS_PER_BATCH = 2000


def batch_size(plans: list[Plan], in_flight: int) -> int:
    """How many of the plans that wait may go now, with that many batches on their way."""
    # A dependent plan falls with any earlier one, so it must not overtake it.
    if in_flight >= _MAX_IN_FLIGHT or (in_flight and any(plan.dependent for plan in plans)):
        return 0
    count = pods = 0
    for plan in plans:
        count, pods = count + 1, pods + len(plan.pods)
        if pods >= _MAX_PODS_PER_BATCH:
            break
    return count


class CommitPipeline:
    """Its size is bounded by the scheduler, which stops leasing when too many pods are assumed."""

    def __init__(self, context: Context, session: str) -> None:
        self._context = context
        self._session = session
        self._waiting: list[tuple[Plan, Done]] = []
        self._in_flight = 0
        self._changed = Signal()
        self.version = 0

    def submit(self, plan: Plan, done: Done) -> None:
        if not self._waiting:
            self._changed.notify()
        self._waiting.append((plan, done))

    def commit(self, plan: Plan) -> asyncio.Future[Refusal | None]:
        answer: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
        self.submit(plan, lambda refusal, _: None if answer.done() else answer.set_result(refusal))
        return answer

    async def run(self) -> None:
        """Raises Unavailable or ApiError when the API server stays away, or has fenced the session."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                if count := batch_size([plan for plan, _ in self._waiting], self._in_flight):
                    batch, self._waiting = self._waiting[:count], self._waiting[count:]
                    self._in_flight += 1
                    tasks.create_task(self._send(batch))
                else:
                    await self._changed.wait()

    async def _send(self, batch: list[tuple[Plan, Done]]) -> None:
        request = to_request(self._session, [plan for plan, _ in batch])
        response = await call_with_retries(self._context.transport, APISERVER, methods.COMMIT, request)
        await self._context.checkpoint("after-commit")
        version = self.version = max(self.version, response.version)
        refusals = {refusal.index: refusal for refusal in response.refusals}
        if refusals:
            fallen = [item for item in self._waiting if item[0].dependent]
            self._waiting = [item for item in self._waiting if not item[0].dependent]
            for _, done in fallen:
                done(FALLEN, version)
        for index, (_, done) in enumerate(batch):
            done(refusals.get(index), version)
        self._in_flight -= 1
        self._changed.notify()
