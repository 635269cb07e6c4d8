"""`muster capacity`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from muster.cli import results
from muster.cli.options import Jobs, Json, RayAddress
from muster.cli.replay import load_replay
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.cli.typer_app import new_app
from muster.client.manifests import items_of
from muster.experiments.capacity.loads import ScenarioLoad, TraceLoad
from muster.experiments.capacity.search import CapacitySearch
from muster.experiments.load.overrides import overridden
from muster.experiments.load.policies import policy_settings
from muster.experiments.results.files import write_text
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import load_scenario, names_preset, names_scenario, parse_scenario
from muster.inputs.cloud_topology import with_cloud_levels
from muster.inputs.documents import load_documents
from muster.runtime.workers import MAX_JOBS, open_workers
from muster_core.model.errors import BadInput
from muster_core.model.times import parse_duration

app = new_app()


@app.command()
def capacity(
    path: Annotated[
        Path, typer.Argument(metavar="SCENARIO|TRACE|DUMP", help="A scenario, a preset, a trace or a dump.")
    ],
    p95_wait: Annotated[
        str, typer.Option("--p95-wait", metavar="T", help="95% of the jobs must start within this time.")
    ],
    pool: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The pool to size. For a dump, also a label: KEY=VALUE."),
    ] = None,
    job_class: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Count only this class of jobs.")
    ] = None,
    price: Annotated[
        float | None, typer.Option(metavar="X", help="Of one of its nodes, for an hour.")
    ] = None,
    max_nodes: Annotated[int | None, typer.Option(metavar="N", help="Try no larger size.")] = None,
    seeds: results.Seeds = None,
    policy: results.Policy = None,
    changes: results.Changes = None,
    dump: results.Dump = None,
    nodes: results.Nodes = None,
    columns: results.Columns = None,
    arrival_scale: results.ArrivalScale = 1.0,
    failures: results.FaultTrace = None,
    config: results.Config = None,
    jobs: Jobs = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
    report: results.Report = None,
) -> None:
    """Find the smallest pool that keeps a wait, in virtual time. Exits with 1 if no size does."""
    results.check_outputs({"--report": report}, [path, dump, nodes, config, failures])
    try:
        target_s = parse_duration(p95_wait)
    except ValueError as error:
        raise BadInput(f"--p95-wait: {error}") from None
    if price is not None and not 0 < price <= 1e9:
        raise BadInput(f"--price: invalid value {price}: expected a number above 0, up to 1,000,000,000")
    given, is_scenario = results.parse_changes(changes), names_scenario(path)
    chosen = results.seeds_to_compare(seeds, is_scenario)
    load: ScenarioLoad | TraceLoad
    if is_scenario:
        if nodes or config or columns or arrival_scale != 1:
            raise BadInput(results.ONLY_FOR_TRACES)
        if failures:
            raise BadInput("--failures is for traces; a scenario names the file under failures.trace")
        scenario, has_dump = _scenario(path, (policy_settings(policy) if policy else {}) | given, dump)
        load = ScenarioLoad(scenario, pool, price, job_class, has_dump=has_dump)
    else:
        if dump:
            raise BadInput("a trace takes no --from; name a dump with --nodes")
        plan = load_replay(path, nodes, config, arrival_scale, False, columns)
        plan = replace(plan, policy=policy or plan.policy, changes=given, failures=failures)
        load = TraceLoad(plan, pool, price, job_class)
    search = CapacitySearch(load, target_s, chosen, max_nodes)
    with open_workers(jobs, ray_address, MAX_JOBS) as workers, progress(f"Sizing {load.pool.name}") as say:
        search.run(workers, say)
    _write(search, as_json, report)
    sys.exit(130 if search.interrupted else 0 if search.ok else 1)


def _scenario(path: Path, changes: dict[str, Any], dump: Path | None) -> tuple[Scenario, bool]:
    """And whether it starts from a dump. A dump by itself is a scenario with no load but its pending pods."""
    documents = [] if names_preset(path) else load_documents(path)
    if not (documents and isinstance(documents[0], dict) and "kind" in documents[0]):
        return load_scenario(path, changes=changes, dump=dump), dump is not None
    if dump is not None:
        raise BadInput(f"{path}: is a dump already; give --from with a scenario or a preset")
    if any("nodePools" in key for key in changes):
        raise BadInput("nodePools: cannot be changed for a dump, whose nodes take the place of the pools")
    given = {"cluster": {"nodePools": []}, "manifests": [str(path.absolute())]}
    scenario = parse_scenario(overridden(given, changes, in_scenario=True), str(path))
    cluster = with_cloud_levels(scenario.cluster, (item.manifest for item in items_of(documents, str(path))))
    return msgspec.structs.replace(scenario, cluster=cluster), True


def _write(search: CapacitySearch, as_json: bool, report: Path | None) -> None:
    if report is not None:
        from muster.experiments.report.capacity import capacity_report  # matplotlib is slow to import

        write_text(report, capacity_report(search))
    if as_json:
        print_json(search.to_plain())
        if search.best is None:
            print(printable(search.conclusion()), file=sys.stderr)
        return
    if search.curve:
        print(printable(f"{search.load.name}: {search.headline}"), end="\n\n")
        header, rows = search.table()
        print_table([cell.upper() for cell in header], rows)
        print()
    for label, lines in (("note", search.notes()), ("violation", search.violations)):
        for line in lines:
            print(printable(f"{label}: {line}"))
    if search.interrupted:
        print(f"INTERRUPTED after {search.runs} runs")
    print(printable(search.conclusion()), file=sys.stdout if search.best else sys.stderr)
