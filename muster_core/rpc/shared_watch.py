"""A watch within one process: the reader gets the API server's own decoded pods, and nothing is encoded."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, runtime_checkable

import msgspec

from muster_core.model.pod import Progress
from muster_core.rpc.generated.apiserver_pb2 import WatchRequest

# (resource, key, JSON, deleted). A plain tuple, because there are tens of thousands a second.
Change = tuple[str, str, bytes, bool]


class Page(msgspec.Struct, frozen=True, gc=False):
    """The `Changes` of proto/apiserver.proto, in rows. It may be shared between readers."""

    changes: list[Change]
    progress: Sequence[Progress]
    version: int
    relevant_version: int


Poll = Callable[[int], Awaitable[Page]]  # waits for the changes after a version


@runtime_checkable
class SharesWatches(Protocol):
    """A transport that can do this."""

    def open_watch(self, request: WatchRequest) -> Poll: ...
