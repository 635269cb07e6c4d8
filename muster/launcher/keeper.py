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
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from muster.launcher.orders import Orders
from muster.launcher.state import Process, StateDir

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_MAX_TEMP_PATH = 16  # Ray adds up to 90 bytes, and a socket's path may have 107
_LEAVE_RAY_S = 5.0


def main(state: StateDir, lock: int) -> None:
    orders = msgspec.json.decode((state.ray_home / "orders.json").read_bytes(), type=Orders)
    leash = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(lock, False)
    if sys.platform == "linux":  # adopt orphans, which a container's first process may never reap
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    scratch = Path(
        tempfile.mkdtemp(dir=None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH - 12 else "/tmp")
    )
    # Each end of this pair becomes readable when the process at the other end is gone.
    keeper_end, supervisor_end = socket.socketpair()
    supervisor = os.fork()
    os.write(lock, msgspec.json.encode(Process.current()) + b"\n")
    if supervisor:
        supervisor_end.close()
        _wait_for_the_end(leash, keeper_end)
        if orders.ray_address:  # other machines' actors are out of this session's reach
            os.kill(supervisor, signal.SIGTERM)
            os.kill(supervisor, signal.SIGCONT)
            select.select([keeper_end], [], [], _LEAVE_RAY_S)
    else:
        keeper_end.close()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        from muster.launcher.supervisor import supervise

        supervise(state, orders, scratch, leash, supervisor_end)
        if os.getppid() == os.getsid(0):
            os._exit(0)
    state.running_file.unlink(missing_ok=True)
    _end_session()
    shutil.rmtree(scratch, ignore_errors=True)
    if orders.temporary:
        shutil.rmtree(state.path, ignore_errors=True)
    os._exit(0)


def _wait_for_the_end(leash: socket.socket, supervisor: socket.socket) -> None:
    signalled, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach())
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    watched = [signalled, supervisor, leash]
    with suppress(ConnectionError):
        while select.select(watched, [], [])[0] == [leash] and leash.recv(1):
            watched.remove(leash)  # The caller detaches.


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
