"""Sets of whole numbers in the form of a Job's completedIndexes: "1,3-5,7"."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

_RANGE = re.compile("([0-9]{1,10})(?:-([0-9]{1,10}))?")


class Ranges:
    """Kept as ranges, so that the cost does not depend on how many numbers a text claims."""

    def __init__(self, text: str = "", more: Iterable[int] = ()) -> None:
        """Parts of the text that are no range are passed over."""
        self._lows, self._highs = _parsed(text)
        if more := sorted(more):
            self._lows, self._highs = self._lows.copy(), self._highs.copy()
            for number in more:
                self._add(number)

    def __contains__(self, number: int) -> bool:
        place = bisect_right(self._lows, number)
        return place > 0 and number <= self._highs[place - 1]

    def __str__(self) -> str:
        return ",".join([str(low) if low == high else f"{low}-{high}" for low, high in self._pairs()])

    @property
    def end(self) -> int:
        """One more than the largest number."""
        return self._highs[-1] + 1 if self._highs else 0

    def count_below(self, limit: int) -> int:
        if limit >= self.end:
            return sum(self._highs) - sum(self._lows) + len(self._lows)
        return sum(max(0, min(high + 1, limit) - low) for low, high in self._pairs())

    def missing_below(self, limit: int) -> Iterator[int]:
        start = 0
        for low, high in self._pairs():
            yield from range(start, min(low, limit))
            start = high + 1
        yield from range(start, limit)

    def _add(self, number: int) -> None:
        lows, highs = self._lows, self._highs
        place = bisect_right(lows, number)
        if not (place and number <= highs[place - 1] + 1):
            lows.insert(place, number)
            highs.insert(place, number)
            place += 1
        highs[place - 1] = max(highs[place - 1], number)
        if place < len(lows) and lows[place] == number + 1:
            del lows[place], highs[place - 1]

    def _pairs(self) -> Iterator[tuple[int, int]]:
        return zip(self._lows, self._highs, strict=True)


@lru_cache(maxsize=4)
def _parsed(text: str) -> tuple[list[int], list[int]]:
    """The first and the last number of each range. A Job's controller reads each list more than once."""
    lows: list[int] = []
    highs: list[int] = []
    for low, high in sorted([(int(low), int(high or low)) for low, high in _RANGE.findall(text)]):
        if highs and low <= highs[-1] + 1:
            highs[-1] = max(highs[-1], high)
        elif low <= high:
            lows.append(low)
            highs.append(high)
    return lows, highs
