import asyncio

import pytest

from muster.cluster_config import parse_config
from muster_core.model.errors import BadInput
from tests.apiserver_stub.samples import job
from tests.support import node, pods, simulated, simulation


@pytest.mark.parametrize(("disabled", "made"), [(["disruption"], 1), (["job"], 0), (["*"], 0)])
@simulated
async def test_a_controller_that_is_turned_off_does_nothing(disabled, made):
    async with simulation(controllers={"disabled": disabled}) as sim:
        await sim.client.create(node("n", 8), job("j"))
        await asyncio.sleep(5)
        assert len(await pods(sim)) == made


def test_a_misspelt_controller_is_refused_with_the_right_name():
    with pytest.raises(BadInput, match="deployment"):
        parse_config({"controllers": {"disabled": ["deploymnt"]}}, "cluster.yaml")
