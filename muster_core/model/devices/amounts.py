"""A device's capacities and counters are integers, in thousandths of their unit."""

import math
from collections.abc import Mapping

from muster_core.model.quantity import format_amount, parse_quantity

Quantity = str | int | float


def thousandths(quantity: Quantity) -> int:
    """Raises ValueError."""
    return math.ceil(parse_quantity(quantity) * 1000)


def each_in_thousandths(quantities: Mapping[str, Quantity] | None) -> tuple[tuple[str, int], ...]:
    return tuple((name, thousandths(quantity)) for name, quantity in (quantities or {}).items())


def as_quantity(amount: int) -> str:
    return f"{amount}m" if amount % 1000 else format_amount("memory", amount // 1000)
