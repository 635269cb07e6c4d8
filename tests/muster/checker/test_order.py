"""Room goes to whoever is first in line."""

from tests.muster.checker.builders import nodes
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod, pod_group

FIFO = {"queue": {"order": "fifo"}}


def _both_wait(s):
    s.create(node("n0"), pod("old", nodeName="n0", priority=9), pod("low"), pod("high", priority=5))
    s.refuse("low", "high")
    s.wait(3)


@pair("priority-order")
def test_a_lower_priority_takes_room_that_a_higher_one_fitted(s, broken):
    s.create(node("n0"), pod("high", 1 if broken else 2, priority=5), pod("low"))
    s.bind({"low": "n0"})


@pair("priority-order")
def test_passing_is_harmless_if_there_is_room_for_both(s, broken):
    s.create(node("n0", 2 if broken else 3), *gang("high", 2, priority=5), pod("low"))
    s.bind({"low": "n0"})


@pair("priority-order")
def test_one_event_wakes_both(s, broken):
    _both_wait(s)
    s.delete("old")
    s.bind({"low" if broken else "high": "n0"})


@pair("priority-order", schedulers=2)
def test_two_schedulers_may_race_for_a_moment(s, broken):
    _both_wait(s)
    s.delete("old")
    s.wait(1 if broken else 0.1)
    s.bind({"low": "n0"})


@pair("priority-order")
def test_a_higher_priority_that_came_during_the_lease_is_tried_next(s, broken):
    s.create(node("n0"), pod("low"), pod("high", priority=5))
    s.bind({"low": "n0"})
    if not broken:
        s.refuse("high")


@pair("priority-order")
def test_order_is_judged_on_the_snapshot(s, broken):
    s.create(node("n0"), pod("low"), pod("high", priority=5))
    s.wait(2)
    s.bind({"low": "n0"}, snapshot=s.version - (not broken))


@pair("priority-order")
def test_a_fault_may_leave_a_higher_priority_in_backoff(s, broken):
    s.create(node("n0"), pod("high", priority=5), pod("low"))
    s.fault(2, control_plane=not broken)
    s.wait(5)
    s.bind({"low": "n0"})


@pair("minimums-first")
def test_extras_take_the_room_of_a_waiting_minimum(s, broken):
    s.create(node("n0", 4), *gang("a", 4, min_count=2 if broken else 4), *gang("b", 2))
    s.wait(2)
    s.bind({f"a-{index}": "n0" for index in range(4)})


@pair("minimums-first")
def test_a_higher_prioritys_extras_go_first(s, broken):
    s.create(node("n0", 2), *gang("a", 2, min_count=1, priority=int(not broken)), pod("lone"))
    s.bind({"a-0": "n0"})
    s.wait(2)
    s.bind({"a-1": "n0"})


@pair("minimums-first")
def test_a_basic_group_has_no_extras(s, broken):
    s.create(node("n0", 2), *gang("a", 2, min_count=int(broken)), pod("lone"))
    s.wait(2)
    s.bind({"a-0": "n0", "a-1": "n0"})


@pair("fifo-order", **FIFO)
def test_a_later_job_passes_one_that_does_not_fit(s, broken):
    first, second = gang("g", 2), [pod("p")]
    s.create(node("n0"), *(first + second if broken else second + first))
    s.refuse("g-0", "g-1")
    s.bind({"p": "n0"})


@pair("fifo-order", **FIFO)
def test_a_gang_that_lacks_members_holds_nobody_up(s, broken):
    s.create(node("n0"), *gang("g", 2, min_count=2 if broken else 3), pod("p"))
    s.bind({"p": "n0"})


@pair("fifo-order", **FIFO)
def test_extras_hold_nobody_up(s, broken):
    s.create(node("n0", 2), pod_group("g", 2 if broken else 1), pod("g-0", group="g", nodeName="n0"))
    s.create(pod("g-1", 2, group="g"), pod("p"))
    s.bind({"p": "n0"})


@pair("fifo-order", **FIFO)
def test_a_running_gangs_replacement_goes_first(s, broken):
    s.create(node("n0", 2), pod("head", 9), pod_group("g", 1 if broken else 2))
    s.create(*([] if broken else [pod("g-0", group="g", nodeName="n0")]), pod("g-1", group="g"))
    s.wait(2)
    s.bind({"g-1": "n0"})


@pair("priority-order")
def test_one_preemptor_leaves_anothers_room_alone(s, broken):
    s.create(*nodes("a", "a"), pod("x", nodeName="n0"), pod("y", nodeName="n1"))
    s.create(pod("high", priority=9), pod("low", priority=5))
    s.hold({"high": "n0"}, ["x"], grace_s=30)
    if broken:
        s.delete("y")
    else:
        s.hold({"low": "n1"}, ["y"])
    s.wait(2)
    s.bind({"low": "n1"})


@pair("fifo-order", **FIFO)
def test_a_later_job_passes_one_that_has_just_evicted(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"))
    first, second = pod("head", priority=5), pod("small", 0)
    s.create(*((first, second) if broken else (second, first)))
    snapshot = s.version
    if broken:
        s.hold({"head": "n0"}, ["old"], grace_s=30)
    s.bind({"small": "n0"}, snapshot)


@pair("minimums-first")
def test_room_for_two_minimums_comes_free_pod_by_pod(s, broken):
    s.create(node("n0", 4), *(pod(name, nodeName="n0") for name in "wxyz"))
    s.create(*gang("a", 4, min_count=2), *gang("b", 2))
    s.refuse("b-0", "b-1")
    s.wait(10)
    for name in "wxyz":
        s.set_phase(name, "Succeeded")
    s.bind({f"a-{index}": "n0" for index in range(4 if broken else 2)})
