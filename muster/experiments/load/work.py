"""How far a job that checkpoints has come, and what its time went on. Times go in; there are no pods here."""

import math

import msgspec

_TOLERANCE_S = 1e-4  # A timer may fire this much before its time.
_SAME_START_S = 1.0  # Members that join this soon after the first start cause no restart.


class Training(msgspec.Struct, frozen=True, kw_only=True):
    """How a job saves its work and resumes it."""

    checkpoint_every_s: float = math.inf  # of work
    checkpoint_takes_s: float = 0.0
    restart_takes_s: float = 0.0
    save_when_evicted: bool = False
    replace_within_s: float = math.inf  # how long it keeps its nodes while it is short of members
    slowdown_across: dict[str, float] = {}  # by node label


class Work:
    """Work is measured in seconds of the whole job at full speed, and costs in pod-seconds.

    A call costs the same however many checkpoints have passed since the last one.
    """

    def __init__(self, training: Training, size: int, total_s: float | None) -> None:
        self._training = training
        self._size = size
        self._total_s = math.inf if total_s is None else total_s
        self.saved_s = 0.0
        self._unsaved_s = 0.0
        self._unsaved_pod_s = 0.0  # what that took, slowdown included
        self._saved_pod_s = 0.0
        self.checkpoints_pod_s = 0.0
        self.restarts_pod_s = 0.0
        self.lost_pod_s = 0.0
        self.interruptions = 0
        self.done = False
        self._time_s = 0.0
        self._first_start_s = math.inf
        self._members = 0  # that work; 0 while the job stands still
        self._speed = 1.0
        self._restart_left_s = 0.0
        self._save_left_s: float | None = None
        self._after_save: tuple[int, float] | None = None  # the members and the speed to go on with

    @property
    def running(self) -> bool:
        return self._members > 0

    @property
    def useful_pod_s(self) -> float:
        """What has not been saved yet counts until it is lost."""
        return (self.saved_s + self._unsaved_s) * self._size

    @property
    def slowdown_pod_s(self) -> float:
        return max(self._saved_pod_s + self._unsaved_pod_s - self.useful_pod_s, 0.0)

    def start(self, now_s: float, members: int, slowdown: float = 1.0) -> None:
        """With these members from now on. A job that is running saves first."""
        self.advance(now_s)
        self._first_start_s = min(self._first_start_s, now_s)
        self._switch_to(members, members / self._size / slowdown)

    def save_and_stop(self, now_s: float) -> None:
        self.advance(now_s)
        self.interruptions += self.running and self._after_save != (0, 1.0)
        self._switch_to(0, 1.0)

    def crash(self, now_s: float) -> None:
        """Stops, and loses what was not saved."""
        self.advance(now_s)
        if self.running:
            self.interruptions += self._after_save != (0, 1.0)
            self.lost_pod_s += self._unsaved_pod_s
            self._unsaved_s = self._unsaved_pod_s = 0.0
            self._members, self._save_left_s, self._after_save = 0, None, None

    def end_s(self) -> float:
        """When it will be done if nothing happens to it."""
        members, speed = self._after_save or (self._members, self._speed)
        if not members:
            return math.inf
        restart_s = self._restart_left_s
        if self._save_left_s is None:
            return self._time_s + restart_s + self._takes_s(self.saved_s, speed) - self._unsaved_s / speed
        if self._after_save:
            restart_s = self._restart_s(self._time_s + self._save_left_s)
        rest_s = self._takes_s(self.saved_s + self._unsaved_s, speed)
        return self._time_s + self._save_left_s + restart_s + rest_s

    def left_s(self) -> float:
        """How long a start from the last checkpoint would run, whole and at full speed."""
        started = self._first_start_s < math.inf
        return self._takes_s(self.saved_s, 1.0) + (self._training.restart_takes_s if started else 0.0)

    def advance(self, now_s: float) -> None:
        end_s = max(now_s, self._time_s)
        while self.running and self._step(end_s):
            pass
        self._time_s = end_s

    def _switch_to(self, members: int, speed: float) -> None:
        if self.done:
            return
        only_joins = members and self._has_just_started(self._time_s)
        if self._save_left_s is None and self._unsaved_s > _TOLERANCE_S and not only_joins:
            self._save_left_s = self._training.checkpoint_takes_s
        if self._save_left_s is None:
            self._members, self._speed, self._restart_left_s = members, speed, self._restart_s(self._time_s)
        else:
            self._after_save = members, speed

    def _has_just_started(self, at_s: float) -> bool:
        return at_s < self._first_start_s + _SAME_START_S

    def _restart_s(self, at_s: float) -> float:
        return 0.0 if self._has_just_started(at_s) else self._training.restart_takes_s

    def _takes_s(self, from_s: float, speed: float) -> float:
        if self._total_s == math.inf:
            return math.inf
        saves_s = self._checkpoints_after(from_s) * self._training.checkpoint_takes_s
        return (self._total_s - from_s) / speed + saves_s

    def _checkpoints_after(self, from_s: float) -> float:
        """The end of the work needs none."""
        if self._training.checkpoint_every_s == math.inf:
            return 0
        if self._total_s == math.inf:
            return math.inf
        return max(int((self._total_s - from_s - _TOLERANCE_S) / self._training.checkpoint_every_s), 0)

    def _step(self, end_s: float) -> bool:
        """Goes through one phase. Returns whether that ended by `end_s`."""
        if self._save_left_s is not None:
            spent_s = self._spend(self._save_left_s, end_s)
            self.checkpoints_pod_s += spent_s * self._members
            self._save_left_s -= spent_s
            if self._save_left_s > _TOLERANCE_S:
                return False
            self._keep()
            if (following := self._after_save) is not None:
                self._after_save = None
                self._switch_to(*following)
            return True
        if self._restart_left_s > _TOLERANCE_S:
            spent_s = self._spend(self._restart_left_s, end_s)
            self.restarts_pod_s += spent_s * self._members
            self._restart_left_s -= spent_s
            return self._restart_left_s <= _TOLERANCE_S
        if not self._unsaved_s:
            self._skip_whole_intervals(end_s)
        last = not self._checkpoints_after(self.saved_s)
        goal_s = self._total_s - self.saved_s if last else self._training.checkpoint_every_s
        needs_s = (goal_s - self._unsaved_s) / self._speed
        spent_s = self._spend(needs_s, end_s)
        self._unsaved_s += spent_s * self._speed
        self._unsaved_pod_s += spent_s * self._members
        if needs_s - spent_s > _TOLERANCE_S:
            return False
        self._unsaved_s = goal_s
        if last:
            self._keep()
            self.done, self._members = True, 0
        else:
            self._save_left_s = self._training.checkpoint_takes_s
        return True

    def _skip_whole_intervals(self, end_s: float) -> None:
        every_s, takes_s = self._training.checkpoint_every_s, self._training.checkpoint_takes_s
        interval_s = every_s / self._speed + takes_s
        if count := min(max(end_s - self._time_s, 0) // interval_s, self._checkpoints_after(self.saved_s)):
            self._time_s += count * interval_s
            self.saved_s += count * every_s
            self._saved_pod_s += count * every_s / self._speed * self._members
            self.checkpoints_pod_s += count * takes_s * self._members

    def _spend(self, wanted_s: float, end_s: float) -> float:
        spent_s = max(min(wanted_s, end_s - self._time_s), 0.0)
        self._time_s += spent_s
        return spent_s

    def _keep(self) -> None:
        self.saved_s += self._unsaved_s
        self._saved_pod_s += self._unsaved_pod_s
        self._unsaved_s = self._unsaved_pod_s = 0.0
        self._save_left_s = None
