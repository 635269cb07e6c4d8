"""Looks for a seed, or failing that a unit test, that fails with a mutant and passes without it."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field

from tests.mutants.mutant import ROOT, Mutant

# What a mutant raises when the code around it has changed, and it is no longer the bug that it names.
_OUT_OF_DATE = ("NameError", "UnboundLocalError", "ImportError")
# A mutant reaches no other process, and the fuzzer's own tests are no second opinion.
_PYTEST_OPTIONS = ["-x", "-m", "not cluster and not slow", "-p", "no:cacheprovider"]
_PYTEST_OPTIONS += ["--ignore=tests/mutants", "--ignore=tests/muster/fuzz/test_fuzz.py"]
# To rewrite assertions, pytest imports the package of its plugin itself, and so without the mutant.
_PYTEST_OPTIONS += ["--assert=plain"]


@dataclass
class Fate:
    mutant: Mutant
    seed: int | None = None  # the first that caught it
    failure: str = ""  # of that seed: an invariant, or an exception
    test: str = ""  # one that caught it, if no seed did
    failing_anyway: list[str] = field(default_factory=list)  # seeds and tests that were not counted


def hunt(mutant, seeds, test_paths=None):
    fate = Fate(mutant)
    _try_seeds(fate, seeds)
    if fate.seed is None:
        _try_tests(fate, _nearest_first(mutant) if test_paths is None else test_paths)
    return fate


def _try_seeds(fate, seeds):
    while found := _in_new_process(fate.mutant, _first_failing_seed, seeds):
        seed, failure = found
        if failure.startswith(_OUT_OF_DATE):
            raise LookupError(f'mutant "{fate.mutant.name}" is out of date: {failure}')
        if not _in_new_process(None, _first_failing_seed, [seed]):
            fate.seed, fate.failure = found
            return
        fate.failing_anyway.append(f"seed {seed}")
        seeds = range(seed + 1, seeds.stop)


def _try_tests(fate, paths):
    for path in paths:
        options = [path]
        while test := _in_new_process(fate.mutant, _first_failing_test, options):
            if not _in_new_process(None, _first_failing_test, [test]):
                fate.test = test
                return
            fate.failing_anyway.append(test)
            options.append(f"--deselect={test}")


def _nearest_first(mutant):
    """The folders of tests that mirror the mutant's, out to all of them."""
    folders = (ROOT / "tests" / mutant.file).parents
    return [str(it.relative_to(ROOT)) for it in folders if it.is_dir() and it.is_relative_to(ROOT / "tests")]


def _in_new_process(mutant, function, argument):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), mutant and mutant.plant) as pool:
        return pool.submit(function, argument).result()


def _first_failing_seed(seeds):
    # Not before the mutant has been planted.
    from muster.fuzz.generate import generate
    from muster.fuzz.trial import run_trial

    for seed in seeds:
        if failure := run_trial(generate(seed)).failure:
            return seed, failure
    return None


def _first_failing_test(options):
    import pytest  # Slow to import, and most processes only run seeds.

    failed = []

    class Listener:
        def pytest_runtest_logreport(self, report):
            if report.failed:
                failed.append(report.nodeid)

    os.chdir(ROOT)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        status = pytest.main([*_PYTEST_OPTIONS, *options], plugins=[Listener()])
    if not failed and status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(f"pytest {' '.join(options)} could not run: {status!r}")
    return failed[0] if failed else ""
