"""The order of the steps within one moment of virtual time.

What races within a moment, such as a report and the next lease, can change a placement. So each step of the
lockstep comes as many turns after its cause as it does on the services' event loop.
"""

from collections.abc import Callable

Step = Callable[[], None]

# The turns that a call takes on a simulation's transport. Waking a task takes one.
TO_ARRIVE, TO_BE_ANSWERED, TO_WAKE = 1, 2, 1


class Turns:
    def __init__(self, now_s: float) -> None:
        self.now_s = now_s
        self._next: list[tuple[int, Step]] = []

    def after(self, turns: int, step: Step) -> None:
        self._next.append((turns, step))

    def run(self) -> None:
        """Until no step is left. Each moves on by one turn at a time, so that ties end as on the loop."""
        while self._next:
            turn, self._next = self._next, []
            for turns, step in turn:
                if turns == 1:
                    step()
                else:
                    self._next.append((turns - 1, step))


class Waiter:
    """A `Signal`, for steps."""

    def __init__(self, turns: Turns, *waiting: Step) -> None:
        self._turns = turns
        self.waiting = list(waiting)

    def wait(self, step: Step) -> None:
        self.waiting.append(step)

    def notify(self) -> None:
        if self.waiting:
            for step in self.waiting:
                self._turns.after(TO_WAKE, step)
            self.waiting = []
