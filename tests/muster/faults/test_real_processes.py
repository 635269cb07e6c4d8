"""One real cluster, started by `muster run`, broken by `muster fault` and ended by a signal."""

import asyncio
import json
import shlex
import signal
import sys

import psutil
import pytest

from muster.checker.history import FaultMark, load_history
from muster.client.client import Client
from muster.runtime import launcher
from muster_core.model.errors import ApiError
from tests.support import pod, pods

pytestmark = pytest.mark.cluster

SCENARIO = """
cluster: {nodeAgents: 1, nodePools: [{name: n}]}
gangs: [{name: g, size: 2}]
timeline: [{at: 0s, fault: {kind: lose-nodes, for: 1h}}]
"""
# Stands in for a scheduler: it says who it is and what it was given, and stays.
OUTSIDER = """
import os, sys, time
print(os.getpid(), sys.argv[1], os.environ["KUBECONFIG"], flush=True)
time.sleep(600)
"""


async def start(*arguments):
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", "muster", *map(str, arguments), stdout=pipe
    )


async def finish(process, status=0):
    output = (await process.communicate())[0].decode()
    assert process.returncode == status, output
    return output


async def eventually(holds):
    while not holds():
        await asyncio.sleep(0.05)


async def break_and_heal(cluster):
    async def fault(*arguments, status=0):
        return await finish(await start("fault", *arguments, "--state", cluster.state), status)

    async def active():
        return [one["fault"]["kind"] for one in json.loads(await fault("list", "--json"))["faults"]]

    await fault("inject", "api-error", "verbs=create", "code=403")
    before = cluster.pids()["apiserver"]
    await fault("inject", "kill", "apiserver", "for=1s")
    await cluster.wait_ready()
    assert cluster.pids()["apiserver"] != before
    with pytest.raises(ApiError, match="injected fault"):
        await Client(cluster.transport).create(pod("refused"))
    assert await active() == ["lose-nodes", "api-error"]
    await fault("heal", "2")
    await cluster.client.create(pod("taken"))

    controllers = psutil.Process(cluster.pids()["controllers"])
    pausing = await start("fault", "inject", "pause", "controllers", "for=1h", "--state", cluster.state)
    await eventually(lambda: controllers.status() == psutil.STATUS_STOPPED)
    pausing.send_signal(signal.SIGINT)
    await finish(pausing, 130)
    await cluster.wait_ready()
    await fault("heal", "2", status=2)


@pytest.mark.long
async def test_live_faults_then_an_interrupted_run(tmp_path):
    (tmp_path / "run.yaml").write_text(SCENARIO)
    state, history = launcher.StateDir(tmp_path / "state"), tmp_path / "history.jsonl"
    command = shlex.join([sys.executable, "-c", OUTSIDER, "{kubeconfig}"])
    options = ("--state", state, "--history", history, "--json", "--scheduler-command", command)
    run, log = await start("run", tmp_path / "run.yaml", *options), state.log("outside-scheduler")
    try:
        await eventually(
            lambda: run.returncode is not None or (log.exists() and log.read_text().endswith("\n"))
        )
        async with launcher.connect(state.path) as cluster:
            while len(await pods(cluster)) < 2:
                await asyncio.sleep(0.05)
            await break_and_heal(cluster)
    finally:
        run.terminate()
        report = json.loads(await finish(run, 130))
    assert report["interrupted"] and report["checker"]["ok"]
    assert [(one.kind, bool(one.until)) for one in load_history(history) if isinstance(one, FaultMark)] == [
        ("lose-nodes", True)
    ]
    pid, *kubeconfigs = log.read_text().split()
    assert kubeconfigs == [str(state.kubeconfig)] * 2
    assert not psutil.pid_exists(int(pid)) and not state.is_locked()
