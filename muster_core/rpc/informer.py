"""The watch client: one ordered stream over several resources, which survives cuts and restarts."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat

from muster_core.model.errors import ApiError
from muster_core.model.pod import Progress
from muster_core.rpc import methods
from muster_core.rpc.clock import Signal
from muster_core.rpc.generated.apiserver_pb2 import ListRequest, Selection, WatchRequest
from muster_core.rpc.retry import delay_s, is_transient
from muster_core.rpc.transport import APISERVER, Transport, Unavailable

# (resource, key, JSON, deleted). A plain tuple, because there are tens of thousands a second.
Change = tuple[str, str, bytes, bool]

_LIST_TIMEOUT_S = 30.0


def with_progress(changes: list[Change], progress: Sequence[Progress]) -> Iterator[tuple[Change, Progress]]:
    return zip(changes, progress or repeat(""), strict=False)


class Informer:
    """Hands every change to `on_changes`, a batch at a time, with `version` already moved past it.

    A relist arrives as the difference from what was known. A key may then come with a new uid and no
    deletion in between.
    """

    def __init__(
        self,
        transport: Transport,
        resources: Sequence[str],
        on_changes: Callable[[list[Change]], None],
        *,
        shard: int = 0,
        shards: int = 0,
        pause_s: float = 0.0,
        latest_only: bool = False,
        brief: bool = False,
    ) -> None:
        """`pause_s` between polls trades latency for fewer, larger batches. With `latest_only`, an object
        is in a batch once, as after a relist. With `brief`, a pod's binding may come without JSON.
        """
        self._transport = transport
        self._selection = Selection(resources=resources, shard=shard, shards=shards)
        self._request = WatchRequest(selection=self._selection, latest_only=latest_only, brief=brief)
        self._on_changes = on_changes
        self.pause_s = pause_s
        self._advanced = Signal()
        self.objects: dict[str, dict[str, bytes]] = {resource: {} for resource in resources}
        # For the batch being handed over: see `muster_core.model.pod.next_pod`. Empty if nothing is known.
        self.progress: Sequence[Progress] = ()
        self.synced = False
        self.lists = 0  # after each, whatever came and went since the last change is unknown
        self.version = 0
        self.relevant_version = 0

    async def reach(self, version: int) -> None:
        """Waits until the first list and every write up to `version` have been handed over."""
        while not self.synced or self.version < version:
            await self._advanced.wait()

    async def run(self) -> None:
        failures = 0
        listed = False
        while True:
            try:
                await (self._watch() if listed else self._list())
                listed, failures = True, 0
            except (Unavailable, ApiError) as error:
                if isinstance(error, ApiError) and error.code == 410:
                    listed = False
                elif not is_transient(error):
                    raise
                await asyncio.sleep(delay_s(failures))
                failures += 1

    async def _watch(self) -> None:
        self._request.after_version = self.version
        page = await self._transport.call(APISERVER, methods.WATCH, self._request, None)
        changes = list(zip(page.resources[:], page.keys[:], page.objects[:], page.deleted[:], strict=True))
        self.progress = page.progress[:]
        self._deliver(changes, page.version, page.relevant_version)
        if self.pause_s:
            await asyncio.sleep(self.pause_s)

    async def _list(self) -> None:
        found: dict[str, dict[str, bytes]] = {resource: {} for resource in self.objects}
        token = ""
        while True:
            request = ListRequest(selection=self._selection, continue_token=token)
            page = await self._transport.call(APISERVER, methods.LIST, request, _LIST_TIMEOUT_S)
            for resource, key, data in zip(page.resources, page.keys, page.objects, strict=True):
                found[resource][key] = data
            if not (token := page.continue_token):
                break
        self.progress = ()
        changes: list[Change] = []
        for resource, known in self.objects.items():
            fresh = found[resource]
            changes += [(resource, key, data, True) for key, data in known.items() if key not in fresh]
            changes += [(resource, key, data, False) for key, data in fresh.items() if known.get(key) != data]
        self.lists += 1
        self._deliver(changes, page.version, page.relevant_version)

    def _deliver(self, changes: list[Change], version: int, relevant_version: int) -> None:
        objects = self.objects
        for resource, key, data, deleted in changes:
            if deleted:
                objects[resource].pop(key, None)
            elif data:
                objects[resource][key] = data
        self.version, self.relevant_version = version, relevant_version
        self._on_changes(changes)
        self.synced = True
        self._advanced.notify()
