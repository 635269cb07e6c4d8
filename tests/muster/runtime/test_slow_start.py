"""A start on a machine so loaded that some of Ray's processes make no progress."""

import asyncio
from contextlib import suppress

import psutil
import pytest

from muster.cluster_config import parse_config
from muster.launcher import ClusterFailed, StateDir, launch
from muster.runtime.launcher import control
from tests.commands import alive

SMALLEST = parse_config({"nodePools": [], "nodeAgents": 0, "schedulers": 0}, "test")


def processes_of(state):
    with suppress(FileNotFoundError, psutil.Error):
        holders = StateDir(state).holders()
        return list({*holders, *(child for holder in holders for child in holder.children(recursive=True))})
    return []


async def first(state, name):
    while True:
        for process in processes_of(state):
            with suppress(psutil.Error):
                if process.name() == name:
                    return process
        await asyncio.sleep(0.005)


@pytest.mark.long
@pytest.mark.cluster
async def test_a_start_shows_its_stages_and_outlives_a_raylet_that_gives_up(tmp_path):
    async def end_the_raylet():
        (await first(tmp_path, "raylet")).kill()

    told = []
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(end_the_raylet())
        async with launch(SMALLEST, tmp_path, on_progress=told.append) as cluster:
            assert await cluster.client.list("pods") == []
    stages = [text.partition(" (")[0] for text in told]
    assert (
        stages.index("Starting Ray")
        < stages.index("Starting Ray, attempt 2")
        < stages.index("Starting apiserver")
    )


@pytest.mark.cluster
async def test_a_start_that_is_stuck_names_its_stage_and_leaves_nothing(tmp_path, monkeypatch):
    processes = []

    async def freeze():
        (await first(tmp_path, "gcs_server")).suspend()
        processes.extend(processes_of(tmp_path))
        monkeypatch.setattr(control, "STAGE_PATIENCE_S", 0)

    monkeypatch.setattr(control, "_PROGRESS_EVERY_S", 0.05)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(freeze())
        with pytest.raises(ClusterFailed, match=r'given up .* at "Starting Ray"'):
            async with launch(SMALLEST, tmp_path):
                pass
    assert len(processes) >= 3 and alive(processes) == []
    assert not StateDir(tmp_path).is_locked()
