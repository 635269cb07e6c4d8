"""The order of the steps within one moment of virtual time.

What races within a moment, such as a report and the next lease, can change a placement. So each step of the
lockstep comes as many passes of the loop after its cause as it does on the services' event loop.
"""

from collections.abc import Callable
from functools import partial

Step = Callable[[], None]


class Loop:
    def __init__(self, start_s: float) -> None:
        self.now_s = self._start_s = start_s
        self.elapsed_s = 0.0
        self._steps: list[Step] = []
        # Waking a task takes one pass, and so does a call's way to its server.
        self.soon: Callable[[Step], None] = self._steps.append
        self.all_soon: Callable[[list[Step]], None] = self._steps.extend

    def move_to(self, now_s: float) -> None:
        self.now_s, self.elapsed_s = now_s, now_s - self._start_s

    def answer(self, step: Step) -> None:
        """The way back takes two."""
        self.soon(partial(self.soon, step))

    def run(self) -> None:
        """Until no step is left."""
        for step in self._steps:
            step()
        self._steps.clear()


class StepSignal(list[Step]):
    """A `Signal`, for steps. To wait, append one."""

    def __init__(self, loop: Loop, *waiting: Step) -> None:
        super().__init__(waiting)
        self._all_soon = loop.all_soon

    def notify(self) -> None:
        if self:
            self._all_soon(self)
            self.clear()
