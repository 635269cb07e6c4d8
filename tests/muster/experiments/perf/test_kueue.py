"""Kueue's generator and rangespec files."""

import json

import pytest
import yaml

from muster.experiments.perf.kueue import objects
from muster.experiments.perf.kueue.generator import read_generator
from muster.experiments.perf.kueue.results import Ranges, load_ranges
from muster.experiments.perf.kueue.runner import Runner
from muster.inputs.documents import load_document
from muster.runtime.errors import ClusterFailed
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from tests.commands import refusal, succeeds
from tests.support import shared_data, simulated

SMALL = {"className": "small", "runtimeMs": 1000, "priority": 1, "request": 1}
LARGE = {"className": "large", "runtimeMs": 2000, "priority": 2, "request": 2}


def document(*sets, **queues):
    kind = {"className": "cq", "count": 1, "nominalQuota": 2, "workloadsSets": list(sets)} | queues
    return {"cohorts": [{"className": "cohort", "count": 1, "queuesSets": [kind]}]}


def arriving(template, count=1, every_ms=0):
    return {"count": count, "creationIntervalMs": every_ms, "workloads": [template]}


async def simulate(given, kubelets=False):
    generator = read_generator(given, "test")
    async with Simulation(objects.cluster_config(generator, ClusterConfig(), agents=kubelets)) as sim:
        totals = await Runner(generator, sim.client, kubelets=kubelets, timeout_s=30).run()
        assert await sim.client.list("pods") == []
    return totals.to_plain(generator)


@pytest.mark.parametrize("kubelets", [False, True])
@simulated
async def test_six_workloads_take_turns_on_a_quota_of_two(kubelets):
    result = await simulate(document(arriving(SMALL, 6)), kubelets)
    assert (result["workloads"], result["seconds"]) == (6, pytest.approx(3, abs=0.1))
    assert result["queue_classes"]["cq"]["use"] == pytest.approx(1, abs=0.04)
    assert result["workload_classes"]["small"]["mean_time_to_admission_s"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("kubelets", [False, True])
@simulated
async def test_an_evicted_workload_starts_again_and_waits_until_its_last_admission(kubelets):
    given = document(arriving(SMALL), arriving(LARGE, every_ms=500), withinClusterQueue="LowerPriority")
    result = await simulate(given, kubelets)
    small = result["workload_classes"]["small"]
    assert (small["workloads"], small["evictions"]) == (1, 1)
    assert small["mean_time_to_admission_s"] == pytest.approx(2.5, abs=0.1)
    assert result["seconds"] == pytest.approx(3.5, abs=0.1)


@simulated
async def test_a_workload_that_never_starts_fails_the_run():
    nowhere = SMALL | {"tasLevel": "no-such-label", "tasConstraint": "required"}
    with pytest.raises(ClusterFailed, match="0 of the 1 workloads"):
        await simulate(document(arriving(nowhere)))


@pytest.mark.parametrize("name", ["baseline", "large-scale", "tas"])
@simulated
async def test_kueues_own_files_run_when_scaled_down(name):
    path = shared_data(f"kueue/benchmark/{name}-generator.yaml")
    given = load_document(path)
    ranges = load_ranges(path.with_name(f"{name}-rangespec.yaml"), read_generator(given, path))
    [cohorts] = given["cohorts"]
    cohorts["count"], cohorts["queuesSets"][0]["count"] = 1, 2
    for one in (sets := cohorts["queuesSets"][0]["workloadsSets"]):
        one["count"] = 3
    if "topology" in given:
        given["topology"]["levels"][-1]["count"] = 2
    result = await simulate(given)
    assert result["workloads"] == 2 * 3 * len(sets)
    assert result["workload_classes"].keys() == ranges.wl_classes_max_avg_time_to_admission_ms.keys()


def test_each_range_that_is_missed_is_named():
    result = {
        "seconds": 3,
        "queue_classes": {"cq": {"use": 0.4}},
        "workload_classes": {
            "small": {"mean_time_to_admission_s": 2},
            "large": {"mean_time_to_admission_s": 1},
        },
    }
    limits = {"small": 1500, "large": 1500}
    ranges = Ranges(
        cluster_queue_classes_min_usage={"cq": 50}, wl_classes_max_avg_time_to_admission_ms=limits
    )
    assert list(ranges.misses(result)) == [
        "queues of class cq used 40.0% of their quota, and must use 50%",
        "class small waited 2 s on average, and may wait 1.5 s",
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"cmd": {"maxWallMs": 1}}, "neither a list of scheduler_perf cases nor Kueue's generator"),
        (document(arriving(SMALL), nominalQuotas=1), 'did you mean "nominalQuota"'),
        (document(arriving(SMALL | {"request": "lots"})), "class small: 'lots' is not a quantity"),
        (document(arriving(SMALL | {"request": 3})), "more CPU than its queue could ever have"),
        (document(arriving(SMALL | {"podCount": 2})), "need a tasLevel"),
        (document(arriving(SMALL, 10**6), count=2), "2,000,000 pods are more than the limit"),
        (document(), "generates no workload"),
    ],
)
def test_a_wrong_file_is_refused_before_a_cluster_starts(tmp_path, given, message):
    (path := tmp_path / "generator.yaml").write_text(yaml.dump(given))
    assert message in refusal("perf", path, "--state", tmp_path / "state")
    assert not (tmp_path / "state").exists()


@pytest.mark.cluster
def test_the_command_reports_each_class(tmp_path):
    (path := tmp_path / "generator.yaml").write_text(
        yaml.dump(document(arriving(SMALL | {"runtimeMs": 50}, 6)))
    )
    result = json.loads(succeeds("perf", path, "--json"))
    assert result["workload_classes"]["small"]["workloads"] == result["pods"] == 6
    assert 0 < result["queue_classes"]["cq"]["use"] <= 1
    assert result["cpu_s"].keys() == {"apiserver", "queue", "scheduler", "controllers"}
