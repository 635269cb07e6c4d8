"""The process that sees to it that a cluster leaves nothing behind.

It leads a new session, so the processes of that session are exactly the cluster's. They are ended with
SIGKILL, which works on a paused process too and loses nothing: an acknowledged write is already durable.
"""

import ctypes
import os
import select
import shutil
import signal
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from muster.runtime.launcher.messages import StartRequest
from muster.runtime.state_dir import Process, StateDir

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_MAX_TEMP_PATH = 16  # a socket's path may have 103 bytes, and Ray and mkdtemp add up to 87
_LEAVE_RAY_S = 5.0
_CHECK_DIRECTORY_S = 1.0


def main(state: StateDir, lock: int) -> None:
    request = msgspec.json.decode(state.start_request_file.read_bytes(), type=StartRequest)
    caller = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(lock, False)
    if sys.platform == "linux":  # adopt orphans, which a container's first process may never reap
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    short_enough = len(tempfile.gettempdir()) <= _MAX_TEMP_PATH
    scratch = Path(tempfile.mkdtemp(prefix="ray-", dir=None if short_enough else "/tmp"))
    # Each end of this pair becomes readable when the process at the other end is gone.
    reaper_end, supervisor_end = socket.socketpair()
    supervisor = os.fork()
    os.write(lock, msgspec.json.encode(Process.current()) + b"\n")
    if supervisor:
        supervisor_end.close()
        _wait_for_the_end(caller, reaper_end, lock)
        if request.ray_address:  # other machines' actors are out of this session's reach
            os.kill(supervisor, signal.SIGTERM)
            os.kill(supervisor, signal.SIGCONT)
            select.select([reaper_end], [], [], _LEAVE_RAY_S)
    else:
        reaper_end.close()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        from muster.runtime.launcher.supervisor import supervise

        supervise(state, request, scratch, caller, supervisor_end)
        # Not getppid: a dying reaper's files are closed before its children get a new parent.
        if not select.select([supervisor_end], [], [], 0)[0]:
            os._exit(0)  # The reaper lives, and cleans up.
    _end_session()
    shutil.rmtree(scratch, ignore_errors=True)
    if request.temporary and not state.keep_file.exists():
        shutil.rmtree(state.path, ignore_errors=True)
    elif state.database.exists():
        # So that a copy of the one file holds everything. If this fails, the next start reads the log.
        with suppress(sqlite3.Error), closing(sqlite3.connect(state.database, timeout=1)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    os._exit(0)


def _wait_for_the_end(caller: socket.socket, supervisor: socket.socket, lock: int) -> None:
    signalled, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach())
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    watched = [signalled, supervisor, caller]
    with suppress(ConnectionError):
        # Once the state directory is removed, `down` can no longer find the cluster.
        while os.fstat(lock).st_nlink:
            ready = select.select(watched, [], [], _CHECK_DIRECTORY_S)[0]
            if ready == [caller] and caller.recv(1):
                watched.remove(caller)  # The caller detaches.
            elif ready:
                return


def _end_session() -> None:
    while True:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not (others := [pid for pid in psutil.pids() if _is_ours(pid)]):
            return
        for pid in others:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _is_ours(pid: int) -> bool:
    """Whether it is of this session, and either runs or is ours to reap."""
    try:
        if pid in (0, os.getpid()) or os.getsid(pid) != os.getsid(0):
            return False
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.ppid() == os.getpid()
    except (OSError, psutil.Error):
        return False


if __name__ == "__main__":
    main(StateDir(sys.argv[1]), int(sys.argv[2]))
