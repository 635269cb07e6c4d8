"""The shortcut for bindings and status writes must give a watcher the same pods as decoding does."""

import asyncio

import msgspec

from kubemodel import resources
from kubemodel.pod import decode_pod, next_pod
from tests.support import gang, node, pod, simulated, simulation
from wire import operations
from wire.informer import Informer, with_progress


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
