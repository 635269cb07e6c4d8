"""The Transport of a process that runs the queue and a scheduler, and whose API server is Kubernetes'."""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random

from muster.kube.budgets import PendingDisruptions
from muster.kube.commit import Committer
from muster.kube.events import Events
from muster.kube.group_status import GroupStatuses
from muster.kube.mirror import Mirror
from muster.kube.rest import Rest
from muster.kube.writes import Writes
from muster_core.config import ClusterConfig
from muster_core.rpc import methods
from muster_core.rpc.generated import apiserver_pb2 as pb
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.transport import APISERVER, Context, Handlers, Unavailable
from muster_core.rpc.writer import Writer
from scheduler.configuration import load_profiles, watched_resources


class KubeTransport:
    """Await `run` beside the components. Every reader gets all the resources that the profiles read."""

    def __init__(
        self,
        rest: Rest,
        config: ClusterConfig,
        active: Callable[[], bool] = lambda: True,
    ) -> None:
        """Nothing is written unless `active` says so."""
        profiles = load_profiles(config)
        self.mirror = Mirror(rest, config.api_server.watch_window, watched_resources(profiles))
        self.view = self.mirror.view
        events, disruptions = Events(rest, active), PendingDisruptions(self.view)
        later = Writer(Context("transport", config, self, Random()))
        writes = Writes(rest, self.view, events, disruptions, profiles, active)
        self._committer = Committer(self.view, writes, events, later, config.feature_gates)
        statuses = GroupStatuses(rest, self.mirror, profiles, active)
        self._loops = (self.mirror.run, events.run, later.run, disruptions.run, statuses.run)
        self._servers: dict[str, Handlers] = {
            APISERVER: {
                **self.mirror.handlers(),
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
            for loop in self._loops:
                tasks.create_task(loop())

    async def wait_synced(self) -> None:
        await self.mirror.wait_synced()

    async def _fence(self, request: pb.FenceRequest) -> pb.FenceResponse:
        await self._committer.fence(request.session)
        return pb.FenceResponse()
