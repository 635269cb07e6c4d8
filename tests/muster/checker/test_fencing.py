"""Two sessions that both plan for one unit."""

from tests.muster.checker.pairs import pair
from tests.support import node, pod


def two_plans(s, *, apart_s):
    """Another session reserves a node for the pod, and then a plan from before that binds it."""
    s.create(node("n0"), pod("a"))
    old_snapshot = s.version
    s.create(node("n1"))
    s.wait(apart_s)
    s.session = "scheduler-1/b"
    s.hold({"a": "n1"}, reason="Reservation")
    s.session = "scheduler-0/a"
    return old_snapshot


@pair("fencing")
def test_a_replaced_session_commits_its_old_plan(s, broken):
    old_snapshot = two_plans(s, apart_s=10)
    s.bind({"a": "n0"}, snapshot=old_snapshot if broken else None)


@pair("fencing")
def test_the_next_holder_may_just_have_missed_the_last_plan_of_the_one_before(s, broken):
    s.bind({"a": "n0"}, snapshot=two_plans(s, apart_s=10 if broken else 0.5))


@pair("fencing")
def test_a_restarted_queue_does_not_know_whom_to_fence(s, broken):
    s.fault(1, target="nodeagent-0" if broken else "queue")
    s.wait(60)
    s.bind({"a": "n0"}, snapshot=two_plans(s, apart_s=10))
