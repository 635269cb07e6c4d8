"""Answers to the Watch RPC. A watcher brings its own version, so nothing is kept for it."""

from operator import attrgetter

from apiserver_stub.storage.store import Store
from apiserver_stub.storage.stored import Change
from muster_core.model import errors
from muster_core.model.resources import ANY_CUSTOM, PODS, RESOURCES, shard_of
from muster_core.rpc.generated.apiserver_pb2 import Changes, WatchRequest
from muster_core.rpc.shared_watch import Page, Poll

# A transaction is never split. A list shows a larger one whole too, and comes in pages.
MAX_PAGE_BYTES = 128 * 2**20


class Watches:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The queue and the schedulers mostly ask for the same changes, one right after another.
        self._last: tuple[object, Changes] = (None, Changes())

    async def answer(self, request: WatchRequest, wanted: set[str]) -> Changes:
        """Waits until one of the `wanted` resources has changed. The answer may be shared."""
        selection = request.selection
        found, version = await self._wait(request.after_version, wanted, selection.shard, selection.shards)
        if request.latest_only:
            return _page(_latest(found), version, False, False)
        if self._last[0] != (asked := (version, request.brief, found)):
            self._last = (asked, _page(found, version, request.brief, True))
        return self._last[1]

    def share(self, request: WatchRequest, wanted: set[str]) -> Poll:
        """`answer`, for a reader in this process."""
        shard, shards, latest_only = request.selection.shard, request.selection.shards, request.latest_only

        async def poll(after_version: int) -> Page:
            found, version = await self._wait(after_version, wanted, shard, shards)
            if latest_only:
                found = _latest(found)
            rows = [(change.resource, change.key, change.data, change.deleted) for change in found]
            progress = [] if latest_only else [change.pod or change.progress for change in found]
            return Page(rows, progress, version, found[-1].version)

        return poll

    async def _wait(
        self, version: int, wanted: set[str], shard: int, shards: int
    ) -> tuple[list[Change], int]:
        """The next changes that are selected, and the version up to which it looked."""
        found: list[Change] = []
        while not found:
            if version == self._store.durable_version:
                await self._store.published.wait()
            if not (changes := self._store.changes_after(version)):
                continue
            version = changes[-1].version
            if ANY_CUSTOM in wanted:
                wanted = wanted | ({change.resource for change in changes} - RESOURCES.keys())
            found = [change for change in changes if change.resource in wanted]
            if shards:
                found = [
                    change
                    for change in found
                    if (shard_of(change.node, shards) == shard if change.node else change.resource != PODS)
                ]
        return found, version


def _latest(changes: list[Change]) -> list[Change]:
    last = {(change.resource, change.key): change for change in changes}
    return sorted(last.values(), key=attrgetter("version"))


def _page(changes: list[Change], version: int, omit_bound_pods: bool, with_progress: bool) -> Changes:
    objects = [b"" if omit_bound_pods and change.binding else change.data for change in changes]
    if sum(map(len, objects)) > MAX_PAGE_BYTES:
        raise errors.expired(f"a transaction is larger than {MAX_PAGE_BYTES >> 20} MiB: list again")
    return Changes(
        resources=[change.resource for change in changes],
        keys=[change.key for change in changes],
        objects=objects,
        deleted=[change.deleted for change in changes],
        progress=[change.progress for change in changes] if with_progress else (),
        version=version,
        relevant_version=changes[-1].version,
    )
