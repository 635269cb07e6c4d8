"""`muster compare`."""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from kubemodel.errors import BadInput
from muster.cli import results
from muster.cli.attend import attend
from muster.cli.options import Json
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.cluster_config import load_config
from muster.documents import brief
from muster.load.overrides import parse_assignment
from muster.load.policies import policy_settings
from muster.results.comparison import Column, Comparison
from muster.results.files import write_text
from muster.results.summary import Run
from muster.scenario.format import Scenario
from muster.scenario.loading import is_preset, load_scenario
from muster.scenario.measuring import measure
from muster.traces.loading import load_site, load_trace
from muster.traces.replay import Replay, replay, settings_of

app = typer.Typer()

MAX_COLUMNS = 16
MAX_SEEDS = 100

_POLICY = "policy"
_Axis = dict[str, dict[str, Any]]  # by the name of each choice, what it changes
_Player = Callable[[int, Callable[[str], None]], Run]  # takes a seed, and where to report progress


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
    seeds: Annotated[
        str | None, typer.Option(metavar="A:B", help="From A up to but not B. Default: 0:3; 0:1 for a trace.")
    ] = None,
    changes: results.Changes = None,
    real: Annotated[bool, typer.Option("--real", help="Run a scenario on real processes.")] = False,
    sim: Annotated[bool, typer.Option("--sim", help="Run in virtual time, which is the default.")] = False,
    dump: results.Dump = None,
    nodes: results.Nodes = None,
    arrival_scale: results.ArrivalScale = 1.0,
    config: results.Config = None,
    check: results.Check = False,
    as_json: Json = False,
    report: results.Report = None,
) -> None:
    """Run one workload under several settings and seeds. By default, under the scenario's `variants`."""
    results.check_outputs(report, None)
    given, axes = results.parse_changes(changes), _axes(vary or [], policy or [])
    players: list[_Player]
    if is_preset(path) or path.suffix.lower() in (".yaml", ".yml", ".json"):
        if nodes or config or arrival_scale != 1 or (real and sim):
            raise BadInput(
                "a scenario takes none of --nodes, --config and --arrival-scale, and one of --sim and --real"
            )
        base = load_scenario(path, changes=given, dump=dump)
        name, columns = base.name, _columns(axes or [base.variants])
        scenarios = [load_scenario(path, changes=given | _settings(one), dump=dump) for one in columns]
        players, seeds = [partial(_play, one, real) for one in scenarios], seeds or "0:3"
    else:
        if real or dump:
            raise BadInput("a trace takes neither --real nor --from; name a dump with --nodes")
        settings, trace = load_config(config), load_trace(path)
        site, name, columns = load_site(nodes, trace, settings), str(path), _columns(axes)
        plan = Replay(trace=trace, site=site, config=settings, arrival_scale=arrival_scale, checked=check)
        usual = "priority" if config is None else None
        plans = [
            replace(plan, policy=one.changes.get(_POLICY, usual), changes=given | _settings(one))
            for one in columns
        ]
        for one in plans:
            settings_of(one)
        players, seeds = [partial(replay, one) for one in plans], seeds or "0:1"
    with progress(f"Comparing {name}") as say:
        for seed, (column, play) in product(_seeds(seeds), zip(columns, players, strict=True)):
            column.runs.append(play(seed, partial(_say, say, f"{column.name}, seed {seed}")))
    comparison = Comparison(name, columns)
    _hand_over(comparison, as_json, report)
    sys.exit(0 if all(run.ok for run in comparison.runs) else 1)


def _say(say: Callable[[str], None], prefix: str, text: str) -> None:
    say(f"{prefix}: {text}")


def _play(scenario: Scenario, real: bool, seed: int, say: Callable[[str], None]) -> Run:
    result = attend(scenario, seed, say, sim=not real)
    if result.interrupted:
        raise KeyboardInterrupt
    return measure(scenario, result)


def _hand_over(comparison: Comparison, as_json: bool, report: Path | None) -> None:
    if report is not None:
        from muster.report import comparison_report  # matplotlib is slow to import

        write_text(report, comparison_report(comparison))
    if as_json:
        print_json(comparison.to_plain())
        return
    print(printable(f"{comparison.name}: {comparison.headline}"), end="\n\n")
    header, rows = comparison.table()
    print_table([*map(printable, header)], rows)
    for line in comparison.findings():
        print(printable(f"note: {line}"))


def _axes(vary: list[str], policies: list[str]) -> list[_Axis]:
    names = [name.strip() for one in policies for name in one.split(",")]
    axes: list[_Axis] = [{name: {_POLICY: name} for name in names}] if names else []
    for text in vary:
        key, values = parse_assignment(text, "--vary", several=True)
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


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d{1,18}):(\d{1,18})", text, re.ASCII)
    if not found or not 0 < int(found[2]) - int(found[1]) <= MAX_SEEDS:
        raise BadInput(
            f"--seeds: invalid value {brief(text)}: expected A:B, such as 0:5, with 1 to {MAX_SEEDS} seeds"
        )
    return range(int(found[1]), int(found[2]))
