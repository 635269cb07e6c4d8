"""Starts a cluster's reaper, and stops it."""

import asyncio
import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from muster.faults.table import FileFaultTable
from muster.inputs.documents import to_plain
from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher.cluster import Cluster, connect
from muster.runtime.launcher.messages import STAGE_PATIENCE_S, StartRequest, StartResult
from muster.runtime.launcher.ports import hold_rest_port
from muster.runtime.state_dir import StateDir, write_private
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput

_STOP_PATIENCE_S = 15.0
_PROGRESS_EVERY_S = 5.0

# Told the stage of a start as it changes, and every few seconds.
OnProgress = Callable[[str], None]


@asynccontextmanager
async def launch(
    config: ClusterConfig,
    state_dir: Path | str | None = None,
    *,
    ray_address: str | None = None,
    on_progress: OnProgress | None = None,
) -> AsyncIterator[Cluster]:
    """A ready cluster, which ends with the block or with this process.

    Without `state_dir` it uses a temporary one. Raises BadInput or ClusterFailed.
    """
    state = StateDir(tempfile.mkdtemp(prefix="muster-") if state_dir is None else state_dir)
    request = StartRequest(to_plain(config), ray_address, temporary=state_dir is None)
    with _running_reaper(state, request) as connection:
        await _wait_until_ready(state, connection, on_progress)
        async with connect(str(state)) as cluster:
            yield cluster


async def start_detached(
    config: ClusterConfig,
    state_dir: Path | str,
    ray_address: str | None = None,
    *,
    on_progress: OnProgress | None = None,
) -> None:
    """Returns once the cluster is ready. It then runs until `stop`."""
    state = StateDir(state_dir)
    with _running_reaper(state, StartRequest(to_plain(config), ray_address, temporary=False)) as connection:
        await _wait_until_ready(state, connection, on_progress)
        connection.send(b"\n")  # Tells the reaper to let the cluster outlive this connection.
        connection.close()


def stop(state_dir: Path | str) -> bool:
    """Returns once the cluster's processes are gone; False if it was not running."""
    state = StateDir(state_dir)
    if not state.is_locked():
        return False
    with suppress(OSError):  # A full disk must not keep a cluster from stopping.
        state.stop_file.touch()
    deadline_s = time.monotonic() + _STOP_PATIENCE_S
    asked: set[psutil.Process] = set()
    while state.is_locked() or any(map(_is_alive, asked)):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            for holder in set(state.holders()) - asked:
                asked.add(holder)
                holder.send_signal(signal.SIGTERM)
                holder.send_signal(signal.SIGCONT)
        if time.monotonic() > deadline_s:
            raise ClusterFailed(f"the cluster in {state} does not stop; see {state.log('supervisor')}")
        time.sleep(0.02)
        asked = set(filter(_is_alive, asked))
    return True


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _running_reaper(state: StateDir, request: StartRequest) -> Iterator[socket.socket]:
    """Gives a connection to the reaper, which stops the cluster when it closes with nothing sent."""
    connection, other_end = socket.socketpair()
    with connection:
        with other_end:
            reaper = _spawn(state, request, other_end)
        try:
            yield connection
        finally:
            if connection.fileno() >= 0:
                connection.close()
                reaper.send_signal(signal.SIGCONT)
                reaper.wait()
                if reaper.returncode < 0:  # It was killed, and the supervisor is doing its work.
                    stop(state.path)


def _spawn(state: StateDir, request: StartRequest, connection: socket.socket) -> subprocess.Popen[bytes]:
    lock = state.lock()
    try:
        hold_rest_port(request.config["apiServer"]["port"]).close()
        state.prepare()
        FileFaultTable(state.path).clear()
        write_private(state.start_request_file, msgspec.json.encode(request), durable=False)
        with state.log("supervisor").open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "muster.runtime.launcher.reaper", str(state.path), str(lock)],
                cwd=state.ray_home,  # where no file of the user's can shadow a module
                env=_environment(),
                stdin=connection.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
    except OSError as error:
        raise BadInput(f"--state {state}: cannot be written: {error}") from None
    finally:
        os.close(lock)


def _environment() -> dict[str, str]:
    # Components can import what the caller can, such as a plugin, though their HOME and directory differ.
    paths = dict.fromkeys(os.path.abspath(path) for path in sys.path)
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUSERBASE": site.getuserbase()}


async def _wait_until_ready(
    state: StateDir, connection: socket.socket, on_progress: OnProgress | None
) -> None:
    loop = asyncio.get_running_loop()
    connection.setblocking(False)
    stage, unread = "Starting the supervisor", b""
    start_s = stage_s = loop.time()
    while loop.time() - stage_s < STAGE_PATIENCE_S:
        if on_progress is not None:
            on_progress(f"{stage} ({loop.time() - start_s:.0f}s so far)")
        if not await _readable(connection, _PROGRESS_EVERY_S):
            continue
        if not (chunk := connection.recv(65536)):
            raise ClusterFailed(f"the cluster stopped while it was starting; see {state.log('supervisor')}")
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            result = msgspec.json.decode(line, type=StartResult)
            if result.error:
                raise (BadInput if result.bad_input else ClusterFailed)(result.error)
            if not result.stage:
                return
            stage, stage_s = result.stage, loop.time()
    with suppress(OSError):
        state.keep_file.touch()
    raise ClusterFailed(f'the start was given up after {STAGE_PATIENCE_S}s at "{stage}"; see {state.logs}')


async def _readable(connection: socket.socket, timeout_s: float) -> bool:
    """Reads nothing, so that no message can be lost to the timeout."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(readable.wait(), timeout_s)
    finally:
        loop.remove_reader(connection)
    return readable.is_set()
