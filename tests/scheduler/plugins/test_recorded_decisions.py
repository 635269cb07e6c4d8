"""What kube-scheduler 1.34.3 decided on seeded random clusters, probe by probe."""

import gzip
import json
from pathlib import Path

import pytest

from muster_core.model import resources
from muster_core.model.resources import key_of
from scheduler.framework import Nodes
from tests.scheduler.bench import Workbench


def load(name):
    path = Path(__file__).parent / "data" / f"{name}.jsonl.gz"
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


CLUSTERS = load("common-rules") + load("rarer-rules")


def test_the_recordings_are_whole():
    assert sum(len(cluster["probes"]) for cluster in CLUSTERS[:24]) == 600
    assert sum(len(cluster["probes"]) for cluster in CLUSTERS[24:]) == 300


@pytest.mark.parametrize("index", range(len(CLUSTERS)))
def test_feasible_nodes_scores_and_messages_match(index):
    bench = Workbench(*CLUSTERS[index]["objects"])
    evaluator, snapshot = bench.placer.evaluator, bench.cache.snapshot
    for probe in CLUSTERS[index]["probes"]:
        key = key_of(probe["pod"])
        bench.add(probe["pod"])
        pod = bench.cache.state.pods[key]
        rows, totals = evaluator.ranked_rows(pod)
        names = [snapshot.names[row] for row in rows]
        assert sorted(names) == sorted(probe["feasible"]), key
        best = [name for name, total in zip(names, totals, strict=True) if total == totals.max()]
        assert sorted(best) == sorted(probe["best"]), key
        for plugin, weight in evaluator.plugins.scorers:
            if plugin.name in probe.get("scores", {}) and plugin.scores(pod, snapshot):
                scores = weight * plugin.normalize(plugin.score(pod, Nodes(snapshot, rows)))
                assert dict(zip(names, scores.tolist(), strict=True)) == probe["scores"][plugin.name], key
        decision = bench.scheduler.schedule(f"pods/{key}", 0.0)
        if probe["feasible"]:
            assert decision.plan.nodes[0] in probe["best"], key
        else:
            assert decision.status.message.split(". ")[0] == probe["message"].split(". ")[0], key
        bench.remove(resources.PODS, key)
