"""docs/quota.md tells the truth about its example."""

import asyncio

from muster.client.explain import explain
from muster.client.manifests import apply_items, read_items
from muster.experiments.scenario.loading import load_scenario
from muster.experiments.scenario.runner import simulate
from tests.support import ROOT, simulated, simulation

FOLDER = ROOT / "examples/quota"


def test_the_scenario_passes():
    result = simulate(load_scenario(FOLDER / "scenario.yaml"))
    assert result.ok and not result.refusals


@simulated
async def test_explain_says_what_the_page_shows():
    async with simulation(nodePools=None) as sim:
        for names in (["teams.yaml", "borrower.yaml"], ["owner.yaml"]):
            await apply_items(sim.client, read_items([FOLDER / name for name in names]))
            await asyncio.sleep(2)
        found = await explain(sim.transport, sim.config, "job/b-extra", "default")
    assert f"```\n{found['message']}\n```" in (ROOT / "docs/quota.md").read_text()
