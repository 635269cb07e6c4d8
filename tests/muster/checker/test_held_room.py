"""Held room is given back in time, and when it is of no use."""

from muster_core.model import resources
from tests.muster.checker.builders import (
    nodes,
    reserved_pair,
)
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


@pair("held-room")
def test_a_nomination_outlives_its_timeout(s, broken):
    s.create(node("n0"), pod("top", nodeName="n0", priority=9), pod("p", priority=5))
    s.hold({"p": "n0"})
    s.wait(130 if broken else 120)
    s.release("p")
    s.wait(200)


@pair("held-room")
def test_a_reservation_outlives_its_group(s, broken):
    s.create(node("n0", 2), pod("old", nodeName="n0"), *gang("g", 2))
    s.hold({"g-0": "n0", "g-1": "n0"}, reason="Reservation")
    if broken:
        s.delete("g", resources.POD_GROUPS)
    s.wait(500)


@pair("held-room")
def test_a_nomination_lasts_only_while_a_victim_is_within_its_grace_period(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"], grace_s=200 if broken else 600)
    s.wait(400)
    s.delete("old")
    s.bind({"p": "n0"})


@pair("held-room")
def test_a_nomination_stays_on_a_cordoned_node(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0"), pod("top", nodeName="n1", priority=9))
    s.create(pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"], grace_s=100)
    s.patch("n0" if broken else "n1", {"spec": {"unschedulable": True}}, resources.NODES)
    s.wait(20)


@pair("held-room")
def test_a_nomination_stays_on_room_that_a_higher_priority_took(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5), pod("top", priority=9))
    s.hold({"p": "n0"}, ["old"])
    s.bind({"top": "n0"})
    if not broken:
        s.release("p")
    s.wait(20)


@pair("held-room")
def test_a_reservation_counts_on_a_pod_that_never_ends(s, broken):
    reserved_pair(s, restartPolicy="Always" if broken else "Never")
    s.wait(20)


@pair("held-room")
def test_a_reservation_counts_on_a_daemon_sets_pod(s, broken):
    reserved_pair(s)
    s.patch(
        "old", {"metadata": {"ownerReferences": [{"kind": "DaemonSet" if broken else "Job", "uid": "u"}]}}
    )
    s.wait(20)


@pair("held-room")
def test_a_reservation_outlives_the_gangs_start(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0"), *gang("g", 2, min_count=1))
    s.hold({"g-0": "n1", "g-1": "n0"}, reason="Reservation")
    s.bind({"g-0": "n1"})
    if not broken:
        s.release("g-1")
    s.wait(20)


@pair("needless-hold")
def test_a_nomination_is_kept_after_other_room_has_come_free(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0"), pod("top", nodeName="n1", priority=9))
    s.create(pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"], grace_s=100)
    s.delete("top")
    s.wait(10 if broken else 1)
    s.bind({"p": "n1"})


@pair("needless-hold")
def test_a_busy_cluster_does_not_hide_a_needless_hold(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"], grace_s=0 if broken else 100)
    for second in range(10):
        s.wait(1)
        s.create(pod(f"too-big-{second}", 9))


@pair("needless-hold")
def test_a_holder_is_not_hurried_during_an_outage(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"])
    s.fault(10, control_plane=not broken)
    s.wait(20)


@pair("held-room")
def test_the_queue_alone_goes_by_the_grace_period_that_was_stored(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"], starts_in_s=200 if broken else 300)
    s.fault(1000, target="scheduler-0")
    s.wait(300)


@pair("held-room")
def test_a_reservation_waits_only_so_long_for_an_unknown_end(s, broken):
    reserved_pair(s, restartPolicy="Never", run_for=None if broken else "2h")
    s.wait(1000)


@pair("held-room")
def test_the_wait_for_an_unknown_end_runs_from_a_late_start(s, broken):
    reserved_pair(s, restartPolicy="Never")
    s.wait(300)
    started = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    s.patch("old", {"status": started}, verb="status", writer="nodeagent-0")
    s.wait(700)
    s.create(pod("noise", 9))
    s.wait(250 if broken else 150)


@pair("held-room")
def test_a_long_job_that_ended_makes_a_reservation_patient(s, broken):
    s.create(node("small", 0), pod("job", 0, nodeName="small"))
    reserved_pair(s, restartPolicy="Never")
    s.wait(100 if broken else 800)
    s.set_phase("job", "Succeeded")
    s.wait(900 if broken else 200)
    s.create(pod("noise", 9))
    s.wait(100)


@pair("needless-hold")
def test_in_strict_order_a_nominee_may_wait_behind_another(s, broken):
    s.settings["queue"] = {"order": "priority" if broken else "fifo"}
    s.create(*nodes("a", "a"), pod("x", nodeName="n0"), pod("y", nodeName="n1"))
    s.create(pod("q", priority=5))
    s.hold({"q": "n1"}, ["y"], grace_s=30)
    s.create(pod("p", priority=5))
    s.patch("p", {"status": {"nominatedNodeName": "n0"}}, verb="status")
    s.delete("x")
    s.wait(10)
