"""A bound on the work that a schema, which any client may write, can make of one object."""

from muster_core.model.errors import ApiError

MAX_STEPS = 300_000


class Budget:
    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int) -> None:
        """A step is about what checking one plain value takes."""
        self._left -= steps
        if self._left < 0:
            why = f"checking the object against its schema takes more than Muster's {MAX_STEPS} steps"
            raise ApiError(413, "RequestEntityTooLarge", why)
