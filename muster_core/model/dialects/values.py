"""What the readers share: the values of annotations, and how to say that one is not honoured."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from muster_core.model.parsing import brief

T = TypeVar("T")
Strings = Mapping[str, str]
Fields = dict[str, Any]  # of a Group, or of Wishes

MAX_ROLES = 256


class NotHonoured(Exception):
    """The message is for the condition of the pods that ask."""

    def __init__(self, what: str, why: str) -> None:
        super().__init__(f"{what} is not honoured: {why}")


def whole_number(text: str) -> int:
    """0 for anything but a number from 1 to 999999999."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


def count(values: Strings, key: str) -> int:
    """0 if it is absent."""
    if key in values and not whole_number(values[key]):
        raise NotHonoured(key, f"{brief(values[key])} is not a positive whole number")
    return whole_number(values.get(key, ""))


def label_key(values: Strings, key: str) -> str:
    if values.get(key) == "":
        raise NotHonoured(key, "it names no node label")
    return values.get(key, "")


def from_json(values: Strings, key: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(values[key], type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise NotHonoured(key, str(error)[:200]) from None


def from_spec(spec: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(spec, kind)
    except msgspec.ValidationError as error:
        raise NotHonoured("the pod group's spec", str(error)[:200]) from None
