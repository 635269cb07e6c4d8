"""Plugins written for the release are called at every extension point, and decide what they decided then."""

import json
import shutil
from types import SimpleNamespace

import pytest

from ..running import muster
from .observe import FOLDER

SCENARIO = FOLDER / "plugin" / "scenario.yaml"


def play(folder, *options):
    """The plugins' calls, and from the history where and when each pod was bound and what it was told."""
    result = muster("run", SCENARIO, "--sim", "--history", folder / "history.jsonl", *options)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    reports = [line.partition(" ")[2] for line in result.stderr.splitlines() if line.startswith("called ")]
    run = SimpleNamespace(calls=list(map(json.loads, reports)), nodes={}, waits_s={}, messages={}, created={})
    for write in map(json.loads, (folder / "history.jsonl").read_text().splitlines()):
        if "txn" in write and write["resource"] == "pods":
            pod, name = write["object"], write["object"]["metadata"]["name"]
            created = run.created.setdefault(name, write)
            if write["verb"] == "bind":
                run.nodes[name], run.waits_s[name] = pod["spec"]["nodeName"], write["time"] - created["time"]
            for condition in pod["status"].get("conditions", ()):
                run.messages[name] = run.messages.get(name, "") + condition.get("message", "")
    return run


@pytest.fixture(scope="module")
def plugged(tmp_path_factory):
    return play(tmp_path_factory.mktemp("plugged"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return play(tmp_path_factory.mktemp("plain"), "--set", "scheduling.configuration=null")


def refused(run, pod, message):
    return pod not in run.nodes and message in run.messages.get(pod, "")


def calls(run, method):
    return [call for call in run.calls if call["method"] == method]


EFFECTS = {
    "pre_enqueue": lambda run: refused(run, "held", "held for review"),
    "sort_key": lambda run: "smaller-0" in run.nodes and "older-0" not in run.nodes,
    "pre_filter": lambda run: refused(run, "banned-0", "the pod is banned"),
    "filter": lambda run: refused(run, "heat-0", "node(s) were too hot"),
    "post_filter": lambda run: refused(run, "high-0", "nobody is evicted here"),
    "score": lambda run: run.nodes["priced-0"] == "cheap-0",
    "normalize": lambda run: run.nodes["priced-0"] == "cheap-0",
    "reserve": lambda run: refused(run, "unlicensed-0", "no licence is left"),
    "permit": lambda run: refused(run, "unapproved-0", "nobody approved"),
    "bind": lambda run: min(run.waits_s.values()) > 0.49,
    "placements": lambda run: "trio-0" not in run.nodes,
    "score_placements": lambda run: run.nodes["racked-0"] == run.nodes["racked-1"] == "roomy-0",
}


@pytest.mark.parametrize("method", EFFECTS)
def test_an_extension_point_is_called_and_changes_the_outcome(method, plugged, plain):
    assert calls(plugged, method)
    assert EFFECTS[method](plugged)
    assert not EFFECTS[method](plain)


def test_a_filter_that_reads_room_is_asked_again_when_a_node_fills(plugged, plain):
    seated = {"seated-0", "seated-1"}
    assert seated <= plain.nodes.keys()
    (left,) = seated - plugged.nodes.keys()
    assert refused(plugged, left, "node(s) kept their last seat")


def test_what_was_reserved_is_given_back_when_permit_refuses(plugged):
    def nodes(method, pod):
        return {call["node"] for call in calls(plugged, method) if call["name"] == pod}

    assert nodes("unreserve", "unapproved-0") == nodes("reserve", "unapproved-0") != set()
    assert nodes("reserve", "plain-0") == nodes("permit", "plain-0") == {plugged.nodes["plain-0"]}
    assert not nodes("unreserve", "plain-0")


def test_plugins_see_the_documented_attributes(plugged):
    assert {
        "method": "pre_enqueue",
        "key": "default/held",
        "name": "held",
        "uid": plugged.created["held"]["object"]["metadata"]["uid"],
        "labels": {"team": "a"},
        "annotations": {"example.com/hold": "held for review"},
        "node": "",
        "containers": [{"name": "main", "image": "trainer"}],
    } in plugged.calls
    assert {"method": "sort_key", "pods": 1, "priority": 9, "running": False} in plugged.calls
    assert {"method": "sort_key", "pods": 3, "priority": 0, "running": False} in plugged.calls
    assert {"method": "score_placements", "domains": 2, "wanted": 2} in plugged.calls


def test_a_plugin_refuses_its_arguments_with_a_value_error(tmp_path):
    shutil.copytree(SCENARIO.parent, tmp_path, dirs_exist_ok=True)
    profile = tmp_path / "scheduler.yaml"
    profile.write_text(profile.read_text().replace("{annotation:", "{label:"))
    result = muster("run", tmp_path / SCENARIO.name, "--sim")
    assert result.returncode == 2 and "annotation is required" in result.stderr
