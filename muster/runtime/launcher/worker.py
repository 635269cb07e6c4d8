"""What runs in each Ray actor: one component, served over gRPC. It ends only with its process."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NoReturn

import uvloop

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import SqliteDisk
from muster.faults.table import FaultTable, FileFaultTable, MemoryFaultTable
from muster.inputs.documents import convert
from muster.runtime.garbage import lazy_collection, sweep_young
from muster.runtime.host import ComponentHost, wait_while_held_down
from muster.runtime.launcher.assignment import Assignment
from muster.runtime.state_dir import Process, StateDir
from muster.runtime.trace_folder import TraceFolder
from muster_core.config import ClusterConfig
from muster_core.rpc.grpc_transport import GrpcTransport, serve
from muster_core.rpc.stalls import ThreadStalls
from muster_core.rpc.transport import APISERVER

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"

# The loop's thread must let gRPC's and SQLite's threads in promptly.
_SWITCH_INTERVAL_S = 0.0005
_MAX_LOG_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, name: str, assignment: Assignment, local: bool) -> None:
        """`local`: whether the state directory is on this machine."""
        self._name = name
        self._assignment = assignment
        self._state = StateDir(assignment.state_dir) if local else None

    def process(self) -> tuple[int, float]:
        process = Process.current()
        return process.pid, process.started

    def run(self, pid: int) -> None:
        """Returns only if the caller has another process on record, so that no life goes unrecorded."""
        if pid != os.getpid():
            return
        if self._state is not None:
            _send_output_to(self._state.log(self._name))
        logging.basicConfig(level=logging.INFO, format=LOG_FORMAT, force=True)
        faulthandler.enable(sys.stderr.fileno())
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        # Ray's own handlers would count as an exit by choice, after which it restarts nothing.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        log.info("%s starts as process %d", self._name, pid)
        with lazy_collection():
            uvloop.run(_run(self._name, self._assignment, self._state))


def _send_output_to(path: Path) -> None:
    with suppress(OSError):  # A full disk may have no room for a new file. Ray's own log is used then.
        if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        sys.stdout = sys.stderr = path.open("a", buffering=1, errors="backslashreplace")


def _crash(error: BaseException) -> NoReturn:
    """After a bug nothing in memory can be trusted. Ray starts a new process, which reads the state anew."""
    log.critical("exiting after a failure", exc_info=error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    with suppress(OSError):
        print(f"{type(error).__name__}: {error}".partition("\n")[0], file=sys.stderr, flush=True)
    os._exit(1)


async def _run(name: str, assignment: Assignment, state: StateDir | None) -> None:
    try:
        config = convert(assignment.config, ClusterConfig, "the cluster's settings")
        faults: FaultTable = MemoryFaultTable() if state is None else FileFaultTable(state.path)
        await wait_while_held_down(name, faults)
        transport = GrpcTransport(assignment.addresses, assignment.authority, assignment.token)
        disk = None
        if state and name == APISERVER:
            state.check_database()
            disk = SqliteDisk(state.database)
        stalls = ThreadStalls(transport.send_heartbeat)
        trace_sink = (lambda _: None) if state is None else TraceFolder(state.path).sink
        host = ComponentHost(name, config, transport, Random(), faults, stalls, disk, trace_sink=trace_sink)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(host.run())
            tasks.create_task(sweep_young())
            if state and isinstance(host.component, ApiServer):
                from muster.runtime.launcher.front_end import (
                    serve_front_end,  # only this process needs aiohttp
                )

                await serve_front_end(host.component, transport, config, assignment, state)
            address = assignment.addresses[name]
            server = await serve(host.handlers(), address, assignment.keys, assignment.token, _crash)
            gc.freeze()
        await server.stop(None)
        raise RuntimeError(f"{name} returned from run()")
    except BaseException as error:
        _crash(error)
