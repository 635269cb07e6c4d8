"""The manual's links lead somewhere, its commands have their flags and files, and its examples work."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
import yaml

from muster.cli.fault import parse_fault
from muster.client.manifests import apply_items, read_items
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.runner import Controls, run_simulated, simulate
from muster.inputs.cluster_config import parse_config
from muster_core.rpc.virtual_loop import run_virtual
from tests.commands import succeeds
from tests.support import ROOT, bound, simulated, simulation

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@EACH_PAGE
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def blocks(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


@EACH_PAGE
def test_commands_have_their_flags_and_files(page):
    for command, rest in re.findall(r"(?:^|`|\$ )muster ([a-z]+)([^`#|\n]*)", page.read_text(), re.MULTILINE):
        subcommand = re.findall(r"^ ([a-z]+)", rest) if command == "fault" else []
        flags = re.findall(
            r"(?:^  |, )(--?[a-zA-Z][a-z-]*)", succeeds(command, *subcommand, "-h"), re.MULTILINE
        )
        for flag in re.findall(r" (--?[a-zA-Z][a-z-]*)", re.sub(r'"[^"]*"', "", rest)):
            assert flag in flags, f"muster {command} {flag}"
        for path in re.findall(r" (examples/\S+)", rest):
            assert (ROOT / path).exists(), path


def test_the_manuals_scenario_passes_and_its_fragments_load():
    whole, *fragments = blocks("scenarios.md", "yaml") + blocks("load-testing.md", "yaml")
    result = simulate(parse_scenario(yaml.safe_load(whole), "the manual"))
    assert result.ok and not result.refusals and len(result.marks) == 1
    for fragment in fragments:
        assert parse_scenario(yaml.safe_load(fragment), "the manual") != Scenario(name="the manual")


@pytest.mark.parametrize("page", ["topology.md", "reservations.md", "volumes.md", "goodput.md"])
def test_a_pages_scenario_does_what_the_page_says(page):
    (text,) = blocks(page, "yaml")
    result = simulate(parse_scenario(yaml.safe_load(text), page))
    assert result.ok and not result.refusals


def test_the_preemption_walkthrough_passes():
    result = simulate(load_scenario(ROOT / "examples/preemption/walkthrough/scenario.yaml"))
    assert result.ok and not result.refusals


@simulated
async def test_the_preemption_walkthrough_shows_the_nodes_and_conditions_that_a_user_gets():
    folder = ROOT / "examples/preemption/walkthrough"
    async with simulation(**yaml.safe_load((folder / "cluster.yaml").read_text())) as sim:
        for name in ("running.yaml", "urgent.yaml"):
            await apply_items(sim.client, read_items([folder / name]))
            await asyncio.sleep(1)
        pods = {pod["metadata"]["name"]: pod for pod in await sim.client.list("pods")}
    _, _, *rows = map(str.split, blocks("preemption.md", "console")[0].splitlines())
    assert {row[0]: row[6:8] for row in rows} == {
        name: [pod["spec"].get("nodeName", "<none>"), pod["status"].get("nominatedNodeName", "<none>")]
        for name, pod in pods.items()
    }
    reasons = {
        (name, condition["type"]): condition.get("reason")
        for name, pod in pods.items()
        for condition in pod["status"]["conditions"]
    }
    assert reasons["batch", "DisruptionTarget"] == "PreemptionByScheduler"
    assert reasons["urgent-0", "muster/RoomHeld"] == "Preemption"


@simulated
async def test_the_manuals_coscheduling_gang_is_bound(tmp_path):
    (tmp_path / "gang.yaml").write_text(*blocks("dialects.md", "yaml"))
    async with simulation(nodePools=None) as sim:
        await apply_items(sim.client, read_items([tmp_path / "gang.yaml"]))
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 2


@pytest.mark.long
@pytest.mark.cluster
def test_the_manuals_program_starts_a_cluster():
    (program,) = [text for text in blocks("getting-started.md", "python") if "launch(" in text]
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120) == "2\n"


def test_the_manuals_profile_loads():
    (profile,) = map(yaml.safe_load, blocks("plugins.md", "yaml"))
    assert (
        parse_config({"scheduling": {"configuration": profile}}, "manual").scheduling.configuration == profile
    )


def test_the_manuals_job_list_replays(tmp_path):
    (tmp_path / "jobs.csv").write_text(*blocks("traces.md", "csv"))
    found = json.loads(succeeds("replay", tmp_path / "jobs.csv", "--json"))
    assert (found["jobs"], found["pods"], found["notes"]) == (2, 17, [])
    assert found["mean_wait_s"] == pytest.approx((6 * 3600 - 90) / 2, abs=0.1)


def test_the_manuals_faults_parse():
    commands = re.findall(r"^muster fault inject ([^#\n]*)", blocks("faults.md", "sh")[0], re.MULTILINE)
    assert commands
    for kind, *settings in map(str.split, commands):
        assert parse_fault(kind, settings).kind == kind


@simulated
async def test_the_example_gang_for_a_real_cluster_is_bound_whole():
    async with simulation(nodePools=None) as sim:
        first, second = read_items([ROOT / "examples/real-kubernetes/gang.yaml"])
        for item, expected in ((first, []), (second, ["pair-0", "pair-1"])):
            await apply_items(sim.client, [item])
            await asyncio.sleep(1)
            assert list(await bound(sim)) == expected


def test_the_manual_lists_every_metric():
    scenario = parse_scenario({"gangs": [{"name": "g", "size": 2}]}, "test")
    page = run_virtual(run_simulated(scenario, None, Controls(measure=True))).metrics
    listed, _ = (ROOT / "docs" / "metrics.md").read_text().split("## Draft names")
    assert set(re.findall(r"# TYPE (\S+)", page)) == set(re.findall(r"`((?:scheduler|muster)_\w+)`", listed))
