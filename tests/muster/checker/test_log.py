"""The log, acknowledgements and the state at rest."""

from tests.muster.checker.pairs import pair
from tests.support import node, pod


@pair("ordered-log")
def test_a_version_is_missing(s, broken):
    s.create(pod("a"))
    s.version += broken
    s.create(pod("b"))


@pair("ordered-log")
def test_a_version_is_used_twice(s, broken):
    s.create(pod("a"), pod("b"))
    s.version -= broken
    s.create(pod("c"))


@pair("ordered-log")
def test_an_object_is_created_twice(s, broken):
    s.create(pod("a"))
    if not broken:
        s.delete("a")
    s.create(pod("a"))


@pair("acknowledged-writes")
def test_an_acknowledged_create_is_lost(s, broken):
    s.create(pod("other" if broken else "a"))
    s.ack("create", "a")


@pair("acknowledged-writes")
def test_an_earlier_update_does_not_answer_for_a_later_one(s, broken):
    s.create(pod("a"))
    s.patch("a", {"metadata": {"labels": {"n": "1"}}})
    s.ack("update", "a")
    if not broken:
        s.patch("a", {"metadata": {"labels": {"n": "2"}}})
    s.ack("update", "a", version=3)


@pair("acknowledged-writes")
def test_an_acknowledged_delete_is_lost(s, broken):
    s.create(pod("a"))
    if not broken:
        s.delete("a")
    s.ack("delete", "a", version=2)


@pair("at-rest")
def test_an_assumption_leaks(s, broken):
    s.create(node("n0"))
    s.settle(components={"scheduler-0": {"ready": True, "assumed": int(broken)}})


@pair("at-rest")
def test_a_lease_leaks(s, broken):
    s.create(node("n0"), pod("p", 2))
    s.settle(components={"queue": {"ready": True, "leased": int(broken)}})


@pair("at-rest")
def test_a_component_stays_down(s, broken):
    s.settle(components={"queue": None if broken else {"ready": True}})


@pair("at-rest")
def test_a_cache_differs_from_the_api(s, broken):
    s.create(node("n0"), pod("p", nodeName="n0"))
    s.settle(caches={"scheduler-0": {} if broken else {"default/p": "n0"}})
