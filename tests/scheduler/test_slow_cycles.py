"""On real processes, a cycle that blocks its loop does not get its scheduler presumed dead."""

import asyncio

import pytest

from muster.cluster_config import parse_config
from muster.faults.injector import Injector
from muster.faults.table import FileFaultTable
from muster.launcher import launch
from muster_core.model import selector_index
from muster_core.model.selectors import matches
from muster_core.rpc.faults import SlowCycles
from tests.scheduler.bench import Workbench, evicted
from tests.scheduler.preemption.test_preemption import budget
from tests.support import bound, gang, node, pod, slots


@pytest.mark.long
@pytest.mark.cluster
async def test_a_cycle_twice_as_long_as_the_lease_timeout_binds(tmp_path):
    config = parse_config({"nodePools": [], "nodeAgents": 0, "queue": {"leaseTimeout": "3s"}}, "test")
    async with launch(config, tmp_path) as cluster:
        await Injector(cluster, FileFaultTable(cluster.state.path)).inject(SlowCycles(name="slow", delay=6))
        await cluster.client.create(*slots(3), *gang("slow", 2), pod("next"))
        async with asyncio.timeout(120):  # Were it fenced, it would start the same cycle again for ever.
            while len(await bound(cluster)) < 3:
                await asyncio.sleep(0.2)


def test_a_preemption_among_many_budgets_tries_each_label_set_against_one(monkeypatch):
    tried = []
    monkeypatch.setattr(selector_index, "matches", lambda *pair: tried.append(pair) or matches(*pair))
    apps = [
        pod(f"app{app}-{index}", nodeName=f"n{(app * 4 + index) % 35}", labels={"app": f"app{app}"})
        for app in range(70)
        for index in range(4)
    ]
    budgets = [budget(f"app{app}", 3) for app in range(70)]
    nodes = [node(f"n{row}", 8) for row in range(35)]
    victims = evicted(
        Workbench(*nodes, *budgets, *apps, *gang("g", 2, gpus=8, priority=9)).attempt_group("g")
    )
    assert len({name.rpartition("-")[0] for name in victims}) == len(victims) == 16
    assert len(tried) == 70
