import gc
import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from muster.cli import main
from muster.experiments.scenario.loading import dump_scenario, load_scenario, parse_scenario
from muster.faults.validation import KINDS
from muster.fuzz.generate import generate
from muster.fuzz.search import search
from muster.fuzz.trial import GUARDS, run_trial
from muster.fuzz.volumes import ONLY_VOLUMES
from muster.inputs.documents import parse_documents
from muster.runtime.workers import Workers
from scheduler.queue.service import QueueService

QUICK_SEEDS = range(60)


@pytest.fixture
def fuzz(monkeypatch, capsys, tmp_path):
    def fuzz(*options):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["muster", "fuzz", "--jobs=1", *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return fuzz


def test_the_quick_seeds_pass_and_exercise_every_mechanism():
    findings = search(QUICK_SEEDS, Workers(), lambda text: None)
    assert not findings.failures, "\n".join(f"seed {it.seed}: {it.details}" for it in findings.failures)
    expected = {"binds", "gang binds", "partial binds", "topology binds", "evictions", "reservations"}
    assert expected | {"conflicts", "progress checks", "fault kill", "fault pause"} <= set(findings.coverage)
    assert all(findings.coverage[f"guard {name}"] for name in ("room", "node changed", "fenced"))


def test_a_guard_that_no_seed_hit_is_listed_with_0(fuzz):
    coverage = json.loads(fuzz("--seeds", "0", "--json")[1])["coverage"]
    assert set(GUARDS.values()) <= set(coverage)
    assert coverage["guard victim priority"] == 0


def test_a_seed_gives_the_same_history_in_any_process():
    def digest(hash_seed, jobs):
        command = [sys.executable, "-m", "muster", "fuzz", "--seeds", "0:8", "--json", "--jobs", jobs]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)

    one, other = digest("1", "1"), digest("2", "2")
    assert (one["runs"], one["violations"]) == (8, 0)
    assert one["digest"] == other["digest"]
    assert one["coverage"] == other["coverage"]


@pytest.mark.parametrize("seed", range(8))
def test_a_generated_scenario_is_a_valid_file(seed):
    scenario = generate(seed)
    assert parse_scenario(parse_documents(dump_scenario(scenario), "file")[0], "file") == scenario


def test_the_generator_uses_every_kind_of_object_and_fault():
    scenarios = [generate(seed) for seed in range(200)]
    steps = [step for scenario in scenarios for step in scenario.timeline]
    kinds = Counter((item["apiVersion"], item["kind"]) for step in steps for item in step.apply)
    assert len(kinds) == 29, kinds
    steps += [step for seed in ONLY_VOLUMES[:20] for step in generate(seed).timeline]
    assert {step.fault.kind for step in steps if step.fault} == set(KINDS)


def test_a_failure_is_shrunk_and_saved_as_a_scenario_that_fails_the_same_way(fuzz, monkeypatch):
    def status(self, topic, argument, real=QueueService.inspect):
        return real(self, topic, argument) | {"leased": 1} if topic == "status" else None

    monkeypatch.setattr(QueueService, "inspect", status)
    code, out, _ = fuzz("--seeds", "3", "--json")
    [failure] = json.loads(out)["failures"]
    assert (code, failure["seed"], failure["kind"]) == (1, 3, "at-rest")
    saved = load_scenario(failure["scenario"])
    assert len(saved.timeline) <= 1 < len(generate(3).timeline)
    assert run_trial(saved).failure == "at-rest"


def test_a_components_exception_is_a_failure(monkeypatch):
    async def run(self):
        raise KeyError("lost")

    monkeypatch.setattr(QueueService, "run", run)
    assert run_trial(generate(0)).failure == "KeyError in test_fuzz.py:run"


def test_a_component_that_spins_is_a_failure(monkeypatch):
    async def run(self):
        while True:
            pass

    monkeypatch.setattr(QueueService, "run", run)
    assert run_trial(generate(0), cpu_limit_s=0.3).failure == "stuck"
    gc.collect()  # The abandoned tasks complain now, into this test's log.


@pytest.mark.parametrize("option", ["--seeds=5:5", "--seeds=9:1", "--seeds=-1:4", "--seeds=all", "--jobs=0"])
def test_a_wrong_option_gets_one_line(fuzz, option):
    code, out, error = fuzz(option)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert option.partition("=")[0] in error
