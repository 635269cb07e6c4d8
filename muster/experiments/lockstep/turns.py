"""The order of the steps within one moment of virtual time.

What races within a moment, such as a report and the next lease, can change a placement. So each step of the
lockstep comes as many turns after its cause as it does on the services' event loop.
"""

from collections.abc import Callable

Step = Callable[[], None]


class Turns:
    def __init__(self, now_s: float) -> None:
        self.now_s = now_s
        self._steps: list[Step] = []
        # Waking a task takes one turn, and so does a call's way to its server.
        self.soon: Callable[[Step], None] = self._steps.append

    def answer(self, step: Step) -> None:
        """The way back takes two."""
        self.soon(lambda: self.soon(step))

    def run(self) -> None:
        """Until no step is left."""
        for step in self._steps:
            step()
        self._steps.clear()


class Waiter(list[Step]):
    """A `Signal`, for steps. To wait, append one."""

    def __init__(self, turns: Turns, *waiting: Step) -> None:
        super().__init__(waiting)
        self._soon = turns.soon

    def notify(self) -> None:
        if self:
            for step in self:
                self._soon(step)
            self.clear()
