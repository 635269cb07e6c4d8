import math
from statistics import fmean, quantiles

import pytest

from muster.experiments.load.gangs import gang_manifests
from muster.experiments.load.synthetic import draw_jobs
from muster.experiments.results.usage import Usage
from muster.experiments.scenario.loading import PRESETS, load_scenario, parse_scenario
from muster.experiments.scenario.measuring import measure
from muster.experiments.scenario.rate_search import p99_s, search
from muster.experiments.scenario.runner import Controls, run_simulated
from muster.inputs.documents import dump_yaml, parse_documents
from muster_core.model.errors import BadInput
from muster_core.rpc.virtual_loop import run_virtual
from tests.support import node, pod


def scenario(text, agents=1):
    pools = "[{name: n, count: 2, nodesPerRack: 1, resources: {nvidia.com/gpu: 8}}]"
    cluster = f"cluster: {{nodeAgents: {agents}, nodePools: {pools}}}\n"
    return parse_scenario(parse_documents(cluster + text, "test")[0], "test")


def play(scenario):
    result = run_virtual(run_simulated(scenario, None, Controls(measure=True)))
    assert result.ok and not result.refusals, result.verdict.violations
    return measure(scenario, result), result


def draw(fields, seed=0):
    return list(draw_jobs(scenario(f"jobs: [{{name: j, {fields}}}]").jobs, seed))


def test_draws_follow_their_distributions_and_their_seed():
    fields = "arrivals: {rate: 2, for: 2000}, size: {oneOf: [1, 4], weights: [3, 1]}"
    fields += ", runFor: {median: 1m, p95: 10m}"
    jobs = draw(fields)
    assert jobs == draw(fields) != draw(fields, seed=1)
    cuts = quantiles([job.gang.run_for for job in jobs], n=20)
    found = (len(jobs), fmean(job.gang.size for job in jobs), cuts[9], cuts[18])
    assert found == pytest.approx((4000, 1.75, 60, 600), rel=0.1)


def test_kinds_of_arrivals():
    def times(arrivals):
        return [job.at_s for job in draw(f"arrivals: {{{arrivals}}}")]

    assert times("kind: once, count: 2, at: 5s") == [5, 5]
    assert times("kind: steady, rate: 1/10s, for: 30s") == [0, 10, 20]
    assert len(set(bursts := times("kind: bursts, rate: 1, burst: 5, count: 20"))) == 4 and len(bursts) == 20
    for rates, mean_s in (("rate: 0, to: 20", 200), ("rate: 20, to: 0", 100)):
        ramp = times(f"kind: ramp, {rates}, for: 300")
        assert (len(ramp), fmean(ramp)) == pytest.approx((3000, mean_s), rel=0.06)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("arrivals: {rate: 1}", "needs an end"),
        ("arrivals: {rate: fast, count: 1}", r"arrivals.rate: invalid value \"fast\""),
        ("arrivals: {kind: once, count: 1, rate: 1}", "rate: has no meaning"),
        ("arrivals: {rate: 1000000, for: 1000d}", "at most 2,000,000"),
        ("arrivals: {rate: 1, count: 1}, size: {min: 0, max: 2}", "size.min: invalid value 0"),
        ("arrivals: {rate: 1, count: 1}, runFor: {median: 1m}", "runFor: expected one of"),
        ("arrivals: {rate: 1, count: 1}, shapes: [{requests: {cpu: 1}}, {requests: {cpu: lots}}]", "lots"),
    ],
)
def test_wrong_classes_are_refused(fields, message):
    with pytest.raises(BadInput, match=message):
        draw(fields)


@pytest.mark.parametrize("agents", [0, 1])
def test_figures_of_a_known_workload(agents):
    text = """
jobs:
  - {name: j, arrivals: {kind: once, count: 2}, size: 2, requests: {nvidia.com/gpu: 6}, runFor: 1000,
     memberGap: 100}
"""
    run, result = play(scenario(text, agents))
    results = run.results
    assert [job.wait_s for job in run.jobs] == pytest.approx([100, 1100], abs=0.01)
    assert results["pod_wait_s"]["mean"] == pytest.approx((100 + 0 + 1100 + 1000) / 4, abs=0.01)
    assert [part["pod_wait_s"] for part in results["by_size"].values()] == [results["pod_wait_s"]]
    went = results["time_went_pod_s"]
    assert (went["gated"], went["queued"]) == pytest.approx((200, 2000), abs=0.1)
    usage = results["usage"]
    assert (usage["utilisation"], usage["fragmentation"]) == pytest.approx(
        (24_000 / 33_600, 8000 / 9600), abs=0.01
    )
    assert results["topology"]["cortex/topology-rack"] == {"mean_domains": 2, "in_one": 0}
    assert usage["utilisation_while_arriving"] is None  # They all arrived at once.
    assert results["jobs"]["succeeded"] == 2 and result.pods["total"] == 0


def test_waits_count_from_the_intended_arrival_through_an_outage():
    text = """
jobs: [{name: j, arrivals: {kind: steady, rate: 1/10s, at: 10, count: 3}, runFor: 1}]
timeline: [{at: 5s, fault: {kind: partition, source: client, target: apiserver, for: 95s}}]
"""
    run, _ = play(scenario(text))
    assert [job.arrival_s for job in run.jobs] == [10, 20, 30]
    assert all(job.start_s >= 100 for job in run.jobs) and run.results["time_went_pod_s"]["submit"] >= 240


def test_job_that_loses_one_pod_starts_over_and_loses_the_work_of_all():
    text = """
jobs:
  - {name: low, arrivals: {kind: once, count: 1}, size: 2, requests: {nvidia.com/gpu: 8}, runFor: 100,
     stopTakes: 5, resubmits: 1}
  - {name: high, arrivals: {kind: once, count: 1, at: 50}, requests: {nvidia.com/gpu: 8}, runFor: 10,
     priority: 9}
"""
    run, _ = play(scenario(text))
    low, high = run.jobs
    assert (low.outcome, low.resubmits, low.evicted_pods, high.victims) == ("succeeded", 1, 1, 1)
    assert (low.lost, low.end_s, high.wait_s) == pytest.approx((800, 165, 5), abs=1.1)
    assert run.results["time_went_pod_s"]["preemption"] == pytest.approx(5, abs=1)


def test_dump_replaces_a_presets_nodes(tmp_path):
    items = [node("mine", 8, cpu=96, memory="1Ti"), pod("resident", 4, nodeName="mine")]
    (dump := tmp_path / "dump.yaml").write_text(
        dump_yaml({"apiVersion": "v1", "kind": "List", "items": items})
    )
    jobs = [
        {
            "name": "j",
            "arrivals": {"kind": "once", "count": 2},
            "requests": {"nvidia.com/gpu": 1},
            "runFor": 9,
        }
    ]
    changes = {"jobs": jobs, "jobs.j.requests.nvidia.com/gpu": 4}
    run, _ = play(load_scenario("mixed", dump=dump, changes=changes))
    assert [job.wait_s for job in run.jobs] == pytest.approx([0, 9], abs=0.01)


@pytest.mark.parametrize("label", ["team", "example.com/team", "topology.kubernetes.io/zone", "a.b/c.d"])
def test_change_reaches_a_label_with_dots_in_its_key(label):
    (pool,) = load_scenario("mixed", changes={f"nodePools.gpu.labels.{label}": "x"}).cluster.node_pools
    assert pool.labels == {label: "x"}


@pytest.mark.parametrize("name", PRESETS)
def test_presets_run(name):
    changes = {f"jobs.{one.name}.arrivals.count": 3 for one in load_scenario(name).jobs}
    run, _ = play(load_scenario(name, changes=changes))
    assert run.results["jobs"]["succeeded"] == 3 * len(changes)


@pytest.mark.parametrize("limit", [0.07, 1, 23])
def test_search_closes_in_on_the_limit(limit):
    best = max(trial.scale for trial in search(lambda scale: scale / limit, 1) if trial.kept)
    assert limit / 1.05 <= best <= limit


def test_search_ends_and_counts_jobs_that_never_started():
    assert len(list(search(lambda scale: 0, 1))) == len(list(search(lambda scale: math.inf, 1))) == 11
    assert (p99_s([0] * 99 + [None]), p99_s([0] * 98 + [None] * 2)) == (0, math.inf)


def test_series_stays_small_and_keeps_its_area():
    usage = Usage()
    usage.set_capacity("n", 8)
    for step in range(1, 2001):
        usage.change("n", 8 if step % 2 else -8)
        usage.advance(step * 7000.0)
    assert len(usage.series().levels) <= 800 and usage.integrals().used == pytest.approx(8 * 7e6)


def test_series_has_the_mean_of_each_step_however_many_changes_there_were():
    usage = Usage()
    usage.set_capacity("n", 8)
    for step in range(1, 10_001):  # Three GPUs are wanted throughout, and six used for one step in four.
        usage.use(["n"], 6 * (step % 4 == 1) - 6 * (step % 4 == 2), 3 * (step == 1))
        usage.advance(step * 0.32)
    step_s, levels = usage.series()
    assert (step_s, len(levels)) == (5.12, 625)
    assert all(one[:4] == pytest.approx((8, 1.5, 0.5, 2.75)) for one in levels)


def test_results_give_the_hours_held_and_the_p95_wait():
    text = """
jobs: [{name: j, arrivals: {kind: once, count: 40}, requests: {nvidia.com/gpu: 8}, runFor: 1h}]
"""
    results = play(scenario(text))[0].results
    assert results["usage"]["resource_hours"] == pytest.approx(320, abs=0.01)
    assert results["job_wait_s"]["p95"] == pytest.approx(18 * 3600, abs=30)


def test_a_teams_jobs_name_its_queue():
    (job,) = draw("arrivals: {kind: once, count: 1}, team: Vision Lab")
    labels = [one["metadata"]["labels"] for one in gang_manifests(job.gang, "j")]
    assert labels == [{"kueue.x-k8s.io/queue-name": "vision-lab"}] * 2
