"""What kube-scheduler 1.34.3 decided for pods with ResourceClaims on seeded random clusters."""

import pytest

from tests.scheduler.plugins.recorder import first_sentence, load, replay

CLUSTERS = load("devices") + load("shares")


def test_the_recordings_are_whole_and_have_both_outcomes():
    probes = [probe for cluster in CLUSTERS for probe in cluster["probes"]]
    assert len(probes) == 760
    assert 200 < sum(bool(probe["feasible"]) for probe in probes) < 560


@pytest.mark.parametrize("index", range(len(CLUSTERS)))
def test_feasible_nodes_and_messages_match(index):
    for probe, feasible, message in replay(CLUSTERS[index]):
        name = probe["pod"]["metadata"]["name"]
        assert feasible == probe["feasible"], name
        assert first_sentence(message) == first_sentence(probe.get("message")), name
