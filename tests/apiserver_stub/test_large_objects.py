"""Whatever the size of the objects, what is sent and what is kept has a bound in bytes."""

import asyncio
from contextlib import ExitStack

import pytest

from apiserver_stub import service
from apiserver_stub.rest import stream
from apiserver_stub.storage import log, watches
from muster_core.model.errors import ApiError
from muster_core.model.resources import NODES, PODS
from muster_core.rpc import methods, operations
from muster_core.rpc.batches import BATCH_BYTES
from muster_core.rpc.generated.apiserver_pb2 import Selection, WatchRequest
from muster_core.rpc.informer import Informer
from muster_core.rpc.memory_transport import MemoryTransport
from tests.apiserver_stub.served import eventually
from tests.support import node, pod, simulated, simulation

MIB = 2**20
PODS_PATH = "/api/v1/namespaces/default/pods"


def large(name):
    manifest = pod(name, 0)
    manifest["spec"]["containers"][0]["env"] = [{"name": "TEXT", "value": "x" * MIB}]
    return manifest


def job(count):
    template = {"spec": large("")["spec"] | {"restartPolicy": "Never"}}
    spec = {"parallelism": count, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}


async def watch(sim, version):
    request = WatchRequest(selection=Selection(resources=[PODS]), after_version=version)
    return await sim.transport.call("apiserver", methods.WATCH, request, 1)


@simulated
async def test_a_job_of_large_pods_travels_in_bounded_messages(monkeypatch):
    sizes, call = [], MemoryTransport.call

    async def measured(self, target, method, request, timeout_s):
        response = await call(self, target, method, request, timeout_s)
        sizes.append(max(request.ByteSize(), response.ByteSize()))
        return response

    monkeypatch.setattr(MemoryTransport, "call", measured)
    async with simulation() as sim:
        await sim.client.create(node("n"), job(30))
        await asyncio.sleep(5)
        await sim.restart("controllers")
        await asyncio.sleep(5)
        assert len(await sim.client.list_json(PODS)) == 30
    assert BATCH_BYTES < max(sizes) < BATCH_BYTES + 2 * MIB


@simulated
async def test_a_transaction_too_large_for_a_page_is_seen_whole_through_a_list(monkeypatch):
    monkeypatch.setattr(watches, "MAX_PAGE_BYTES", 2 * MIB)
    async with simulation(schedulers=0, nodeAgents=0) as sim, asyncio.TaskGroup() as tasks:
        batches = []
        informer = Informer(sim.transport, [PODS], batches.append)
        running = tasks.create_task(informer.run())
        await informer.reach(0)
        response = await sim.client.write_atomically([operations.create(large(name)) for name in "abc"])
        await informer.reach(response.version)
        running.cancel()
        assert (list(map(len, batches)), informer.lists) == ([0, 3], 2)


@simulated
async def test_the_watch_window_is_bounded_by_bytes(monkeypatch):
    monkeypatch.setattr(log, "WINDOW_BYTES", 3 * MIB)
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        start = (await sim.client.inspect("apiserver"))["version"]
        for name in "abcdef":
            await sim.client.create(large(name))
        assert (await watch(sim, start + 4)).keys == ["default/e", "default/f"]
        with pytest.raises(ApiError, match="too old"):
            await watch(sim, start)


@simulated
async def test_a_large_answer_to_a_write_names_its_last_objects_only(monkeypatch):
    monkeypatch.setattr(service, "MAX_RETURNED_BYTES", 2 * MIB)
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        first, last = (await sim.client.write_atomically([operations.create(large(n)) for n in "ab"])).objects
        assert len(first) > MIB and len(last) < 200 and b'"name":"b"' in last


@simulated
async def test_a_full_store_refuses_creates_until_something_is_deleted():
    async with simulation(schedulers=0, nodeAgents=0, apiServer={"storageLimitMiB": 2}) as sim:
        await sim.client.create(large("a"))
        await sim.restart("apiserver")
        with pytest.raises(ApiError, match="storageLimitMiB"):
            await sim.client.create(large("b"))
        await sim.client.delete(PODS, "a")
        await sim.client.create(large("b"))


@simulated
async def test_patches_cannot_grow_an_object_without_end():
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        await sim.client.create(node("n"))
        patches = [operations.patch(NODES, "n", {"spec": {name: "x" * 2 * MIB}}) for name in "abcd"]
        assert {index: error.code for index, error in (await sim.client.try_write(patches)).items()} == {
            3: 413
        }


def test_a_long_list_arrives_whole(rest):
    for name in "ab":
        rest.ok("POST", PODS_PATH, large(name))
    assert rest.get(PODS_PATH)["items"] == [rest.get(f"{PODS_PATH}/{name}") for name in "ab"]
    table = rest.ok("GET", PODS_PATH, Accept="application/json;as=Table;v=v1;g=meta.k8s.io")
    assert [row["cells"][0] for row in table["rows"]] == ["a", "b"]


@pytest.mark.parametrize("query", ["?watch=true", ""], ids=["watch", "list"])
def test_a_reader_that_stalls_holds_little_and_is_dropped(served, rest, monkeypatch, query):
    buffered, write = [], stream.Stream._write

    async def measured(self, chunk):
        try:
            await write(self, chunk)
        except ConnectionError:
            buffered.append(len(chunk))
            raise

    monkeypatch.setattr(stream.Stream, "_write", measured)
    monkeypatch.setattr(stream, "STALL_TIMEOUT_S", 0.2)
    for index in range(24):
        rest.ok("POST", PODS_PATH, large(f"p{index}"))
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(rest.open("GET", PODS_PATH + query))
        eventually(lambda: len(buffered) == 3)
    assert max(buffered) <= 64 * 1024


def test_a_body_of_empty_lists_is_refused(rest):
    answer = rest.call("POST", "/api/v1/nodes", node("n", future=[[]] * 500_000))
    assert answer.code == 413 and "values" in answer.body["message"]
