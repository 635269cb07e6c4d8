"""Resource quantities as integers: millicores for cpu, whole units for the rest."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

# Scores multiply amounts by 100 in int64 columns, so larger ones are clamped.
MAX_AMOUNT = 2**55
ANY_GPU = "gpu"  # in results: of several vendors, or as devices

_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))(?:[eE]([+-]?[0-9]{1,2})|(\w*))"
)
_BINARY = {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    suffix: Fraction(1000) ** power
    for power, suffix in enumerate(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"], -3)
}
_SUFFIXES = _BINARY | _DECIMAL


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if match is None or (match[2] is None and match[3] not in _SUFFIXES):
        raise ValueError(f"{text[:64]!r} is not a quantity such as 500m, 2 or 16Gi")
    return Fraction(match[1]) * (_SUFFIXES[match[3]] if match[2] is None else Fraction(10) ** int(match[2]))


def parse_quantity(value: object) -> Fraction:
    """The exact value of a quantity given as text or as a number. Raises ValueError."""
    return _parse(str(value).strip())


@lru_cache(maxsize=4096)
def _amount(milli: bool, text: str) -> int:
    return min(math.ceil(parse_quantity(text) * (1000 if milli else 1)), MAX_AMOUNT)


def amount(resource: str, value: object) -> int:
    return _amount(resource == "cpu", str(value))


def amounts(quantities: Mapping[str, object] | None) -> dict[str, int]:
    return {resource: amount(resource, value) for resource, value in (quantities or {}).items()}


def format_amount(resource: str, value: int) -> str:
    """The shortest quantity that `amount` reads back as `value`."""
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    if value and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for suffix, factor in reversed(_BINARY.items()):
            if value % factor == 0:
                return f"{value // factor}{suffix}"
    return str(value)


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource in _INTEL_GPUS


def measured_resource(requested: Iterable[str]) -> str:
    """The resource whose use is reported: GPUs if any pod wants them."""
    gpus = {name for name in requested if is_gpu(name) or name == ANY_GPU}
    return ANY_GPU if len(gpus) > 1 else next(iter(gpus), "cpu")


def unit_of(resource: str) -> int:
    return 1000 if resource == "cpu" else 1
