"""What a caller tells the supervisor, and what it hears back."""

from typing import Any

import msgspec


class StartRequest(msgspec.Struct, frozen=True):
    config: dict[str, Any]
    ray_address: str | None
    temporary: bool  # remove the state directory at the end


class StartResult(msgspec.Struct, frozen=True):
    """No error means that the cluster is ready."""

    error: str = ""
    bad_input: bool = False
