"""The shortcut for bindings and status writes must give a watcher the same pods as decoding does."""

import asyncio

import msgspec

from muster_core.model import resources
from muster_core.model.pod import decode_pod, next_pod
from muster_core.rpc import operations
from muster_core.rpc.informer import Informer, with_progress
from tests.support import gang, node, pod, simulated, simulation


@simulated
async def test_progress_gives_the_same_pod_as_decoding():
    known, pairs = {}, []

    def on_changes(changes):
        for (_, key, data, _), progress in with_progress(changes, informer.progress):
            known[key] = next_pod(known.get(key), data, progress)
            if progress:
                pairs.append([msgspec.structs.asdict(item) for item in (known[key], decode_pod(data))])

    async with simulation() as sim:
        informer = Informer(sim.transport, [resources.PODS], on_changes)
        watching = asyncio.create_task(informer.run())
        await sim.client.create(node("n", 2), pod("low", stop_takes="2s"), pod("odd", 9))
        await asyncio.sleep(1)
        await sim.client.create(*gang("g", 2, priority=1, run_for="3s"))
        await sim.client.try_write(
            [operations.set_status(resources.PODS, "default/odd", {"nominatedNodeName": "a\nb"})]
        )
        await asyncio.sleep(10)
        watching.cancel()
    assert {quick["phase"] for quick, _ in pairs} == {"Pending", "Running", "Succeeded"}
    assert [quick for quick, _ in pairs] == [decoded for _, decoded in pairs]


@simulated
async def test_a_brief_watch_learns_of_a_binding_without_the_pod():
    versions = []

    def on_changes(changes):
        for (_, _, data, _), progress in with_progress(changes, informer.progress):
            versions.append((data, next_pod(versions[-1][1] if versions else None, data, progress)))

    async with simulation(nodeAgents=0) as sim:
        informer = Informer(sim.transport, [resources.PODS], on_changes, brief=True)
        watching = asyncio.create_task(informer.run())
        await sim.client.create(pod("p"))
        await asyncio.sleep(7)
        await sim.client.create(node("n"))
        await asyncio.sleep(1)
        watching.cancel()
        stored = decode_pod((await sim.client.list_json(resources.PODS))["default/p"])
    data, seen = versions[-1]
    assert data == b""
    assert (seen.node, seen.manifest()["spec"]) == ("n", stored.manifest()["spec"])
    assert seen.scheduled_at() == stored.scheduled_at() == "2026-01-01T00:00:07Z"
