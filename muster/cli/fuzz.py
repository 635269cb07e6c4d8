"""`muster fuzz`: searches seeded simulations for violations."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from muster.cli.options import Jobs, Json, RayAddress, parse_seeds
from muster.cli.terminal import print_json, print_table, print_warning, printable, progress
from muster.cli.typer_app import new_app
from muster.fuzz.search import Failure, Findings, Profiles, save_failure, search
from muster.inputs.cluster_config import parse_config
from muster.inputs.documents import load_document
from muster.runtime.workers import open_workers
from muster_core.model.errors import BadInput

app = new_app()


@app.command()
def fuzz(
    seeds: Annotated[str, typer.Option(metavar="A:B", help="From seed A up to, not including, B.")] = "0:100",
    jobs: Jobs = None,
    ray_address: RayAddress = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where failures are saved.")] = Path(
        "fuzz-failures"
    ),
    shrink: Annotated[bool, typer.Option(help="Shrink a failure before saving it.")] = True,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config",
            "-c",
            metavar="FILE",
            help="Use the profiles of this cluster.yaml or scheduler configuration.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Run the scenario of each seed in virtual time and check it. Exits with 1 if any fails."""
    chosen = parse_seeds(seeds)
    if out.exists() and not out.is_dir():
        raise BadInput(f"--out: {out} is not a directory")
    profiles = None if config is None else _profiles(config)
    started_s = time.monotonic()
    with progress("Fuzzing") as say:
        with open_workers(jobs, ray_address, len(chosen)) as workers:
            findings = search(chosen, workers, say, profiles)
        seconds = time.monotonic() - started_s
        by_kind: dict[str, list[Failure]] = {}
        for failure in findings.failures:
            by_kind.setdefault(failure.kind, []).append(failure)
        for first, *_ in by_kind.values():
            say(f"shrinking seed {first.seed} ({first.kind})")
            save_failure(first, out, shrunk=shrink and not findings.interrupted, profiles=profiles)
    if json:
        coverage = dict(sorted(findings.coverage.items()))
        failures = [asdict(failure) for failure in findings.failures]
        print_json(
            vars(findings) | {"failures": failures, "coverage": coverage, "seconds": round(seconds, 3)}
        )
    else:
        _print_findings(findings, by_kind, seconds)
    raise typer.Exit(1 if findings.violations else 130 if findings.interrupted else 0)


def _profiles(path: Path) -> Profiles:
    document = load_document(path)
    if isinstance(document, dict) and document.get("kind") == "KubeSchedulerConfiguration":
        document = {"scheduling": {"configuration": document}}
    profiles = parse_config(document, str(path), path.parent).scheduling.configuration
    if profiles is None:
        raise BadInput(
            f"--config {path}: has no scheduling.configuration, which is all that fuzz takes from it"
        )
    if [*document, *document["scheduling"]] != ["scheduling", "configuration"]:
        print_warning(f"{path}: only scheduling.configuration is used; each seed draws the other settings")
    return profiles


def _print_findings(findings: Findings, by_kind: dict[str, list[Failure]], seconds: float) -> None:
    print_table(["EXERCISED", "COUNT"], [[name, f"{n:,}"] for name, n in sorted(findings.coverage.items())])
    for kind, failures in by_kind.items():
        listed = ", ".join(str(failure.seed) for failure in failures[:20])
        print(f"\n{printable(kind)}: seeds {listed}{', ...' * (len(failures) > 20)}")
        print("\n".join(f"  {printable(line)}" for line in failures[0].details.splitlines()))
        print(f"  Replay it with: muster run --sim {failures[0].scenario}")
    print(f"\n{findings.runs:,} runs in {seconds:.1f}s, {findings.violations:,} with a violation")
    if findings.interrupted:
        print("INTERRUPTED: the other seeds were not run")
