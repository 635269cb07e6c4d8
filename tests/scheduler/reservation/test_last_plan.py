"""Keeping a reservation's plan must give what planning it again would give."""

from dataclasses import replace
from random import Random

import pytest

from muster.experiments.traces.replay import replay
from muster_core.model.resources import POD_GROUPS
from scheduler.cycle.cycle import Terms
from scheduler.cycle.explain import explain_unit
from scheduler.reservation.last_plan import LastPlan
from scheduler.reservation.planning import Reserver
from tests.muster.experiments.lockstep.binds import recorded_binds
from tests.muster.experiments.lockstep.test_lockstep import plan_of
from tests.scheduler.bench import Workbench
from tests.support import gang, node, pod


def trace_of(seed):
    """With whole nodes or parts of them, and with some jobs that end long before they said."""
    random = Random(seed)
    rows = ["submit,runtime,pods,gpus,expected_runtime"]
    for _ in range(80):
        runtime, gpus = random.randrange(1, 300), 8 if seed % 2 else random.choice((2, 4, 8, 8))
        expected = runtime * random.choice((1, 1, 1, 3))
        rows.append(f"{random.randrange(1500)},{runtime},{random.choice((1, 1, 2, 3, 7))},{gpus},{expected}")
    return "\n".join(rows)


@pytest.mark.parametrize("seed", range(6))
def test_it_changes_no_bind(seed, tmp_path, monkeypatch):
    nodes, recall, recalled = [node(f"n{index}", 8) for index in range(8)], LastPlan.recall, []
    plan = replace(plan_of(tmp_path, trace_of(seed), nodes), policy="backfill")

    def binds(way):
        monkeypatch.setattr(LastPlan, "recall", way)
        with recorded_binds() as (_, by_ledger):
            replay(plan)
        return by_ledger

    def spy(*arguments):
        recalled.append(recall(*arguments))
        return recalled[-1]

    assert binds(spy) == binds(lambda *_: None)
    assert sum(found is not None for found in recalled) >= 10


def test_explaining_another_unit_does_not_make_the_reserver_plan_again(monkeypatch):
    running = [pod(f"p{at}", 8, nodeName=f"n{at}", activeDeadlineSeconds=600) for at in range(2)]
    bench = Workbench(node("n0", 8), node("n1", 8), *running, *gang("a", 2, gpus=8), *gang("b", 2, gpus=8))
    first, second = (f"{POD_GROUPS}/default/{name}" for name in "ab")
    assert bench.scheduler.schedule(first, 0.0, Terms((first,))).plan is not None
    explain_unit(second, bench.scheduler, 0.0)
    monkeypatch.setattr(Reserver, "_earliest", lambda *_: pytest.fail("it was planned again"))
    assert bench.scheduler.schedule(first, 0.0, Terms((first,))).plan is None
