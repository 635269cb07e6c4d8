"""The released history, scenarios, cluster.yaml and results mean today what they meant then."""

import json
import shutil

import pytest
import yaml

from .. import surface
from ..running import json_of, muster
from .observe import FOLDER, history_without_a_gang_member

RESULTS = json.loads((FOLDER / "results.json").read_text())
DISTRIBUTIONS = {"size", "runFor", "priority", "requiredTopology", "preferredTopology", "memberGap"}


def verdict_of(history):
    result = muster("check", history, "--json")
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def test_the_history_is_read_to_its_end_and_keeps_the_released_invariants():
    """The release may well break an invariant that came after it."""
    then, now = json.loads((FOLDER / "verdict.json").read_text()), verdict_of(FOLDER / "history.jsonl.gz")
    assert all(then["counts"][what] for what in ("evictions", "nominations", "reservations", "faults"))
    assert surface.differences(then["counts"], now["counts"]) == []
    assert now["broken"].keys() & surface.recorded(FOLDER, "invariants") == set()
    assert not [note for note in now["notes"] if "progress is not judged" in note]


def test_the_history_with_a_bind_taken_out_is_found_wrong(tmp_path):
    assert "whole-gang" in verdict_of(history_without_a_gang_member(tmp_path))["broken"]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return tmp_path_factory.mktemp("outputs")


@pytest.fixture(scope="module")
def results(outputs):
    files = ["--csv", outputs / "jobs.csv", "--history", outputs / "history.jsonl"]
    return json_of("run", FOLDER / "scenario.yaml", "--sim", *files)


def test_the_scenario_passes_with_the_same_jobs_and_faults(results):
    assert (results["ok"], results["unmet"], results["refusals"]) == (True, [], [])
    for part in ("jobs", "pods"):
        assert results["results"][part]["total"] == RESULTS["results"][part]["total"]
    assert [one["kind"] for one in results["faults"]] == [one["kind"] for one in RESULTS["faults"]]


def test_the_scenario_and_its_cluster_yaml_give_the_same_settings(results):
    settings = json.loads(json.dumps(results["settings"]).replace(f"{FOLDER}/", ""))
    assert surface.differences(RESULTS["settings"], settings) == []


def test_results_keep_their_keys(results):
    assert results["formatVersion"] >= RESULTS["formatVersion"]
    assert sorted(surface.json_keys(RESULTS, "run") - surface.json_keys(results, "run")) == []


def test_the_job_csv_keeps_its_columns(results, outputs):
    then, now = ((at / "jobs.csv").read_text().splitlines()[0].split(",") for at in (FOLDER, outputs))
    assert [column for column in now if column in then] == then


def test_the_settings_in_the_results_file_run_again_as_a_scenario(tmp_path):
    shutil.copy(FOLDER / "dialects.yaml", tmp_path)
    (tmp_path / "again.json").write_text(json.dumps(RESULTS["settings"]))
    again = json_of("run", tmp_path / "again.json", "--sim")
    assert again["ok"] and again["results"]["pods"]["total"] == RESULTS["results"]["pods"]["total"]


def test_every_kind_of_fault_strikes():
    planned = {
        step["fault"]["kind"] for step in yaml.safe_load((FOLDER / "faults.yaml").read_text())["timeline"]
    }
    found = json_of("run", FOLDER / "faults.yaml", "--sim")
    assert found["ok"] and {one["kind"] for one in found["faults"]} == planned


def test_a_profile_names_extension_points_and_built_in_plugins():
    found = json_of("run", FOLDER / "profiles.yaml", "--sim")
    assert found["ok"] and found["pods"]["running"] == 6


@pytest.mark.parametrize("preset", ["llm-training", "inference"])
def test_a_preset_keeps_its_name(preset, tmp_path):
    """faults.yaml uses the third."""
    (tmp_path / "preset.yaml").write_text(f"{{preset: {preset}, jobs: [], gangs: [{{name: g, size: 1}}]}}")
    assert json_of("run", tmp_path / "preset.yaml", "--sim")["settings"]["cluster"]["nodePools"]


def keys_in(value, path):
    """Spelt as in surface/config.txt."""
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, "expect[]" if path.endswith(".expect") else f"{path}[]")
    elif isinstance(value, dict):
        parent, _, name = path.rpartition(".")
        if name == "fault":
            path += f"<{value['kind']}>"
        elif parent == ".jobs[]" and name in DISTRIBUTIONS:
            path = "distribution"
        elif parent == "expect[]" and name != "domains":
            path = "range"
        for key, item in value.items():
            yield f"{path}.{key}".removeprefix(".")
            yield from keys_in(item, f"{path}.{key}")


def test_the_files_that_ran_above_use_every_released_key():
    """An unknown key is an error, so none can go unnoticed."""
    scenario, faults, cluster = (
        yaml.safe_load((FOLDER / f"{name}.yaml").read_text()) for name in ("scenario", "faults", "cluster")
    )
    used = {*keys_in(scenario, ""), *keys_in(faults, ""), *keys_in(cluster, ".cluster")}
    assert surface.lost(FOLDER, "config", used) == []
