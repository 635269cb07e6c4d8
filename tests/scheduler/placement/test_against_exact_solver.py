from tests.scheduler.exact import compare_placement, compare_preemption, total


def test_mixed_gangs_are_placed_whenever_they_fit():
    counts = total(compare_placement, 60)
    assert counts["placed in order, greedily"] < counts["feasible"] < counts["instances"]
    assert counts["placed"] == counts["at the narrowest level"] == counts["feasible"]
    assert counts["wrongly said cannot fit"] == 0


def test_preemption_evicts_the_lowest_and_nearly_the_fewest():
    counts = total(compare_preemption, 40)
    assert counts["lowest top priority"] == counts["needed evictions"] > 15
    assert counts["pods evicted"] <= 1.1 * counts["minimum pods"]
