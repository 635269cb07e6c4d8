"""The settings of a replay that are not the cluster's: how nodes fail, and how the trace's jobs resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from muster.experiments.failures.settings import Failures
from muster.experiments.load.classes import JobClass
from muster.experiments.load.overrides import overridden
from muster.experiments.load.synthetic import training_of
from muster.experiments.load.work import Training
from muster.inputs.documents import convert

_OF_JOBS = ("checkpointEvery", "checkpointTakes", "restartTakes", "replaceWithin", "slowdownAcross")


class Failing(NamedTuple):
    failures: Failures | None
    training: Training | None  # of every job


def is_about_failing(path: str) -> bool:
    return path.partition(".")[0] in (*_OF_JOBS, "failures")


def failing_of(trace: Path | None, changes: Mapping[str, Any]) -> Failing:
    """With failures, a job without checkpoints starts over. Raises BadInput."""
    given: dict[str, Any] = {} if trace is None else {"failures": {"trace": str(trace)}}
    own = {path: value for path, value in changes.items() if is_about_failing(path)}
    given = overridden(given, own, in_scenario=False)
    failures = convert(given.pop("failures"), Failures, "--set: failures") if "failures" in given else None
    training = training_of(convert(given | {"name": "", "arrivals": {}}, JobClass, "--set"), "--set jobs")
    return Failing(failures, training or (None if failures is None else Training()))
