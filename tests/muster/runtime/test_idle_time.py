import asyncio

from muster.experiments.load.gangs import Gangs, gang_manifests
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig, SchedulingSettings, without_heartbeats
from muster_core.rpc.virtual_loop import run_virtual

HOUR_S = 3600


def lone_pod(name, cpu):
    return gang_manifests(Gangs(name=name, size=1, lone=True, requests={"cpu": cpu}), name)


async def attempts_after(sim, seconds):
    await asyncio.sleep(seconds)
    return (await sim.client.inspect("queue", "explain", "pods/default/huge-0"))["attempts"]


def test_an_unschedulable_pod_is_flushed_once_after_each_change_and_not_through_idle_days():
    config = ClusterConfig(scheduling=SchedulingSettings(reserve_after=None))  # so that only flushes retry

    async def main():
        async with Simulation(without_heartbeats(config)) as sim:
            await sim.client.create(*lone_pod("huge", 100_000))
            settled = await attempts_after(sim, HOUR_S)
            assert await attempts_after(sim, 30 * 24 * HOUR_S) == settled
            await sim.client.create(*lone_pod("small", 1))
            assert await attempts_after(sim, HOUR_S) == settled + 1

    run_virtual(main())
