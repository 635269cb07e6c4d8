"""What a caller tells the supervisor, and what it hears back."""

from typing import Any

import msgspec


class Orders(msgspec.Struct, frozen=True):
    config: dict[str, Any]
    ray_address: str | None
    temporary: bool  # remove the state directory at the end


class Outcome(msgspec.Struct, frozen=True):
    """Of the start. No error means ready."""

    error: str = ""
    bad_input: bool = False
