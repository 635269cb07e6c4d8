"""What an entry remembers of its failed attempts, and for how long they keep it from the next."""

import math

from muster_core.config import QueueSettings
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.queue.entry import Entry, PastAttempt

# After these it waits for a helpful event. After any other result it only backs off.
WAITS = (Failure.UNSCHEDULABLE, Failure.WAITING_ON_PREEMPTION)

_FIRST_CONFLICT_DELAY_S = 0.005
_HISTORY = 5
# After these, each costs a whole backoff. Or a victim that is replaced at once is evicted without pause.
_PREEMPTIONS_IN_VAIN_BEFORE_BACKOFF = 2
_RESULT_NAMES = {number: name.lower() for name, number in Failure.Result.items()}


class Backoff:
    def __init__(self, settings: QueueSettings) -> None:
        self._settings = settings

    def record(self, entry: Entry, failure: Failure, now_s: float) -> None:
        """Holds even if the entry is gated next."""
        result = failure.result
        if result == Failure.UNSCHEDULABLE and entry.has_evicted:
            entry.preemptions_in_vain += 1
            if entry.preemptions_in_vain > _PREEMPTIONS_IN_VAIN_BEFORE_BACKOFF:
                entry.not_before_s = now_s + self._delay_s(entry, result)
        if result in WAITS:
            entry.has_evicted = result == Failure.WAITING_ON_PREEMPTION
        attempt = PastAttempt(now_s, _RESULT_NAMES[result], failure.message)
        entry.history = (*entry.history[1 - _HISTORY :], attempt)
        if failure.slow_s:
            entry.not_before_s = now_s + failure.slow_s

    def start(self, entry: Entry, failure: Failure, now_s: float) -> None:
        waits = failure.result in WAITS
        entry.errors = 0 if waits else entry.errors + 1
        entry.backoff_until_s = now_s + self._delay_s(entry, failure.result)
        entry.may_skip_backoff, entry.costly = waits, failure.costly

    def reset(self, entry: Entry) -> None:
        """For an entry that has bound a pod."""
        entry.errors, entry.preemptions_in_vain, entry.has_evicted = 0, 0, False

    def _delay_s(self, entry: Entry, result: int) -> float:
        conflict, settings = result == Failure.CONFLICT, self._settings
        first_s = _FIRST_CONFLICT_DELAY_S if conflict else settings.initial_backoff
        most_s = settings.max_backoff * (1 if conflict else math.sqrt(len(entry.pods)))
        delay_s: float = min(first_s * 2 ** min((entry.errors or entry.attempts) - 1, 30), most_s)
        return max(delay_s, _FIRST_CONFLICT_DELAY_S)
