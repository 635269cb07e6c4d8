"""Runs Muster and the Kubernetes control plane in turn on the same workloads, and prints a table."""

import argparse
import signal
import sys
import time
from pathlib import Path

from benchmarks.cases import RATE, ROWS, Row, Run, Side
from benchmarks.control_plane import find_program
from benchmarks.results import Results, load_results
from benchmarks.sides import measure
from benchmarks.table import render
from muster.runtime.errors import ClusterFailed
from muster_core.model.errors import BadInput
from muster_core.rpc.transport import Unavailable


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, [row.name for row in ROWS]
    add(
        "--rows",
        nargs="+",
        choices=names,
        metavar="ROW",
        help=f"of: {', '.join(names)} (default: all but million)",
    )
    add(
        "--sides",
        nargs="*",
        choices=[side.value for side in Side],
        default=list(Side),
        help="what to run; mixed is `muster schedule` on kube-apiserver. With none, only print --results",
    )
    add("--repeats", type=int, default=3, metavar="N", help="runs of each case on each side (default: 3)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiplies the numbers of nodes and pods")
    add(
        "--results",
        type=Path,
        metavar="FILE",
        help="keep the runs here; a case run anew replaces its old runs",
    )
    add("--append", action="store_true", help="add to a case's old runs instead")
    options = parser.parse_args()
    if options.repeats < 1 or not 0.001 <= options.scale <= 2:
        parser.error("--repeats must be at least 1, and --scale from 0.001 to 2")
    return options


def _run_all(options: argparse.Namespace, rows: list[Row], results: Results) -> bool:
    """Round by round, so that a drift in the machine's speed falls on all alike. False if a run failed."""
    needed = [figure for row in rows for figure in row.figures if figure.side in options.sides]
    runs: dict[tuple[Side, str], list[Run]] = {
        (one.side, one.case): list(results.of(one.side, one.case)) if options.append else [] for one in needed
    }
    if any(side is not Side.MUSTER for side, _ in runs):
        for name in ("etcd", "kube-apiserver", "kube-scheduler"):
            if find_program(name) is None:
                raise BadInput(f"{name} is missing: run .ci/install-tools, or pass --sides muster")
    ok = True
    for _ in range(options.repeats):
        for (side, case), done in runs.items():
            started_s = time.monotonic()
            try:
                done.append(measure(side, case, options.scale))
                outcome = f"{RATE.of(done[-1]):,.0f} pods/s"
            except (ClusterFailed, Unavailable) as error:
                ok, outcome = False, f"failed: {error}"
            print(f"{side}/{case}: {outcome} ({time.monotonic() - started_s:.0f} s in all)", file=sys.stderr)
            results.runs[f"{side}/{case}"] = done
            if options.results:
                results.save(options.results)
    return ok


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    named = options.rows or [row.name for row in ROWS if row.by_default]
    try:
        results = load_results(options.results, options.scale, adding=bool(options.sides))
        ok = _run_all(options, [row for row in ROWS if row.name in named], results)
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    # Unless rows are named, one that is not run by default still shows what --results holds for it.
    rows = [row for row in ROWS if row.name in named or (not options.rows and results.median(row.figure))]
    print(render(results, rows))
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
