"""The counts that Budgets keeps up are those of a fresh look at every pod."""

import json
from random import Random

import pytest

from muster_core.model.budget import Budget, Budgets
from muster_core.model.pod import decode_pod

SELECTORS = [
    None,
    {},
    {"matchLabels": {"app": "a"}},
    {"matchLabels": {"app": "b", "tier": "a"}},
    {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b", "a"]}]},
    {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["a"]}]},
]


def random_pod(random, namespace, name):
    labels = {key: random.choice("abc") for key in ("app", "tier") if random.random() < 0.7}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    if random.random() < 0.2:
        metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    spec = {"containers": [], "nodeName": random.choice(["", "n"])}
    status = {"phase": random.choice(["Pending", "Running", "Succeeded"])}
    return decode_pod(json.dumps({"metadata": metadata, "spec": spec, "status": status}).encode())


@pytest.mark.parametrize("seed", range(10))
def test_counts_follow_pods_and_budgets_as_they_come_and_go(seed):
    random, pods = Random(seed), {}
    budgets = Budgets(pods)
    for _ in range(300):
        namespace, removes = random.choice("xy"), random.random() < 0.3
        if random.random() < 0.3:
            spec = {"selector": random.choice(SELECTORS), "maxUnavailable": 1}
            budget = Budget.parse({"metadata": {"namespace": namespace}, "spec": spec})
            budgets.replace(f"{namespace}/{random.randrange(2)}", None if removes else budget)
        else:
            name = str(random.randrange(10))
            old = pods.pop(key := f"{namespace}/{name}", None)
            if not removes:
                pods[key] = random_pod(random, namespace, name)
            if budgets.counting:
                budgets.pod_changed(old, pods.get(key))
        for key, budget in budgets.items():
            assert budgets.count(key) == budget.tally(pods.values())
