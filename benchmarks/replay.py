"""The CPU time of `muster replay`, from start to exit, alone or beside another checkout's.

    python -m benchmarks.replay log.swf --against ../old/.venv/bin/python --nodes 128 --policy fifo

Options that are not listed here go to `muster replay`.
"""

import argparse
import json
import resource
import subprocess
import sys
from typing import Any


def measure(python: str, arguments: list[str]) -> tuple[float, dict[str, Any]]:
    """The seconds of CPU, and the results."""
    before_s = _children_cpu_s()
    # -P keeps the working directory off the path, or both sides would run this checkout.
    command = [python, "-P", "-m", "muster", "replay", *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{python} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return _children_cpu_s() - before_s, json.loads(done.stdout)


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
    options, others = parser.parse_known_args()
    sides = {"this checkout": sys.executable} | ({"the other": options.against} if options.against else {})
    print("| Side | Jobs | Pods | Mean wait | CPU |\n| --- | --- | --- | --- | --- |")
    spent = []
    for side, python in sides.items():
        cpu_s, results = measure(python, [options.trace, *others])
        figures = f"{results['jobs']:,} | {results['pods']:,} | {results['mean_wait_s']} s"
        print(f"| {side} | {figures} | {cpu_s:.1f} s |", flush=True)
        spent.append(cpu_s)
    if options.against:
        print(f"\nThe other takes {spent[1] / spent[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
