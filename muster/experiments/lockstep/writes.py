"""What the ledger's watchers see."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from muster_core.model.bulk_write import BulkWrite
from muster_core.model.resources import Manifest
from muster_core.rpc.informer import Change


class ObjectWrite(NamedTuple):
    resource: str
    key: str
    manifest: Manifest | None  # None if it is deleted

    def as_change(self) -> Change:
        return self.resource, self.key, msgspec.json.encode(self.manifest), self.manifest is None


Write = BulkWrite | ObjectWrite


def written_pods(writes: list[Write]) -> Iterator[str]:
    for write in writes:
        if isinstance(write, BulkWrite):
            yield from write.pods
