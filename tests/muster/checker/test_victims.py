"""The choice of victims."""

from muster_core.model.node import ZONE
from tests.muster.checker.builders import ALL, WEB, budget, near, nodes
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


def _crowd(s, *priorities, labels=(WEB, None)):
    """One node of one slot for each priority, with a pod on it."""
    s.create(*nodes(*"a" * len(priorities)))
    for index, priority in enumerate(priorities):
        s.create(
            pod(f"v{index}", nodeName=f"n{index}", priority=priority, labels=labels[index % len(labels)])
        )


@pair("needless-victim")
def test_every_pod_is_evicted_where_one_would_do(s, broken):
    s.create(node("n0", 3), *(pod(name, nodeName="n0") for name in "xyz"), pod("p", priority=5))
    s.hold({"p": "n0"}, "xyz" if broken else "x")


@pair("needless-victim")
def test_a_pod_on_another_node_is_evicted(s, broken):
    _crowd(s, 0, 0)
    s.create(pod("p", priority=5))
    s.hold({"p": "n0"}, ["v0", "v1"] if broken else ["v0"])


@pair("needless-victim")
def test_a_victim_elsewhere_is_needed_only_if_it_repels(s, broken):
    s.create(*nodes("a", "ab"[broken]), pod("x", nodeName="n0"), pod("web", nodeName="n1", labels=WEB))
    s.create(pod("p", priority=5, affinity=near("podAntiAffinity")))
    s.hold({"p": "n0"}, ["x", "web"])


@pair("needless-victim")
def test_an_all_group_is_spared_whole_or_not_at_all(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec={} if broken else ALL))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.create(pod("p", priority=5))
    s.hold({"p": "n0"}, ["g-0", "g-1"])


@pair("needless-victim")
def test_victims_are_judged_on_the_snapshot(s, broken):
    s.create(
        node("n0", 2), pod("x", nodeName="n0"), pod("top", nodeName="n0", priority=9), pod("p", priority=5)
    )
    s.delete("top")
    s.hold({"p": "n0"}, ["x"], snapshot=s.version - (not broken))


@pair("needless-victim")
def test_a_pod_that_is_leaving_makes_a_victim_needless(s, broken):
    s.create(node("n0", 2), pod("x", nodeName="n0"), pod("y", nodeName="n0"), pod("p", priority=5))
    s.terminate("y", 30 if broken else 1)
    s.wait(10)
    s.hold({"p": "n0"}, ["x"], grace_s=30)


@pair("needless-victim")
def test_room_may_have_been_assumed_for_a_plan_that_was_refused(s, broken):
    s.create(node("n0", 2), pod("x", nodeName="n0"), pod("top", priority=9), pod("p", priority=5))
    s.wait(5)
    if not broken:
        s.patch("top", {"metadata": {"labels": WEB}})
    s.hold({"p": "n0"}, ["x"])


@pair("victim-budgets")
def test_a_budget_is_broken_although_another_pod_would_do(s, broken):
    _crowd(s, 0, 1)
    s.create(budget(minAvailable=int(broken)), pod("p", priority=5))
    s.hold({"p": "n0"}, ["v0"])


@pair("victim-budgets")
def test_a_budget_may_be_broken_if_nothing_else_helps(s, broken):
    _crowd(s, 0, 4 if broken else 5)
    s.create(budget(minAvailable="100%"), pod("p", priority=5))
    s.hold({"p": "n0"}, ["v0"])


@pair("victim-budgets")
def test_a_gang_takes_more_from_a_budget_than_it_allows(s, broken):
    _crowd(s, 0, 0, 0, 0)
    s.create(budget(maxUnavailable=1), *gang("g", 2, priority=5))
    second = 2 if broken else 1
    s.hold({"g-0": "n0", "g-1": f"n{second}"}, ["v0", f"v{second}"])


@pair("lowest-victims")
def test_a_higher_priority_is_evicted_where_a_lower_would_do(s, broken):
    _crowd(s, 1, 2)
    s.create(pod("p", priority=5))
    s.hold({"p": f"n{int(broken)}"}, [f"v{int(broken)}"])


@pair("lowest-victims")
def test_a_budget_counts_for_more_than_a_priority(s, broken):
    _crowd(s, 1, 2)
    s.create(budget(minAvailable=int(not broken)), pod("p", priority=5))
    s.hold({"p": "n1"}, ["v1"])


@pair("lowest-victims")
def test_lower_victims_must_be_in_one_domain(s, broken):
    s.create(*nodes("a", "a", "b", "b" if broken else "c"))
    s.create(*(pod(f"v{index}", nodeName=f"n{index}", priority=it) for index, it in enumerate([1, 2, 1, 1])))
    s.create(*gang("g", 2, priority=5, topology=ZONE))
    s.hold({"g-0": "n0", "g-1": "n1"}, ["v0", "v1"])
