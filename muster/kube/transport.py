"""The Transport of a process that runs the queue and a scheduler, and whose API server is Kubernetes'."""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random

from muster.kube.commit import Committer
from muster.kube.events import Events
from muster.kube.reflector import Reflector, WatchedObject
from muster.kube.rest import Rest
from muster.kube.view import View
from muster.kube.writes import Writes
from muster_core.config import ClusterConfig
from muster_core.model.resources import RESOURCES
from muster_core.model.state import SCHEDULING_RESOURCES
from muster_core.rpc import methods
from muster_core.rpc.generated import apiserver_pb2 as pb
from muster_core.rpc.informer import Change
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.transport import APISERVER, Context, Handlers, Unavailable
from muster_core.rpc.writer import Writer


class KubeTransport:
    """Await `run` beside the components. Every reader gets all the resources that scheduling reads."""

    def __init__(self, rest: Rest, config: ClusterConfig, active: Callable[[], bool] = lambda: True) -> None:
        self.view = view = View(config.api_server.watch_window)
        self._reflectors = {
            name: Reflector(rest, RESOURCES[name], partial(self._listed, name), partial(view.update, name))
            for name in SCHEDULING_RESOURCES
        }
        self._events = Events(rest)
        self._later = Writer(Context("transport", config, self, Random()))
        writes = Writes(rest, view, self._events, active)
        self._committer = Committer(view, writes, self._events, self._later, config.feature_gates)
        self._servers: dict[str, Handlers] = {
            APISERVER: {
                methods.LIST: self._list,
                methods.WATCH: self._watch,
                methods.WRITE: partial(writes.write, self._committer.admit_deletion),
                methods.COMMIT: self._committer.commit,
                methods.FENCE: self._fence,
            }
        }

    def serve(self, name: str, handlers: Handlers) -> None:
        self._servers[name] = handlers

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        """One call may stand for thousands of HTTP requests, so those have timeouts and the call has none."""
        handler = self._servers.get(target, {}).get(method)
        if handler is None:
            raise Unavailable(f"{target} is not serving {method.name}")
        await asyncio.sleep(0)  # As on a network, others get their turn even if the answer is ready.
        response: Response = await handler(request)
        return response

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run())
            tasks.create_task(self._later.run())
            for reflector in self._reflectors.values():
                tasks.create_task(reflector.run())

    async def wait_synced(self) -> None:
        while not self.view.synced:
            await self.view.changed.wait()

    def _listed(self, resource: str, listed: list[WatchedObject]) -> None:
        self.view.replace(resource, self._reflectors[resource].version, listed)

    async def _list(self, request: pb.ListRequest) -> pb.Changes:
        await self.wait_synced()
        objects = self.view.objects
        return self._page([(name, *item, False) for name in objects for item in objects[name].items()])

    async def _watch(self, request: pb.WatchRequest) -> pb.Changes:
        while not (changes := self.view.changes_after(request.after_version)):
            await self.view.changed.wait()
        return self._page(changes)

    def _page(self, changes: list[Change]) -> pb.Changes:
        resources, keys, objects, deleted = zip(*changes, strict=True) if changes else ((), (), (), ())
        version = self.view.version
        return pb.Changes(
            resources=resources,
            keys=keys,
            objects=objects,
            deleted=deleted,
            version=version,
            relevant_version=version,
        )

    async def _fence(self, request: pb.FenceRequest) -> pb.FenceResponse:
        await self._committer.fence(request.session)
        return pb.FenceResponse()
