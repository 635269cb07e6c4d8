import asyncio

import pytest

from muster_core.model.errors import ApiError
from muster_core.model.resources import DEFINITIONS, PODS
from muster_core.rpc import operations
from tests.apiserver_stub.custom.widgets import widget, widgets
from tests.support import pod, pods, simulated, simulation

WIDGETS = "widgets.example.com"


async def make_widget(sim, name, *owners):
    await sim.client.write([operations.apply(widget(name, {"ownerReferences": list(owners)}), WIDGETS)])
    uid = (await sim.client.get(WIDGETS, f"default/{name}"))["metadata"]["uid"]
    return {"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "uid": uid}


@pytest.mark.parametrize("deleted", [(WIDGETS, "default/top"), (DEFINITIONS, WIDGETS)])
@pytest.mark.parametrize("restarted", ["", "apiserver", "controllers"])
@simulated
async def test_garbage_is_collected_through_custom_owners(deleted, restarted):
    async with simulation(schedulers=0) as sim:
        await sim.client.create(widgets())
        child = pod("child")
        child["metadata"]["ownerReferences"] = [
            await make_widget(sim, "middle", await make_widget(sim, "top"))
        ]
        await sim.client.create(child)
        if restarted:
            await sim.restart(restarted)
        await asyncio.sleep(5)
        assert list(await pods(sim)) == ["child"]
        await sim.client.delete(*deleted)
        await asyncio.sleep(5)
        assert await sim.client.list(PODS) == await sim.client.list(WIDGETS) == []


@simulated
async def test_a_kind_survives_a_restart_and_is_its_own_cluster_s_alone():
    async with simulation(schedulers=0) as sim, simulation(schedulers=0) as other:
        await sim.client.create(widgets())
        await make_widget(sim, "a")
        await sim.restart("apiserver")
        await sim.client.write([operations.set_status(WIDGETS, "default/a", {"phase": "Made"})])
        found = await sim.client.get(WIDGETS, "default/a")
        assert (found["spec"], found["status"]) == ({"size": 1}, {"phase": "Made"})
        with pytest.raises(ApiError, match="less than or equal to 10"):
            await sim.client.patch(WIDGETS, "default/a", {"spec": {"size": 11}})
        with pytest.raises(ApiError, match=f'"{WIDGETS}" not found'):
            await make_widget(other, "a")


@simulated
async def test_a_refused_transaction_takes_its_definition_back():
    async with simulation(schedulers=0) as sim:
        batch = [widget("a"), widget("b", colour="red")]
        response = await sim.client.write_atomically(
            [operations.apply(widgets()), *(operations.apply(one, WIDGETS) for one in batch)]
        )
        assert 'unknown field "spec.colour"' in response.refusals[0].message
        with pytest.raises(ApiError, match="not found"):
            await make_widget(sim, "a")
