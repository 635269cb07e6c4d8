"""What a caller tells the supervisor, and what it hears back."""

from typing import Any

import msgspec


class StartRequest(msgspec.Struct, frozen=True):
    config: dict[str, Any]
    ray_address: str | None
    temporary: bool  # remove the state directory at the end


class StartResult(msgspec.Struct, frozen=True):
    """With a stage, the start goes on. Without a stage or an error, the cluster is ready."""

    error: str = ""
    bad_input: bool = False
    stage: str = ""


# How long one stage of a start may take. A loaded machine is slow, and only one that is stuck gets here.
STAGE_PATIENCE_S = 600
