"""Who may reserve, without a queue around it."""

from scheduler.queue.entry import Entry
from scheduler.queue.reserving import Reserving
from tests.scheduler.bench import Workbench
from tests.support import pod


def test_a_reservation_that_is_found_late_goes_on_while_an_older_contender_may_not_reserve_yet():
    pods = list(Workbench(pod("p")).cache.state.pods.values())
    older, holder = (Entry(key, True, ("", 0), 0, 0, pods, order=(key,)) for key in "ab")
    reserving = Reserving(after_s=100)
    reserving.block(older, 0)
    assert reserving.choose(0) == []
    reserving.resume(holder)
    assert reserving.choose(1) == list(reserving.reservers) == [holder]
