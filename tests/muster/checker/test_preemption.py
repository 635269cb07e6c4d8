"""Evictions are allowed and useful."""

from muster_core.model.node import ZONE
from tests.muster.checker.builders import ALL, nodes
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


@pair("victim-priority")
def test_an_equal_is_evicted(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0", priority=4 + broken), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"])


@pair("victim-priority")
def test_a_pod_that_never_preempts_evicts(s, broken):
    policy = "Never" if broken else "PreemptLowerPriority"
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5, preemptionPolicy=policy))
    s.hold({"p": "n0"}, ["old"])


@pair("useful-eviction")
def test_an_eviction_frees_too_little(s, broken):
    s.create(node("n0", 2), pod("x", nodeName="n0"), pod("y", nodeName="n0"), pod("p", 2, priority=5))
    s.hold({"p": "n0"}, ["x"] if broken else ["x", "y"])


@pair("useful-eviction")
def test_an_eviction_is_for_nobody(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({} if broken else {"p": "n0"}, ["old"])


@pair("useful-eviction")
def test_one_member_evicts_for_itself_only_without_delayed_preemption(s, broken):
    s.settings["featureGates"] = {"DelayedPreemption": broken}
    s.create(node("n0"), pod("old", nodeName="n0"), *gang("g", 2, priority=5))
    s.hold({"g-0": "n0"}, ["old"])


@pair("useful-eviction")
def test_victims_are_in_two_racks(s, broken):
    s.create(*nodes("a", "ab"[broken]), pod("x", nodeName="n0"), pod("y", nodeName="n1"))
    s.create(*gang("g", 2, priority=5, topology=ZONE))
    s.hold({"g-0": "n0", "g-1": "n1"}, ["x", "y"])


@pair("whole-disruption")
def test_an_all_group_loses_one_member(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL), pod("p", priority=5))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.hold({"p": "n0"}, ["g-0"] if broken else ["g-0", "g-1"])


@pair("whole-disruption")
def test_a_broken_all_group_is_not_released(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.set_phase("g-0", "Failed")
    s.wait(400 if broken else 300)
    s.delete("g-1")
    s.wait(400)


@pair("whole-disruption")
def test_clearing_away_a_member_that_succeeded_breaks_nothing(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.set_phase("g-0", "Running" if broken else "Succeeded")
    s.delete("g-0")
    s.wait(400)


@pair("no-livelock")
def test_a_pod_evicts_for_ever(s, broken):
    s.create(node("n0"), pod("p", priority=5))
    for _ in range(25):
        low = pod("low", nodeName="n0") | {"metadata": {"name": "low", "uid": "u"}}
        s.write("create", "pods", "default/low", low, writer="controllers" if broken else "client")
        s.hold({"p": "n0"}, ["low"])
