"""Who may take room that is held for another."""

from muster_core.model import resources
from tests.muster.checker.builders import (
    WEB,
    budget,
    expecting,
    nodes,
    reserved_pair,
)
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


def _nominated(s, filler_priority=5, grace_s=0):
    s.create(*nodes("a", "a"), pod("quick", nodeName="n0"), pod("slow", nodeName="n1"))
    s.create(*gang("g", 2, priority=5), pod("filler", priority=filler_priority))
    s.hold({"g-0": "n0", "g-1": "n1"}, ["quick", "slow"], grace_s=grace_s or 30)
    s.delete("quick")


@pair("nominated-room")
def test_an_equal_priority_takes_nominated_room(s, broken):
    _nominated(s, 5 if broken else 6)
    s.bind({"filler": "n0"})


@pair("nominated-room")
def test_there_may_be_room_beside_a_nominee(s, broken):
    s.create(
        node("n0", 3), pod("old", 3, nodeName="n0"), pod("p", 2, priority=5), pod("q", 1 + broken, priority=5)
    )
    s.hold({"p": "n0"}, ["old"])
    s.bind({"q": "n0"})


@pair("nominated-room")
def test_a_nomination_binds_only_those_who_have_seen_it(s, broken):
    s.create(node("n0", 2), pod("old", nodeName="n0"), pod("p", 2, priority=5), pod("q", priority=5))
    before = s.version
    s.hold({"p": "n0"}, ["old"])
    s.bind({"q": "n0"}, snapshot=None if broken else before)


@pair("lapsed-nomination")
def test_a_filler_gets_the_room_while_a_victim_is_still_stopping(s, broken):
    _nominated(s, 0, grace_s=600 if broken else 100)
    s.wait(120)
    s.release("g-0")
    s.release("g-1")
    s.bind({"filler": "n0"})


@pair("lapsed-nomination")
def test_a_nomination_is_rightly_dropped_for_a_cordon(s, broken):
    _nominated(s, 0, grace_s=600)
    s.patch("n1", {"spec": {"unschedulable": not broken}}, resources.NODES)
    s.wait(5)
    s.release("g-0")
    s.release("g-1")
    s.bind({"filler": "n0"})


@pair("reserved-room")
def test_backfill_outlasts_the_expected_start(s, broken):
    reserved_pair(s, starts_in_s=100)
    s.create(pod("filler", annotations=expecting("2m" if broken else "1m30s")))
    s.bind({"filler": "n1"})


@pair("reserved-room")
def test_backfill_must_say_when_it_ends(s, broken):
    reserved_pair(s, starts_in_s=100)
    s.create(pod("filler", activeDeadlineSeconds=None if broken else 50))
    s.bind({"filler": "n1"})


@pair("reserved-room")
def test_without_an_expected_start_the_pods_in_the_way_tell(s, broken):
    reserved_pair(s, annotations=None if broken else expecting("100s"))
    s.create(pod("filler", annotations=expecting("10s")))
    s.bind({"filler": "n1"})


@pair("reserved-room")
def test_reserved_room_is_lent_only_to_what_can_be_evicted(s, broken):
    reserved_pair(s)
    s.create(pod("filler", priority=0 if broken else -1))
    s.bind({"filler": "n1"})


@pair("reserved-room")
def test_reserved_room_is_not_lent_to_a_pod_with_a_budget(s, broken):
    reserved_pair(s)
    s.create(budget(minAvailable=1), pod("filler", priority=-1, labels=WEB if broken else None))
    s.bind({"filler": "n1"})


@pair("reserved-room")
def test_a_running_gangs_replacement_may_take_reserved_room(s, broken):
    s.create(node("other"), *gang("r", 1, min_count=1 if broken else 2, nodeName="other"))
    reserved_pair(s)
    s.create(pod("r-1", group="r"))
    s.bind({"r-1": "n1"})


@pair("reserved-room")
def test_the_holder_must_still_fit_beside_a_newcomer(s, broken):
    s.create(node("n0", 4), pod("old", 2, nodeName="n0"), pod("big", 3))
    s.hold({"big": "n0"}, reason="Reservation")
    s.create(pod("filler", 1 + broken))
    s.bind({"filler": "n0"})


@pair("reserved-room")
def test_whoever_is_ahead_and_may_reserve_goes_first(s, broken):
    s.create(pod("elder"))
    s.wait(10 if broken else 60)
    reserved_pair(s)
    s.bind({"elder": "n1"})
