"""The watch client: one ordered stream over several resources, which survives cuts and restarts."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat

from muster_core.model.errors import ApiError
from muster_core.model.pod import Progress
from muster_core.rpc import methods
from muster_core.rpc.clock import Signal
from muster_core.rpc.generated.apiserver_pb2 import ListRequest, Selection, WatchRequest
from muster_core.rpc.retry import delay_s, is_transient
from muster_core.rpc.shared_watch import Change as Change
from muster_core.rpc.shared_watch import Page, Poll, SharesWatches
from muster_core.rpc.transport import APISERVER, Transport, Unavailable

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
        # With ANY_CUSTOM among the resources, others appear as their objects do.
        self.objects: dict[str, dict[str, bytes]] = defaultdict(dict, {name: {} for name in resources})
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
        poll: Poll | None = None  # until it has listed
        while True:
            try:
                if poll is None:
                    await self._list()
                    poll = self._open_watch()
                else:
                    self._deliver(await poll(self.version))
                    if self.pause_s:
                        await asyncio.sleep(self.pause_s)
                failures = 0
            except (Unavailable, ApiError) as error:
                if isinstance(error, ApiError) and error.code == 410:
                    poll = None
                elif not is_transient(error):
                    raise
                await asyncio.sleep(delay_s(failures))
                failures += 1

    def _open_watch(self) -> Poll:
        if isinstance(self._transport, SharesWatches):
            return self._transport.open_watch(self._request)
        return self._call_watch

    async def _call_watch(self, version: int) -> Page:
        self._request.after_version = version
        page = await self._transport.call(APISERVER, methods.WATCH, self._request, None)
        changes = list(zip(page.resources[:], page.keys[:], page.objects[:], page.deleted[:], strict=True))
        return Page(changes, page.progress[:], page.version, page.relevant_version)

    async def _list(self) -> None:
        found: dict[str, dict[str, bytes]] = defaultdict(dict, {name: {} for name in self.objects})
        token = ""
        while True:
            request = ListRequest(selection=self._selection, continue_token=token)
            page = await self._transport.call(APISERVER, methods.LIST, request, _LIST_TIMEOUT_S)
            for resource, key, data in zip(page.resources, page.keys, page.objects, strict=True):
                found[resource][key] = data
            if not (token := page.continue_token):
                break
        changes: list[Change] = []
        for resource, fresh in found.items():
            known = self.objects[resource]
            changes += [(resource, key, data, True) for key, data in known.items() if key not in fresh]
            changes += [(resource, key, data, False) for key, data in fresh.items() if known.get(key) != data]
        self.lists += 1
        self._deliver(Page(changes, (), page.version, page.relevant_version))

    def _deliver(self, page: Page) -> None:
        objects = self.objects
        for resource, key, data, deleted in page.changes:
            if deleted:
                objects[resource].pop(key, None)
            elif data:
                objects[resource][key] = data
        self.version, self.relevant_version, self.progress = (
            page.version,
            page.relevant_version,
            page.progress,
        )
        self._on_changes(page.changes)
        self.synced = True
        self._advanced.notify()
