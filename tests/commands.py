"""Runs `muster` as a user does, and watches the processes that it leaves."""

import contextlib
import gc
import io
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from muster.cli import main
from muster.runtime.launcher import StateDir
from tests.support import ROOT

MUSTER = [sys.executable, "-m", "muster"]
SMALLEST = "nodePools: []\nnodeAgents: 0\nschedulers: 0\n"


def muster(*arguments, stdin=""):
    """In this process, which saves starting an interpreter."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch(
            "muster.cli.terminal._LOG_EVERY_S", math.inf
        ),  # or a slow machine would add progress lines
        mock.patch.multiple(
            sys,
            argv=["muster", *map(str, arguments)],
            stdin=io.TextIOWrapper(io.BytesIO(stdin.encode())),
            stdout=out,
            stderr=err,
        ),
    ):
        try:
            main()
        except SystemExit as exit:
            status = exit.code
        finally:
            gc.unfreeze()  # A command freezes what is there when it starts, and here that includes garbage.
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def start(*arguments, **options):
    """As a process of its own, which heeds SIGINT even if the tests were started to ignore it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([*MUSTER, *arguments], **options)
    finally:
        signal.signal(signal.SIGINT, inherited)


def succeeds(*arguments, **options):
    result = muster(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*arguments, **options):
    """The one line of a command that must end with status 2."""
    result = muster(*arguments, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    return result.stderr


def components(state):
    return {
        one["name"]: one for one in json.loads(succeeds("status", "--json", "--state", state))["components"]
    }


def cluster_processes(state):
    reaper = min(StateDir(state).holders(), key=lambda holder: holder.pid != os.getsid(holder.pid))
    return [reaper, *reaper.children(recursive=True)]


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def eventually(check):
    """Polls until `check` gives something true. The test's own timeout bounds the wait."""
    while not (result := check()):
        time.sleep(0.05)
    return result


def program(name):
    path = shutil.which(name, path=f"{ROOT / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return path or pytest.skip(f"{name} is not installed; .ci/install-tools installs it")
