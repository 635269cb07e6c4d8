import asyncio

import pytest

from muster.client.explain import explain, in_words
from muster.client.manifests import apply_items, read_items
from muster_core.model.errors import BadInput
from tests.support import ROOT, gang, node, pod, simulated, simulation, slots


async def words(sim, target):
    return in_words(await explain(sim.transport, sim.config, target, "default"))


@simulated
async def test_the_readmes_gang_is_explained_by_its_group_or_its_job():
    async with simulation(nodePools=None) as sim:
        await apply_items(sim.client, read_items([ROOT / "examples/competing-gangs/gangs.yaml"]))
        await asyncio.sleep(5)
        headline, sections = await words(sim, "podgroup/vision")
        assert headline == "podgroup/vision in namespace default: unschedulable"
        assert sections["Would fit"] == ["4 now, of 10 needed"]
        assert sections["Short"] == ["nvidia.com/gpu: needs 80 in total, 32 free, short by 48"]
        for target in ("job/vision", "jobs.batch/vision", "PG/vision"):
            assert (await words(sim, target))[1] == sections
        for target in ("podgroup/language", "podgroup/finetune"):
            assert (await words(sim, target))[0].endswith(": bound")
        with pytest.raises(BadInput, match='did you mean "vision"'):
            await words(sim, "podgroup/visoin")
        with pytest.raises(BadInput, match="cannot explain"):
            await words(sim, "node/gpu-0")


@simulated
async def test_a_job_without_a_group_is_explained_by_its_pods():
    template = {"spec": pod("", 2, restartPolicy="Never")["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": template}}
    async with simulation() as sim:
        await sim.client.create(node("n"), job)
        await asyncio.sleep(5)
        _, sections = await words(sim, "job/j")
        assert sections["Rejected by"] == ["NodeResourcesFit: 1 of 1 nodes"]


@simulated
async def test_a_group_that_is_large_finished_or_missing_says_so():
    async with simulation() as sim:
        await sim.client.create(*slots(23), *gang("wide", 23, run_for=10), pod("stray", group="absent"))
        await asyncio.sleep(5)
        assert (await words(sim, "podgroup/wide"))[1]["Nodes"][0].endswith(" and 3 more")
        assert (await words(sim, "pod/stray"))[1]["Members"][0].endswith("in absent, which does not exist")
        await asyncio.sleep(10)
        assert (await words(sim, "podgroup/wide"))[0].endswith(": succeeded")
