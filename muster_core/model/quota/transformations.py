"""Kueue's resource transformations: a request also counts, or counts instead, as other resources."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import msgspec

from muster_core.model.quantity import MAX_AMOUNT, parse_quantity, unit_of

_Quantity = (
    Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,18}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?\Z")]
    | Annotated[float, msgspec.Meta(ge=0, le=1e18)]
)


class Transformation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    outputs: dict[str, _Quantity] = {}  # for each whole unit of the input


def transform(amounts: dict[str, int], transformations: Sequence[Transformation]) -> Mapping[str, int]:
    """Changes one pod's `amounts`, and returns what it has added to them."""
    added: dict[str, int] = {}
    for item in transformations:
        for name, each in item.outputs.items():
            units = parse_quantity(each) * amounts.get(item.input, 0) / unit_of(item.input)
            if units:
                added[name] = min(added.get(name, 0) + math.ceil(units * unit_of(name)), MAX_AMOUNT)
    for item in transformations:
        if item.strategy == "Replace":
            amounts.pop(item.input, None)
    for name, amount in added.items():
        amounts[name] = amounts.get(name, 0) + amount
    return added
