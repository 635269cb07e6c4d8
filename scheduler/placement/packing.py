"""An exact, bounded search for a way to pack pods of several sizes, going by resources alone.

It fills one node after another, each in every way that leaves no room for a further pod, and
remembers which remainders have already failed from which node on.
"""

from collections.abc import Iterator
from itertools import accumulate

Vector = tuple[int, ...]


class OutOfSteps(Exception):
    pass


class Steps:
    """A budget counted in steps, not seconds, so that the same input always gets the same answer."""

    def __init__(self, count: int) -> None:
        self.left = count

    def spend(self, count: int = 1) -> None:
        self.left -= count
        if self.left < 0:
            raise OutOfSteps


def pack(
    requests: list[Vector],
    counts: Vector,
    free: list[Vector],
    limits: list[Vector],
    wanted: int,
    steps: Steps,
) -> list[Vector] | None:
    """How many pods of each size go on each of the first few nodes, or None if `wanted` cannot fit.

    `requests` and `counts` are by size; `free` (by resource) and `limits` (by size) are by node.
    Raises OutOfSteps.
    """
    spare = sum(counts) - wanted
    limits_from, free_from = _suffix_sums(limits, len(counts)), _suffix_sums(free, len(requests[0]))

    def hopeless(node: int, left: Vector) -> bool:
        if sum(max(0, count - limit) for count, limit in zip(left, limits_from[node], strict=True)) > spare:
            return True
        return not spare and any(
            sum(count * request[resource] for count, request in zip(left, requests, strict=True)) > amount
            for resource, amount in enumerate(free_from[node])
        )

    if hopeless(0, counts):
        return None
    failed: set[tuple[int, Vector]] = set()
    chosen: list[Vector] = []
    stack = [(counts, _fillings(requests, counts, free[0], limits[0], steps))]
    while stack:
        left, fillings = stack[-1]
        filling = next(fillings, None)
        del chosen[len(stack) - 1 :]
        if filling is None:
            stack.pop()
            failed.add((len(stack), left))
            continue
        chosen.append(filling)
        node, rest = len(stack), tuple(count - taken for count, taken in zip(left, filling, strict=True))
        if sum(rest) <= spare:
            return chosen
        if (node, rest) not in failed and not hopeless(node, rest):
            stack.append((rest, _fillings(requests, rest, free[node], limits[node], steps)))
    return None


def _fillings(
    requests: list[Vector], left: Vector, free: Vector, limits: Vector, steps: Steps
) -> Iterator[Vector]:
    most = [min(pair) for pair in zip(left, limits, strict=True)]
    sizes = [size for size, count in enumerate(most) if count]
    taken = [0] * len(most)

    def fits(size: int, room: Vector) -> int:
        return min(have // want for have, want in zip(room, requests[size], strict=True) if want)

    def fill(position: int, room: Vector) -> Iterator[Vector]:
        steps.spend()
        if position == len(sizes):
            if not any(taken[size] < most[size] and fits(size, room) for size in sizes):
                yield tuple(taken)
            return
        size = sizes[position]
        top = min(most[size], fits(size, room))
        for count in (top,) if position == len(sizes) - 1 else range(top, -1, -1):
            taken[size] = count
            rest = tuple(have - count * want for have, want in zip(room, requests[size], strict=True))
            yield from fill(position + 1, rest)

    return fill(0, free)


def _suffix_sums(vectors: list[Vector], width: int) -> list[Vector]:
    def add(left: Vector, right: Vector) -> Vector:
        return tuple(a + b for a, b in zip(left, right, strict=True))

    return list(accumulate(reversed(vectors), add, initial=(0,) * width))[::-1]
