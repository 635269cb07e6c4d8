import asyncio

import pytest

from muster.inputs.cluster_config import parse_config
from muster_core.model.errors import BadInput
from muster_core.model.quota.transformations import Transformation, transform
from tests.queues import flavor, queued, quota, team
from tests.support import GPU, bound, node, pod, simulated, simulation


def test_outputs_are_per_whole_unit_add_up_and_do_not_feed_each_other():
    amounts = {"cpu": 1500, "slice": 2}
    rules = [
        Transformation("cpu", outputs={"credits": 2, "slice": 10}),
        Transformation("slice", "Replace", {"credits": "500m", "cpu": 0.25}),
    ]
    transform(amounts, rules)
    assert amounts == {"cpu": 2000, "credits": 4, "slice": 15}


@simulated
async def test_a_queue_needs_no_quota_for_a_resource_that_is_replaced():
    rule = {"input": GPU, "strategy": "Replace", "outputs": {"example.com/memory": "5G"}}
    groups = quota("12G", resource="example.com/memory")
    async with simulation(quota={"transformations": [rule]}) as sim:
        await sim.client.create(node("n", 8), flavor(), *team("a", 0, resourceGroups=groups))
        await sim.client.create(*(queued(pod(f"p{index}"), "a") for index in range(3)))
        await asyncio.sleep(5)
        assert len(await bound(sim)) == 2


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"outputs": {"x": "lots"}}, "outputs"),
        ({"outputs": {"x": -1}}, "outputs"),
        ({"multiplyBy": "y"}, "multiplyBy"),
    ],
)
def test_a_wrong_transformation_is_refused(fields, named):
    with pytest.raises(BadInput, match=named):
        parse_config({"quota": {"transformations": [{"input": "cpu"} | fields]}}, "test")
