import asyncio
from contextlib import closing

import pytest

from muster.runtime.launcher.ports import hold_port
from muster_core.model.errors import ApiError, not_found
from muster_core.rpc import methods, tls
from muster_core.rpc.generated.control_pb2 import InspectRequest, InspectResponse
from muster_core.rpc.grpc_transport import GrpcTransport, serve
from muster_core.rpc.retry import call_with_retries
from muster_core.rpc.transport import Unavailable


class Peer:
    def __init__(self, address):
        authority = tls.new_authority()
        self.address = address
        self.keys = tls.issue(authority)
        self.transport = GrpcTransport({"peer": address}, authority.certificate, "secret")
        self.bugs = []
        self.waiting = asyncio.Event()
        self.released = asyncio.Event()

    async def start(self):
        self.server = await serve(
            {methods.INSPECT: self.answer}, self.address, self.keys, "secret", self.bugs.append
        )

    async def answer(self, request):
        if request.topic == "refuse":
            raise not_found("pods", request.argument)
        if request.topic == "bug":
            raise KeyError("bug")
        if request.topic == "wait":
            self.waiting.set()
            try:
                await asyncio.Future()
            finally:
                self.released.set()
        return InspectResponse(json=request.argument.encode())

    def ask(self, topic, argument="", timeout_s=None):
        request = InspectRequest(topic=topic, argument=argument)
        return self.transport.call("peer", methods.INSPECT, request, timeout_s)


@pytest.fixture
async def peer():
    with closing(hold_port("127.0.0.1")) as holder:
        peer = Peer(holder.getsockname())
        await peer.start()
        yield peer
        await peer.transport.close()
        await peer.server.stop(None)


async def test_a_large_page_passes_both_ways(peer):
    assert (await peer.ask("echo", "x" * 2**25)).json == b"x" * 2**25


async def test_a_refusal_arrives_whole(peer):
    with pytest.raises(ApiError) as caught:
        await peer.ask("refuse", "naïve")
    assert vars(caught.value) == vars(not_found("pods", "naïve"))


async def test_a_refusal_too_long_for_a_header_is_cut_and_not_lost(peer):
    with pytest.raises(ApiError) as caught:
        await peer.ask("refuse", "🙂" * 100_000)
    assert caught.value.reason == "NotFound"


async def test_a_bug_in_a_handler_is_reported_to_its_host(peer):
    with pytest.raises(Unavailable):
        await peer.ask("bug")
    assert [type(bug) for bug in peer.bugs] == [KeyError]


async def test_no_answer_is_unavailable(peer):
    with pytest.raises(Unavailable, match="in time"):
        await peer.ask("wait", timeout_s=0.05)
    with pytest.raises(Unavailable):
        await peer.transport.call("peer", methods.FENCE, methods.FENCE.request(), None)
    with pytest.raises(Unavailable, match="no stranger"):
        await peer.transport.call("stranger", methods.INSPECT, InspectRequest(), None)


async def test_an_abandoned_long_poll_frees_its_handler(peer):
    poll = asyncio.create_task(peer.ask("wait"))
    await peer.waiting.wait()
    poll.cancel()
    await peer.released.wait()
    assert peer.bugs == []


async def test_a_long_poll_ends_with_its_server_and_the_next_call_finds_the_successor(peer):
    poll = asyncio.create_task(peer.ask("wait"))
    await peer.waiting.wait()
    await peer.server.stop(None)
    with pytest.raises(Unavailable):
        await poll
    await peer.start()
    answer = await call_with_retries(peer.transport, "peer", methods.INSPECT, InspectRequest(argument="back"))
    assert answer.json == b"back"


async def test_a_server_of_another_cluster_is_not_trusted(peer):
    other = GrpcTransport({"peer": peer.address}, tls.new_authority().certificate, "secret")
    with pytest.raises(Unavailable):
        await other.call("peer", methods.INSPECT, InspectRequest(), None)
    await other.close()
