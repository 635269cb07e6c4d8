"""Runs a range of seeds, in one process or several, and saves what fails."""

from bisect import insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import dump_scenario
from muster.fuzz.generate import generate
from muster.fuzz.settings import gangs_may_never_rest
from muster.fuzz.shrink import shrink
from muster.fuzz.trial import GUARDS, Trial, run_trial
from muster.runtime.workers import Workers
from muster_core.model.errors import BadInput

_MAX_LISTED_FAILURES = 1000

Profiles = str | dict[str, Any] | None  # the user's `scheduling.configuration`, for every seed


@dataclass
class Failure:
    seed: int
    kind: str
    details: str
    scenario: str | None = None  # the file, for the first seed that fails in each way


@dataclass
class Findings:
    runs: int = 0
    violations: int = 0  # seeds that failed
    failures: list[Failure] = field(default_factory=list)
    coverage: Counter[str] = field(default_factory=Counter)
    digest: str = ""  # of all histories, in the order of their seeds
    interrupted: bool = False


def search(seeds: range, workers: Workers, say: Callable[[str], None], profiles: Profiles = None) -> Findings:
    """When interrupted, it returns what the finished seeds have found."""
    findings, digest = Findings(coverage=Counter(dict.fromkeys(GUARDS.values(), 0))), sha256()
    early: dict[int, str] = {}  # the digests of seeds that ended before an earlier one
    try:
        for index, trial in workers.run(partial(_try_seed, seed, profiles) for seed in seeds):
            findings.runs += 1
            findings.coverage.update(+trial.counts)
            early[index] = trial.digest
            while (turn := findings.runs - len(early)) in early:
                digest.update(early.pop(turn).encode())
            if trial.failure:
                findings.violations += 1
                failure = Failure(seeds[index], trial.failure, trial.details)
                insort(findings.failures, failure, key=lambda one: one.seed)
                del findings.failures[_MAX_LISTED_FAILURES:]
            say(f"run {findings.runs:,} of {len(seeds):,}, {findings.violations:,} failed")
    except KeyboardInterrupt:
        findings.interrupted = True
    findings.digest = digest.hexdigest()
    return findings


def save_failure(failure: Failure, directory: Path, *, shrunk: bool, profiles: Profiles = None) -> None:
    """Writes the failure's scenario, and fills in its path and the details of its shrunk form."""
    scenario = _scenario(failure.seed, profiles)
    # Without the step that withdraws such gangs, a smaller scenario would be restless for a good reason.
    misleading = failure.kind == "no rest" and gangs_may_never_rest(scenario.cluster)
    # Every attempt to shrink a run that is stuck would take the whole time limit.
    if shrunk and failure.kind != "stuck" and not misleading:

        def fails(candidate: Scenario) -> bool:
            trial = run_trial(candidate)
            if trial.failure == failure.kind:
                failure.details = trial.details
            return trial.failure == failure.kind

        scenario = shrink(scenario, fails)
    path = directory / f"seed-{failure.seed}.yaml"
    text = dump_scenario(replace(scenario, description=f"Found by muster fuzz: {failure.kind}"))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{path}: cannot save the scenario: {error.strerror}") from None
    failure.scenario = str(path)


def _scenario(seed: int, profiles: Profiles) -> Scenario:
    scenario = generate(seed)
    if profiles is None:
        return scenario
    scheduling = replace(scenario.cluster.scheduling, configuration=profiles)
    return replace(scenario, cluster=replace(scenario.cluster, scheduling=scheduling))


def _try_seed(seed: int, profiles: Profiles) -> Trial:
    return run_trial(_scenario(seed, profiles))
