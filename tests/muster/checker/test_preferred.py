"""A preferred topology is honoured if it can be."""

from muster_core.model.node import ZONE
from tests.muster.checker.builders import KUEUE, RACK, nodes
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


def _preferring(key):
    return {"annotations": {"muster/preferred-topology": key}}


@pair("preferred-topology")
def test_a_rack_that_fitted_is_ignored(s, broken):
    s.create(*nodes("a", "b", "a" if broken else "c", key=RACK), *gang("g", 2, group_spec=_preferring(RACK)))
    s.bind({"g-0": "n0", "g-1": "n1"})


@pair("preferred-topology")
def test_the_members_may_carry_kueues_annotation(s, broken):
    s.create(*nodes("a", "b", "a", key=RACK))
    s.create(*gang("g", 2, annotations={KUEUE + "podset-preferred-topology": RACK}))
    s.bind({"g-0": "n0", "g-1": "n1" if broken else "n2"})


@pair("preferred-topology")
def test_the_narrowest_level_is_one_node(s, broken):
    s.create(*nodes("a", "a", gpus=1 + broken), *gang("g", 2, group_spec=_preferring("true")))
    s.bind({"g-0": "n0", "g-1": "n1"})


@pair("preferred-topology")
def test_where_no_rack_fits_the_next_level_counts(s, broken):
    s.create(*(node(f"n{index}", labels={ZONE: zone, RACK: f"r{index}"}) for index, zone in enumerate("aab")))
    s.create(*gang("g", 2, group_spec=_preferring(RACK)))
    s.bind({"g-0": "n0", "g-1": f"n{1 + broken}"})


@pair("preferred-topology")
def test_a_preference_is_judged_on_the_snapshot(s, broken):
    s.create(*nodes("a", "b", "a", key=RACK), pod("old", nodeName="n2"))
    s.create(*gang("g", 2, group_spec=_preferring(RACK)))
    s.delete("old")
    s.bind({"g-0": "n0", "g-1": "n1"}, snapshot=s.version - (not broken))
