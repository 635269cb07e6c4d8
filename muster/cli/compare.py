"""`muster compare`."""

import math
import sys
from bisect import insort
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from muster.cli import results
from muster.cli.interactive import run_interactively, warn_if_long
from muster.cli.options import Jobs, Json, RayAddress
from muster.cli.replay import load_replay
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.cli.typer_app import new_app
from muster.experiments.load.overrides import parse_assignment
from muster.experiments.load.policies import policy_settings
from muster.experiments.results.comparison import Column, Comparison
from muster.experiments.results.files import write_text
from muster.experiments.results.summary import Run
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import load_scenario, names_scenario
from muster.experiments.scenario.measuring import measure, simulate_and_measure
from muster.experiments.traces.plan import Replay, settings_of
from muster.experiments.traces.replay import replay
from muster.runtime.workers import Workers, open_workers
from muster_core.model.errors import BadInput

app = new_app()

MAX_COLUMNS = 16

_POLICY = "policy"
_Axis = dict[str, dict[str, Any]]  # by the name of each choice, what it changes
_Player = Callable[[int], Run]  # takes a seed


@app.command()
def compare(
    path: Annotated[Path, typer.Argument(metavar="SCENARIO|TRACE", help="A scenario, a preset or a trace.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting and its values. Several give every combination."),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Of priority, fifo, largest-first and backfill.")
    ] = None,
    seeds: results.Seeds = None,
    changes: results.Changes = None,
    real: Annotated[bool, typer.Option("--real", help="Run a scenario on real processes.")] = False,
    sim: Annotated[bool, typer.Option("--sim", help="Run in virtual time, which is the default.")] = False,
    dump: results.Dump = None,
    nodes: results.Nodes = None,
    columns: results.Columns = None,
    arrival_scale: results.ArrivalScale = 1.0,
    failures: results.FaultTrace = None,
    config: results.Config = None,
    check: results.Check = False,
    jobs: Jobs = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
    report: results.Report = None,
) -> None:
    """Run one workload under several settings and seeds. By default, under the scenario's `variants`."""
    results.check_outputs({"--report": report}, [path, dump, nodes, config, failures])
    given, axes = results.parse_changes(changes), _axes(vary or [], policy or [])
    is_scenario = names_scenario(path)
    chosen = results.seeds_to_compare(seeds, is_scenario)
    if real and sim:
        raise BadInput("give either --sim or --real")
    if real and (jobs not in (None, 1) or ray_address):
        raise BadInput("--real makes one run at a time, on this machine: leave out --jobs and --ray-address")
    if is_scenario:
        if nodes or config or columns or arrival_scale != 1:
            raise BadInput(results.ONLY_FOR_TRACES)
        if failures:
            raise BadInput("--failures is for traces; a scenario names the file under failures.trace")
        comparison, players = _of_scenario(path, axes, given, dump, real)
    else:
        if real or dump:
            raise BadInput("a trace takes neither --real nor --from; name a dump with --nodes")
        plan = load_replay(path, nodes, config, arrival_scale, check, columns)
        comparison, players = _of_trace(replace(plan, failures=failures), axes, given)
    comparison.planned = len(chosen) * len(players)
    with open_workers(1 if real else jobs, ray_address, comparison.planned) as workers:
        _fill(comparison, players, chosen, workers)
    _write_comparison(comparison, as_json, report)
    sys.exit(130 if comparison.interrupted else 0 if comparison.ok else 1)


def _fill(comparison: Comparison, players: list[_Player], seeds: range, workers: Workers) -> None:
    """Seed by seed, so that an interrupt leaves runs that can be paired."""
    calls = (partial(play, seed) for seed, play in product(seeds, players))
    with progress(f"Comparing {comparison.name}: run 1 of {comparison.planned}") as say:
        try:
            for done, (index, run) in enumerate(workers.run(calls), 1):
                column = comparison.columns[index % len(players)]
                insort(column.runs, run, key=lambda one: one.seed)
                say(f"run {done} of {comparison.planned} done: {column.name}, seed {run.seed}")
        except KeyboardInterrupt:
            if not comparison.runs:
                raise
            comparison.keep_finished()


def _of_scenario(
    path: Path, axes: list[_Axis], given: dict[str, Any], dump: Path | None, real: bool
) -> tuple[Comparison, list[_Player]]:
    base = load_scenario(path, changes=given, dump=dump)
    columns = _columns(axes or [base.variants])
    scenarios = [load_scenario(path, changes=given | _settings(one), dump=dump) for one in columns]
    if real:
        warn_if_long(base, "without --real it is in virtual time")
    play = _play_on_real_processes if real else simulate_and_measure
    return Comparison(base.name, columns), [partial(play, one) for one in scenarios]


def _of_trace(plan: Replay, axes: list[_Axis], given: dict[str, Any]) -> tuple[Comparison, list[_Player]]:
    columns = _columns(axes)
    plans = [
        replace(plan, policy=one.changes.get(_POLICY, plan.policy), changes=given | _settings(one))
        for one in columns
    ]
    for one in plans:
        settings_of(one)  # A wrong setting is refused before the first run.
    return Comparison(plan.trace.source, columns), [partial(replay, one) for one in plans]


def _play_on_real_processes(scenario: Scenario, seed: int) -> Run:
    result = run_interactively(scenario, seed, lambda text: None, sim=False)
    if result.interrupted:
        raise KeyboardInterrupt
    return measure(scenario, result)


def _write_comparison(comparison: Comparison, as_json: bool, report: Path | None) -> None:
    if report is not None:
        from muster.experiments.report import comparison_report  # matplotlib is slow to import

        write_text(report, comparison_report(comparison))
    if as_json:
        print_json(comparison.to_plain())
        return
    print(printable(f"{comparison.name}: {comparison.headline}"), end="\n\n")
    header, rows = comparison.table()
    print_table([*map(printable, header)], rows)
    print(f"\n{comparison.legend}")
    for line in comparison.findings():
        print(printable(f"note: {line}"))


def _axes(vary: list[str], policies: list[str]) -> list[_Axis]:
    names = [name.strip() for one in policies for name in one.split(",")]
    axes: list[_Axis] = [{name: {_POLICY: name} for name in names}] if names else []
    for text in vary:
        key, values = parse_assignment(text, "--vary", several=True)
        if key == "seed":
            raise BadInput("--vary seed: every setting runs with the same seeds; give them with --seeds")
        words = [value if isinstance(value, str) else msgspec.json.encode(value).decode() for value in values]
        axes.append(
            {
                f"{key.rpartition('.')[2]}={word}": {key: value}
                for word, value in zip(words, values, strict=True)
            }
        )
    return axes


def _columns(axes: list[_Axis]) -> list[Column]:
    if not axes or not all(axes):
        raise BadInput("nothing to compare: give --vary or --policy, or `variants` in the scenario")
    if (count := math.prod(map(len, axes))) > MAX_COLUMNS:
        raise BadInput(f"{count:,} combinations of settings, where at most {MAX_COLUMNS} can be compared")
    return [
        Column(", ".join(name for name, _ in choices), {key: one[key] for _, one in choices for key in one})
        for choices in product(*(axis.items() for axis in axes))
    ]


def _settings(column: Column) -> dict[str, Any]:
    changes = dict(column.changes)
    return (policy_settings(str(changes.pop(_POLICY))) if _POLICY in changes else {}) | changes
