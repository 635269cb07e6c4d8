import asyncio

from muster_core.model import resources
from muster_core.rpc import operations
from tests.support import condition, node, simulated, simulation


async def renewals(cluster):
    leases = await cluster.client.list(resources.LEASES, "kube-node-lease")
    return {lease["metadata"]["name"]: lease["spec"]["renewTime"] for lease in leases}


@simulated
async def test_nodes_have_no_leases_while_musters_controller_watches_them():
    async with simulation(schedulers=0) as cluster:
        await cluster.client.create(node("a"))
        await asyncio.sleep(30)
        assert await renewals(cluster) == {}


@simulated
async def test_for_another_controller_a_node_renews_its_lease_and_reports_back():
    async with simulation(schedulers=0, controllers={"disabled": ["node-lifecycle"]}) as cluster:
        await cluster.client.create(node("a"), node("b"))
        await asyncio.sleep(15)
        before = await renewals(cluster)
        lost = {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}
        await cluster.client.write([operations.set_status(resources.NODES, "a", lost)])
        await cluster.client.delete(resources.NODES, "b")
        await asyncio.sleep(15)
        after = await renewals(cluster)
        assert (list(before), list(after)) == (["a", "b"], ["a"])
        assert after["a"] > before["a"]
        assert condition(await cluster.client.get(resources.NODES, "a"), "Ready")["status"] == "True"
