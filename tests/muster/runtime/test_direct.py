"""The direct path of a simulation, held to the full services."""

import msgspec
import pytest

from muster.experiments.scenario.runner import simulate
from muster.fuzz.generate import generate
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.rpc.direct_transport import DirectTransport
from muster_core.rpc.faults import Delay, strikes_control_plane
from muster_core.rpc.virtual_loop import run_virtual


def without_control_plane_faults(scenario):
    steps = [
        msgspec.structs.replace(step, fault=None)
        if step.fault and strikes_control_plane(step.fault)
        else step
        for step in scenario.timeline
    ]
    return msgspec.structs.replace(scenario, timeline=steps)


@pytest.fixture
def direct_watches(monkeypatch):
    opened, open_watch = [], DirectTransport.open_watch

    def spy(self, request):
        opened.append(request)
        return open_watch(self, request)

    monkeypatch.setattr(DirectTransport, "open_watch", spy)
    return opened


@pytest.mark.parametrize("seed", [0, 1, 3, 4])
def test_a_scenario_has_the_same_history_byte_for_byte(seed, direct_watches):
    scenario = without_control_plane_faults(generate(seed))
    full = simulate(scenario, direct=False)
    assert not direct_watches
    direct = simulate(scenario)
    assert direct_watches
    assert direct.history == full.history


def test_a_direct_simulation_refuses_a_fault_that_it_could_not_apply():
    async def main():
        async with Simulation(ClusterConfig(), direct=True) as sim:
            await sim.faults.inject(Delay(delay=1))

    with pytest.raises(RuntimeError, match="not direct"):
        run_virtual(main())
