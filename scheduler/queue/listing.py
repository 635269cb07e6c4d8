"""The queue's entries for people: in their order, and a page at a time."""

from collections.abc import Iterable
from typing import Any

import msgspec

from scheduler.queue.entry import GATED, Entry

PAGE_ROWS = 100


class PageRequest(msgspec.Struct):
    search: str = ""  # a part of "namespace/name", in lower case
    offset: int = 0


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (entry.state is GATED, entry.order))


def page(entries: Iterable[Entry], request: PageRequest) -> tuple[list[tuple[int, Entry]], dict[str, Any]]:
    """The entries with their places in the whole queue, and where the page lies. The last page stands in."""
    found = list(enumerate(in_order(entries), 1))
    if request.search:
        found = [item for item in found if request.search in item[1].key.partition("/")[2].lower()]
    offset = max(min(request.offset, (len(found) - 1) // PAGE_ROWS * PAGE_ROWS), 0)
    return found[offset : offset + PAGE_ROWS], {"offset": offset, "total": len(found)}
