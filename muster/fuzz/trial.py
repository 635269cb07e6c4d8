"""Runs one scenario in virtual time, and says whether and how it failed."""

import hashlib
import signal
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NoReturn

from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.runner import simulate
from muster_core import guard_hits
from muster_core.commit.refusals import Guard
from scheduler.queue.hints import WakeGuard

# Each guard's name in the counts.
GUARDS: dict[StrEnum, str] = {guard: f"guard {guard}" for guard in (*Guard, *WakeGuard)}

# A seed takes a fraction of a second. One that takes this long spins without letting virtual time pass.
CPU_LIMIT_S = 20.0


@dataclass
class Trial:
    failure: str = ""  # an invariant, or an exception and where it was raised; "" for a pass
    details: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    digest: str = ""  # SHA-256 of the history


class _Stuck(SystemExit):
    """A SystemExit, because asyncio lets no other exception out of a callback."""


@contextmanager
def _cpu_limit(limit_s: float) -> Iterator[None]:
    def give_up(*_: object) -> NoReturn:
        raise _Stuck

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, limit_s, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def run_trial(scenario: Scenario, cpu_limit_s: float = CPU_LIMIT_S) -> Trial:
    try:
        with _cpu_limit(cpu_limit_s), guard_hits.counting() as hits:
            result = simulate(scenario, scenario.seed, direct=False)
    except _Stuck as error:
        where = "".join(traceback.format_tb(error.__traceback__)[-7:-1])
        return Trial("stuck", f"still running after {cpu_limit_s:g}s of CPU time, at\n{where}")
    except Exception as error:  # Whatever a component raises is the finding.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        failure = f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"
        return Trial(failure, "".join(traceback.format_exception(error, limit=-6, chain=False)))
    verdict = result.verdict
    counts = verdict.counts + Counter(f"fault {mark.kind}" for mark in result.marks)
    counts.update({GUARDS[guard]: count for guard, count in hits.items()})
    # Refused plans leave no write. A scheduler that restarts counts them from 0 again.
    counts["conflicts"] = sum(
        (status or {}).get("conflicts", 0) for status in result.ending.components.values()
    )
    trial = Trial(counts=counts, digest=hashlib.sha256(b"\n".join(result.history)).hexdigest())
    if verdict.violations:
        trial.failure, trial.details = verdict.violations[0].invariant, str(verdict.violations[0])
    elif not result.ending.settled:
        trial.failure, trial.details = "no rest", "\n".join(result.notes)
    return trial
