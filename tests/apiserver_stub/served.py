"""A cluster in a thread of the test process, with its REST API on a loopback port. No Ray, no gRPC."""

import asyncio
import http.client
import json
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager
from random import Random
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import pytest

from apiserver_stub.rest import build_app, listen, start_runner
from apiserver_stub.storage.disk import MemoryDisk
from benchmarks.control_plane import find_program, write_kubeconfig
from muster.faults.table import MemoryFaultTable
from muster.inputs.cluster_config import parse_config
from muster.runtime.host import ComponentHost
from muster_core.rpc import tls
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.stalls import Stalls
from muster_core.rpc.transport import APISERVER, component_names

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
PATIENCE_S = 60


def require(*programs):
    for name in programs:
        if find_program(name) is None:
            pytest.skip(f"{name} is neither in .tools/bin nor on PATH")


def eventually(check):
    """The first true result."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := check()):
        assert time.monotonic() < deadline_s, "the condition never came true"
        time.sleep(0.02)
    return result


class Answer(NamedTuple):
    code: int
    body: Any


class Rest:
    """A bare client for anything with a `url`, an `ssl` context and a `token`."""

    def __init__(self, server):
        self._server = server

    @contextmanager
    def open(self, method, path, body=None, content_type="application/json", **headers):
        server = self._server
        headers = {"Authorization": f"Bearer {server.token}", "Content-Type": content_type} | headers
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        address = urlsplit(server.url).netloc
        with closing(http.client.HTTPSConnection(address, context=server.ssl, timeout=PATIENCE_S)) as link:
            link.request(method, path, data, {name: value for name, value in headers.items() if value})
            yield link.getresponse()

    def call(self, *args, **options):
        with self.open(*args, **options) as response:
            data = response.read()
            is_json = data and "json" in response.headers.get("Content-Type", "")
            return Answer(response.status, json.loads(data) if is_json else data)

    def ok(self, *args, **options):
        answer = self.call(*args, **options)
        assert answer.code < 300, answer
        return answer.body

    def get(self, path):
        return self.ok("GET", path)

    @contextmanager
    def watch(self, path):
        with self.open("GET", f"{path}{'&' if '?' in path else '?'}watch=true") as response:
            assert response.status == 200
            yield map(json.loads, response)


class Served:
    """A context manager. Settings are the keys of cluster.yaml; by default nothing schedules or runs pods."""

    def __init__(self, directory, **settings):
        defaults = {"nodePools": [], "schedulers": 0, "nodeAgents": 0}
        self.config = parse_config(defaults | settings, "test")
        self.directory = directory
        self.token = "test-token"
        self.disk = MemoryDisk()
        self.transport = MemoryTransport()
        self.rest = Rest(self)

    def __enter__(self):
        authority = tls.new_authority()
        serving, pem = tls.issue(authority), self.directory / "server.pem"
        pem.write_bytes(serving.certificate + serving.key)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(pem)
        self._port, self._ended = Future(), Future()
        threading.Thread(target=self._run, args=[context], daemon=True).start()
        self.url = f"https://127.0.0.1:{self._port.result(PATIENCE_S)}"
        self.ssl = ssl.create_default_context(cadata=authority.certificate.decode())
        self.kubeconfig = write_kubeconfig(
            self.directory / "kubeconfig", self.url, authority.certificate, self.token
        )
        return self

    def __exit__(self, *exception):
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._ended.result(PATIENCE_S)
        assert not self.transport.bugs

    def on_loop(self, function):
        async def call():
            return function()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(PATIENCE_S)

    def _run(self, context):
        try:
            self._ended.set_result(asyncio.run(self._serve(context)))
        except BaseException as error:
            (self._ended if self._port.done() else self._port).set_exception(error)

    async def _serve(self, context):
        self._loop, self._stop, faults = asyncio.get_running_loop(), asyncio.Event(), MemoryFaultTable()
        hosts = {
            name: ComponentHost(
                name,
                self.config,
                self.transport,
                Random(name),
                faults,
                Stalls(),
                self.disk if name == APISERVER else None,
            )
            for name in component_names(self.config)
        }
        self.server = hosts[APISERVER].component
        self.app = build_app(self.server, self.token)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(host.run()) for host in hosts.values()]
            for name, host in hosts.items():
                self.transport.serve(name, host.handlers())
            while not all(host.component.ready for host in hosts.values()):
                await asyncio.sleep(0.01)
            runner = await start_runner(self.app)
            listening = await listen(runner, ("127.0.0.1", 0), context)
            self._port.set_result(listening.sockets[0].getsockname()[1])
            await self._stop.wait()
            listening.close()
            await runner.cleanup()
            for task in tasks:
                task.cancel()
