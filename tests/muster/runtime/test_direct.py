"""The direct path of a simulation, held to the full services."""

from dataclasses import replace
from random import Random

import msgspec
import pytest

from apiserver_stub.storage.store import Store
from muster.cli.replay import load_replay
from muster.experiments.scenario.runner import simulate
from muster.experiments.traces.replay import replay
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


def trace_of(seed):
    """Coarse times make many things happen at one moment, and priorities bring preemption."""
    random, rows = Random(seed), ["submit,runtime,pods,cpu,priority,expected_runtime"]
    for _ in range(40):
        submit, runtime = 10 * random.randrange(30), 10 * random.randrange(1, 9)
        pods, priority = random.choice((1, 1, 2, 5, 12)), random.choice((0, 0, 0, 10))
        rows.append(f"{submit},{runtime},{pods},1,{priority},{runtime + random.choice((0, 30))}")
    return "\n".join(rows)


@pytest.mark.parametrize("policy", ["fifo", "backfill", "priority"])
@pytest.mark.parametrize("seed", range(2))
def test_a_replay_binds_the_same_pods_to_the_same_nodes_at_the_same_times(
    seed, policy, tmp_path, monkeypatch
):
    binds, append = [], Store.append

    def spy(self, resource, key, old, stored, verb, node, *more, **options):
        if verb == "bind":
            binds.append((self.origin.time_s, key, node))
        append(self, resource, key, old, stored, verb, node, *more, **options)

    monkeypatch.setattr(Store, "append", spy)
    (path := tmp_path / "jobs.csv").write_text(trace_of(seed))
    plan = replace(load_replay(path, "16", None, 1.0, False), policy=policy)
    full = replay(replace(plan, direct=False), seed)
    expected, binds[:] = binds[:], []
    direct = replay(plan, seed)
    assert len(expected) >= 40
    assert binds == expected
    assert direct.to_plain() == full.to_plain()


def test_a_direct_simulation_refuses_a_fault_that_it_could_not_apply():
    async def main():
        async with Simulation(ClusterConfig(), direct=True) as sim:
            await sim.faults.inject(Delay(delay=1))

    with pytest.raises(RuntimeError, match="not direct"):
        run_virtual(main())
