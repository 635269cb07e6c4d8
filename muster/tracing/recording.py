"""Records the marks of a cluster of real processes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from muster.checker.history import FaultMark
from muster.faults.injector import mark_of
from muster.faults.table import FileFaultTable
from muster.runtime.launcher import Cluster
from muster.runtime.trace_folder import TraceFolder
from muster.tracing.spans import Trace, assemble
from muster_core.model.errors import ApiError
from muster_core.rpc import methods
from muster_core.rpc.clock import now_s
from muster_core.rpc.faults import ProcessFault
from muster_core.rpc.generated.control_pb2 import CheckTracingRequest
from muster_core.rpc.tracing import Mark
from muster_core.rpc.transport import Unavailable, component_names

_ANSWER_TIMEOUT_S = 2.0
_RETRY_S = 0.2
_FAULT_POLL_S = 0.01


@asynccontextmanager
async def recording(cluster: Cluster) -> AsyncIterator[list[Mark]]:
    """Every component that answers is tracing when the block starts. The others join in once they can.

    The list is filled when the block ends.
    """
    folder, found = TraceFolder(cluster.state.path), list[Mark]()
    names = [name for name, member in cluster.members().items() if member.local]

    async def keep_telling(late: list[str]) -> None:
        while late:
            await asyncio.sleep(_RETRY_S)
            late = await _tell(cluster, late)

    with folder.claimed():
        telling = asyncio.create_task(keep_telling(await _tell(cluster, names)))
        try:
            yield found
            found += folder.read()
        finally:
            telling.cancel()
    await _tell(cluster, names)


async def _tell(cluster: Cluster, names: list[str]) -> list[str]:
    """Returns those that did not answer."""

    async def answers(name: str) -> bool:
        with suppress(Unavailable, ApiError):
            await cluster.transport.call(
                name, methods.CHECK_TRACING, CheckTracingRequest(), _ANSWER_TIMEOUT_S
            )
            return True
        return False

    answered = await asyncio.gather(*map(answers, names))
    return [name for name, heard in zip(names, answered, strict=True) if not heard]


async def record_live(cluster: Cluster, started: Callable[[], None], stop: asyncio.Event) -> Trace:
    """Until `stop` is set or the cluster ends. Faults come from other commands, so it watches their table."""
    table, start_s = FileFaultTable(cluster.state.path), now_s()
    in_force: dict[int, FaultMark] = {}
    over: list[FaultMark] = []
    async with recording(cluster) as found:
        started()
        while not stop.is_set() and cluster.state.running_file.exists():
            faults = table.read()
            struck = {
                one.id: mark_of(one, faults.fired.get(one.id), None)
                for one in faults.active
                if one.id in faults.fired or not (isinstance(one.fault, ProcessFault) and one.fault.point)
            }
            over += [replace(mark, until=now_s()) for key, mark in in_force.items() if key not in struck]
            in_force = struck
            await asyncio.sleep(_FAULT_POLL_S)
        end_s = now_s()
    return assemble(found, [*over, *in_force.values()], component_names(cluster.config), start_s, end_s)
