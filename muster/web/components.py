"""What the live page shows of the other components. None stands for what one of them does not say in time."""

import asyncio
import re
from contextlib import suppress
from typing import Any

import msgspec

from apiserver_stub.service import ApiServer
from muster.client.client import Client
from muster.web.teams import teams
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import APISERVER, CONTROLLERS, QUEUE, Unavailable, component_names

_TIMEOUT_S = 1.0
_BOUND = re.compile(r"^scheduler_pod_scheduling_attempts_count (\S+)", re.MULTILINE)
# The kind to explain a queue entry by. "podgroup" also finds the groups that have no object of their own.
_KINDS = {resources.PODS: "pod", resources.COMPOSITES: "compositepodgroup"} | {
    name: name for name in (resources.COSCHEDULING_GROUPS, resources.VOLCANO_GROUPS, resources.KAI_GROUPS)
}


class Components:
    def __init__(self, server: ApiServer, client: Client, config: ClusterConfig) -> None:
        self._server = server
        self._client = client
        self._config = config
        self.names = component_names(config)

    async def health(self) -> dict[str, Any]:
        others = [name for name in self.names if name != APISERVER]
        metrics, *statuses = await asyncio.gather(
            self._ask(QUEUE, "metrics"), *(self._ask(name, "status") for name in others)
        )
        status, bound = dict(zip(others, statuses, strict=True)), _BOUND.search(metrics or "")
        queue = status.get(QUEUE)
        return {
            "time": now_s(),
            "boundTotal": None if metrics is None else float(bound[1]) if bound else 0,
            "queue": queue if queue and queue["ready"] else None,
            "components": {
                name: "down" if one is None else "ready" if one["ready"] else "starting"
                for name, one in status.items()
            },
        }

    async def queue(self, search: str, offset: int) -> Any:
        request = msgspec.json.encode({"search": search, "offset": offset})
        return await self._ask(QUEUE, "waiting-page", request.decode())

    async def teams(self) -> list[dict[str, Any]]:
        quotas = self._server.index.state.quotas
        return teams(quotas, await self._ask(CONTROLLERS, "metrics")) if quotas.enabled else []

    async def explanation(self, entry: str) -> tuple[str, dict[str, list[str]]]:
        """As `muster explain` gives it, but from the objects that this process has decoded already."""
        # These bring in the scheduler's modules, which the API server otherwise does without.
        from muster.client.explain import in_words
        from muster.client.explain.live import explain_seen
        from muster.client.explain.objects import READ, Namespace

        resource, _, key = entry.partition("/")
        namespace, _, name = key.partition("/")
        target = f"{_KINDS.get(resource, 'podgroup')}/{name.rstrip('/')}"
        server, seen = self._server, Namespace(namespace, self._server.index.state)
        for kind in READ:
            if kind != resources.PODS:
                for key, stored in server.store.objects[kind].items():
                    if key.startswith(f"{namespace}/"):
                        seen.note(kind, key, stored.manifest)
        try:
            found = await explain_seen(self._client, self._config, seen, target, server.events.preemptions())
        except BadInput as error:
            return str(error), {}
        return in_words(found)

    async def _ask(self, component: str, topic: str, argument: str = "") -> Any:
        if component in self.names:
            with suppress(Unavailable, ApiError):
                return await self._client.inspect(component, topic, argument, _TIMEOUT_S)
        return None
