"""The CPU time of `muster replay`, from start to exit, alone or beside another checkout's.

    python -m benchmarks.replay log.swf --against ../old/.venv/bin/python --nodes 128 --policy fifo

Options that are not listed here go to `muster replay`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from statistics import median
from typing import Any


def run_replay(python: str, arguments: list[str]) -> str:
    # -P keeps the working directory off the path, or both sides would run this checkout.
    command = [python, "-P", "-m", "muster", "replay", *arguments]
    # An installed Muster has its bytecode. A checkout that may not write any would compile at every start.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    if done.returncode:
        sys.exit(f"{python} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def measure(python: str, arguments: list[str]) -> tuple[float, dict[str, Any]]:
    """The seconds of CPU, and the results."""
    before_s = _children_cpu_s()
    results = run_replay(python, [*arguments, "--json"])
    return _children_cpu_s() - before_s, json.loads(results)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.replay",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("trace", help="its path, before any option of `muster replay`")
    parser.add_argument("--against", metavar="PYTHON", help="the Python of another checkout")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side, in turn (default: 3)")
    options, others = parser.parse_known_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    sides = {"this checkout": sys.executable} | ({"the other": options.against} if options.against else {})
    for python in sides.values():
        run_replay(python, ["--help"])
    print("| Side | Jobs | Pods | Mean wait | CPU |\n| --- | --- | --- | --- | --- |")
    spent: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(options.repeats):
        for side, python in sides.items():
            cpu_s, results = measure(python, [options.trace, *others])
            figures = f"{results['jobs']:,} | {results['pods']:,} | {results['mean_wait_s']} s"
            print(f"| {side} | {figures} | {cpu_s:.2f} s |", flush=True)
            spent[side].append(cpu_s)
    if options.against:
        ours_s, theirs_s = map(median, spent.values())
        print(f"\nBy the medians, the other takes {theirs_s / ours_s:.1f} times as long.")


if __name__ == "__main__":
    main()
