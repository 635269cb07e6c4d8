"""Sets of whole numbers in the form of a Job's completedIndexes: "1,3-5,7"."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

_RANGE = re.compile("([0-9]{1,10})(?:-([0-9]{1,10}))?")


class Ranges:
    """Kept as ranges, so that the cost does not depend on how many numbers a text claims."""

    def __init__(self, text: str = "", more: Iterable[int] = ()) -> None:
        """Parts of the text that are no range are passed over."""
        given = [(int(low), int(high or low)) for low, high in _RANGE.findall(text)]
        self._lows: list[int] = []
        self._highs: list[int] = []
        for low, high in sorted([*given, *((number, number) for number in more)]):
            if self._highs and low <= self._highs[-1] + 1:
                self._highs[-1] = max(self._highs[-1], high)
            elif low <= high:
                self._lows.append(low)
                self._highs.append(high)

    def __contains__(self, number: int) -> bool:
        place = bisect_right(self._lows, number)
        return place > 0 and number <= self._highs[place - 1]

    def __str__(self) -> str:
        return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in self._pairs())

    @property
    def end(self) -> int:
        """One more than the largest number."""
        return self._highs[-1] + 1 if self._highs else 0

    def count_below(self, limit: int) -> int:
        return sum(max(0, min(high + 1, limit) - low) for low, high in self._pairs())

    def missing_below(self, limit: int) -> Iterator[int]:
        start = 0
        for low, high in self._pairs():
            yield from range(start, min(low, limit))
            start = high + 1
        yield from range(start, limit)

    def _pairs(self) -> Iterator[tuple[int, int]]:
        return zip(self._lows, self._highs, strict=True)
