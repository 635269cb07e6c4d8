"""What fits does not stay waiting."""

from muster_core.model.node import ZONE
from tests.muster.checker.builders import WEB, child, composite, expecting, near, nodes, reserved_pair
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod, pod_group


@pair("progress")
def test_a_wake_up_is_lost_in_the_middle_of_a_run(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p"))
    s.wait(100)
    s.delete("old")
    s.wait(100 if broken else 10)
    s.bind({"p": "n0"})


@pair("progress")
def test_a_gang_fits_in_one_zone(s, broken):
    s.create(*nodes("a", "b", "b" if broken else "c"), *gang("g", 2, topology=ZONE))
    s.settle()


@pair("progress")
def test_a_gang_that_repels_itself_fits(s, broken):
    s.create(*nodes("a", "ab"[broken]), *gang("g", 2, labels=WEB, affinity=near("podAntiAffinity")))
    s.settle()


@pair("progress")
def test_a_composite_fits(s, broken):
    s.create(*nodes("a", "a", "ba"[broken]), composite("job", 2, ZONE), *child("x", 2), *child("y", 1))
    s.settle()


@pair("progress")
def test_a_preemption_is_missed(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0", priority=5 - broken), *gang("g", 2, priority=5))
    s.settle()


@pair("progress")
def test_held_room_is_not_free(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0"), *gang("g", 2), pod("p"))
    if not broken:
        s.hold({"g-0": "n0", "g-1": "n1"}, reason="Reservation")
    s.settle()


@pair("progress")
def test_in_strict_order_the_head_blocks(s, broken):
    s.settings["queue"] = {"order": "priority" if broken else "fifo"}
    s.create(node("n0"), *gang("g", 2), pod("p"))
    s.settle()


@pair("progress", featureGates={"WorkloadSchedulingCycle": False}, queue={"order": "fifo"})
def test_in_strict_order_a_lone_pod_blocks_a_gang_at_permit_too(s, broken):
    s.create(node("n0", 2), *([] if broken else [pod("head", 9)]), *gang("g", 2))
    s.settle()


@pair("progress")
def test_nothing_is_owed_during_an_outage(s, broken):
    s.create(node("n0"), pod("p"))
    s.fault(10 if broken else 200)
    s.wait(200)
    s.bind({"p": "n0"})


@pair("progress")
def test_reserved_room_is_owed_to_what_the_holder_could_evict(s, broken):
    reserved_pair(s)
    s.create(pod("p", priority=-int(broken)))
    s.settle()


@pair("progress")
def test_reserved_room_is_owed_to_what_ends_in_time(s, broken):
    reserved_pair(s, starts_in_s=500)
    s.create(pod("p", annotations=expecting("1m" if broken else "10m")))
    s.settle()


@pair("progress")
def test_a_reservation_does_not_excuse_a_missed_preemption(s, broken):
    reserved_pair(s, priority=-int(broken))
    s.settle()


@pair("progress", queue={"order": "fifo"})
def test_in_strict_order_extras_do_not_block(s, broken):
    s.create(node("n0", 2), pod_group("g", 1 if broken else 2), pod("g-0", group="g", nodeName="n0"))
    s.create(pod("g-1", 2, group="g"), pod("p"))
    s.settle()
