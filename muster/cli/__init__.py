"""The `muster` command. A command's module is imported only when that command runs."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module, metadata
from typing import NoReturn

from muster.cli.terminal import printable
from muster.inputs.documents import brief, nearest
from muster.runtime.errors import ClusterFailed
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.errors import Unavailable

# command: (module of this package, which has a Typer named `app`; summary)
_COMMANDS = {
    "up": ("lifecycle", "Start a cluster"),
    "down": ("lifecycle", "Stop the cluster and keep its data"),
    "status": ("lifecycle", "Show the cluster's processes and what they are doing"),
    "apply": ("objects", "Create or update the objects in files"),
    "get": ("get", "List objects"),
    "delete": ("objects", "Delete objects"),
    "explain": ("explain", "Say why a pod or a group waits, or why it got its node"),
    "run": ("run", "Run a scenario: cluster, workload, faults and expectations"),
    "fault": ("fault", "Inject, list and heal faults on a running cluster"),
    "trace": ("trace", "Record what each process of a running cluster does, for Perfetto"),
    "check": ("check", "Judge a recorded history"),
    "fuzz": ("fuzz", "Search seeded simulations for violations"),
    "perf": ("perf", "Run one of upstream's scheduler_perf workloads"),
    "replay": ("replay", "Replay a trace in virtual time"),
    "compare": ("compare", "Run one workload under several settings"),
    "capacity": ("capacity", "Find the smallest pool that keeps a wait"),
    "schedule": ("schedule", "Schedule for a real Kubernetes cluster"),
    "record": ("record", "Record a real Kubernetes cluster's history, for check"),
}


def main() -> None:
    # Looking for cycles among freshly imported modules, and again at exit, is a third of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # Its idle threads spin, and Muster gives them no work.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may hold what the locale cannot.
    try:
        _dispatch(sys.argv[1:])
    except BadInput as error:
        _fail(str(error), 2)
    except ApiError as error:
        _fail(error.message, 2 if error.code < 500 else 1)
    except ClusterFailed as error:
        _fail(str(error), 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Otherwise Python complains again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def _dispatch(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], [*rest[1:], "--help"]
    if name in ("-h", "--help", "help"):
        print("Usage: muster COMMAND [OPTIONS]\n")
        print("A Kubernetes-compatible gang scheduler, and a local cluster to try it on.\n")
        for command, (_, summary) in _COMMANDS.items():
            print(f"  {command:<10}{summary}")
        print("\n`muster COMMAND --help` lists a command's options.")
    elif name in ("--version", "version"):
        print(f"muster {metadata.version('muster')}")
    elif name in _COMMANDS:
        _run(name, rest)
    else:
        raise BadInput(f"unknown command {brief(name)}; {nearest(name, _COMMANDS)}")


def _run(name: str, arguments: list[str]) -> NoReturn:
    from muster.cli.typer_app import run_command

    app = import_module(f"{__name__}.{_COMMANDS[name][0]}").app
    gc.freeze()
    try:
        sys.exit(run_command(app, name, arguments))
    except Unavailable as error:
        raise ClusterFailed(f"{error}; `muster status` shows which components answer") from None
