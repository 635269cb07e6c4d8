"""What kube-scheduler 1.34.3 decided for pods with volumes: see record_volumes.py."""

import pytest

from tests.scheduler.plugins.recorder import first_sentence, load, replay

CLUSTERS = load("volumes")
PROBES = [probe for cluster in CLUSTERS for probe in cluster["probes"]]


def test_the_recording_has_every_reason():
    assert len(PROBES) == 800
    said = " ".join(probe.get("message", "") for probe in PROBES)
    reasons = [
        *("node affinity", "available persistent volumes", "enough free storage", "max volume count"),
        *("volume zone", "available disk", "ReadWriteOncePod", "unbound immediate", "is being deleted"),
        *("not found", "non-existent persistentvolume", "is not owner", "ephemeral volume controller"),
    ]
    assert [reason for reason in reasons if reason not in said] == []


@pytest.mark.parametrize("index", range(len(CLUSTERS)))
def test_feasible_nodes_and_messages_match(index):
    for probe, feasible, message in replay(CLUSTERS[index]):
        expected = probe["feasible"], first_sentence(probe.get("message"))
        assert (feasible, first_sentence(message)) == expected, probe["pod"]["metadata"]["name"]
