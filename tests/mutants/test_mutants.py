"""The mutants stay ready for `make mutants`, and its verdicts can be trusted."""

import pytest

from tests.mutants import hunt as hunting
from tests.mutants.catalog import MUTANTS
from tests.mutants.hunt import Fate, hunt
from tests.mutants.mutant import ROOT, Mutant
from tests.mutants.report import summary

BY_NAME = {mutant.name: mutant for mutant in MUTANTS}
# name: the invariant that must break, and a seed near which to look
QUICK = {
    "the queue's order is reversed": ("priority-order", 26),
    "events during an attempt are lost": ("progress", 4),
    "a forgotten assumption wakes nobody": ("progress", 19),
    "a partial gang is not rolled back": ("partial-gang", 21),
    "dead schedulers are not fenced": ("fencing", 10),
    "room is not rechecked": ("room", 15),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_a_mutant_still_applies(name):
    mutant = BY_NAME[name]
    unchanged = Mutant(name, mutant.file, mutant.old, mutant.old)
    assert mutant.compile() != unchanged.compile()


def test_no_two_mutants_share_a_name():
    assert len(BY_NAME) == len(MUTANTS)


def test_a_mutant_whose_text_is_gone_is_refused_by_name():
    with pytest.raises(LookupError, match=r'"stale": .* 0 times'):
        Mutant("stale", "scheduler/session.py", "no such text", "").compile()


@pytest.mark.parametrize("name", QUICK)
def test_the_fuzzer_catches(name):
    invariant, first_seed = QUICK[name]
    source = (ROOT / BY_NAME[name].file).read_bytes()
    fate = hunt(BY_NAME[name], range(first_seed, first_seed + 300), test_paths=[])
    assert fate.failure == invariant
    assert (ROOT / BY_NAME[name].file).read_bytes() == source


def test_what_fails_without_the_mutant_is_not_counted(monkeypatch):
    def run(mutant, function, argument):
        if function is hunting._first_failing_seed:
            return (3, "room") if 3 in argument else None
        if mutant is None:
            return "broken" if argument == ["broken"] else ""
        return "sharp" if "--deselect=broken" in argument else "broken"

    monkeypatch.setattr(hunting, "_in_new_process", run)
    fate = hunt(MUTANTS[0], range(10))
    assert (fate.seed, fate.test, fate.failing_anyway) == (None, "sharp", ["seed 3", "broken"])


def test_a_unit_test_is_named_for_a_mutant_that_no_seed_catches():
    path = "tests/muster_core/model/test_json_search.py"
    mutant = Mutant("nothing is found", "muster_core/model/json_search.py", ">= 0", "< 0")
    assert hunt(mutant, range(0), [path]).test.startswith(f"{path}::")


def test_a_mutant_in_the_package_of_the_pytest_plugin_reaches_the_tests():
    path = "tests/muster/controllers/test_node_lifecycle.py"
    fate = hunt(BY_NAME["taints evict before their toleration has run out"], range(0), [path])
    assert fate.test == f"{path}::test_pods_of_a_lost_node_are_evicted_by_their_tolerations"


@pytest.mark.parametrize(
    ("by_seed", "by_test", "survivors", "passes"), [(9, 1, 0, True), (9, 0, 1, False), (8, 2, 0, False)]
)
def test_a_run_fails_for_a_survivor_or_too_few_caught_by_seeds(by_seed, by_test, survivors, passes):
    mutant = MUTANTS[0]
    fates = by_seed * [Fate(mutant, seed=0)] + by_test * [Fate(mutant, test="t")] + survivors * [Fate(mutant)]
    assert summary(fates, 300)[1] is passes
