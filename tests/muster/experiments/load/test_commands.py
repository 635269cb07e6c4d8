import json

import pytest
import yaml

from tests.commands import muster, refusal, succeeds
from tests.support import ROOT, node

EXAMPLES = ROOT / "examples"
ONE_NODE = """
cluster: {nodePools: [{name: n, resources: {cpu: 1}}]}
jobs: [{name: j, arrivals: {kind: steady, rate: 1/m, count: 5}, requests: {cpu: 1}, runFor: 20s}]
"""


def figures(*arguments):
    in_this_process = ["--jobs", 1] if arguments[0] == "compare" else []
    return json.loads(succeeds(*arguments, *in_this_process, "--json"))


def means(comparison, key):
    return [(found := variant["measures"][key]) and found["mean"] for variant in comparison["variants"]]


def test_delayed_preemption_wastes_no_eviction():
    found = figures("compare", EXAMPLES / "preemption/wasted-evictions.yaml", "--seeds", "0:1")
    off, on = means(found, "wasted_evictions")
    assert off >= 8 and on == 0 and min(means(found, "evictions")) > 0
    assert "mean_wait_s/other" not in found["variants"][0]["measures"]  # Its one job never starts.


def test_reservation_ends_a_large_gangs_starvation():
    found = figures("compare", EXAMPLES / "preemption/large-gang.yaml", "--seeds", "0:1")
    off, on = means(found, "mean_wait_s/large")
    assert on < 3600 < 4 * 3600 < off
    assert [held > 0 for held in means(found, "held_idle")] == [False, True]


def test_interleaved_gangs_stall_only_under_the_old_gates():
    found = figures("compare", EXAMPLES / "generations/interleaved-gangs.yaml")
    old, default = means(found, "permit_pod_s")
    assert old >= 4 * 300 and default == 0
    assert means(found, "jobs_started") == [0, 2]
    assert means(found, "p99_wait_s")[1] == pytest.approx(64, abs=0.1)


def test_replay_and_compare_a_trace(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text("submit,runtime,pods,gpus\n0,10,1,8\n1,10,2,8\n2,5,1,8\n")
    found = figures("replay", trace, "--nodes", 2, "--policy", "fifo", "--csv", tmp_path / "out.csv")
    assert (found["jobs"], found["pods"], found["mean_wait_s"]) == (3, 4, pytest.approx(9, abs=0.01))
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4
    table = succeeds("compare", trace, "--nodes", 2, "--policy", "fifo,priority", "--jobs", 1)
    assert "Mean wait 9 s 3 s *" in " ".join(table.split())


def test_rate_search_finds_what_one_node_can_serve(tmp_path):
    (path := tmp_path / "one.yaml").write_text(ONE_NODE)
    found = figures("run", path, "--sim", "--find-rate", "1s")
    assert found["search"]["jobs_per_s"] == pytest.approx(1 / 20, rel=0.05)
    assert found["results"]["job_wait_s"]["p99"] <= 1 and found["search"]["limit_found"]


def test_rate_search_that_is_cut_short_claims_no_limit(tmp_path):
    # At twice the rate the second job has come by then, which fails the run.
    (path := tmp_path / "one.yaml").write_text(ONE_NODE + "timeline: [{at: 40s, expect: [{total: 0}]}]")
    result = muster("run", path, "--sim", "--find-rate", "1s", "--history", tmp_path / "history")
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1] == (
        "60/h (rateScale 1) keeps a p99 wait of 1 s, and a higher rate may too."
        " The search ended early: the run at 120/h failed."
    )


def test_run_takes_a_policy_and_says_why_pods_still_wait(tmp_path):
    (path := tmp_path / "two.yaml").write_text("""
gangs: [{name: typo, size: 2, requests: {nvidia.com/gpus: 1}}, {name: fine, size: 1, at: 1s}]
""")
    passing, strict = (figures("run", path, "--sim", "--policy", name) for name in ("priority", "fifo"))
    assert (passing["pods"]["waiting"], strict["pods"]["waiting"]) == (2, 3)
    (note,) = passing["notes"]
    assert note.startswith("pods still waiting: 2, such as default/typo-0: ")
    assert "Insufficient nvidia.com/gpus" in note


def test_preset_runs_on_a_dump_with_tainted_gpu_nodes(tmp_path):
    tainted = node(
        "mine", 8, cpu=96, memory="1Ti", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    )
    (dump := tmp_path / "dump.yaml").write_text(yaml.dump(tainted))
    few = [f"--set=jobs.{name}.arrivals.count=1" for name in ("serving", "training", "experiment")]
    small = [f"--set=jobs.{name}.size=1" for name in ("training", "experiment")]
    assert figures("run", "mixed", "--sim", "--from", dump, *few, *small)["results"]["jobs"]["succeeded"] == 3


def test_no_output_overwrites_an_input_or_another_output(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text(text := "submit,runtime\n0,1\n")
    assert "would overwrite an input" in refusal("replay", trace, "--csv", tmp_path / "." / "jobs.csv")
    assert "would overwrite an input" in refusal("compare", trace, "--policy", "fifo", "--report", trace)
    assert "the file of --report" in refusal("run", "mixed", "--sim", "--report", trace, "--csv", trace)
    assert trace.read_text() == text


def test_long_run_on_real_processes_is_announced(tmp_path):
    (tmp_path / "objects.db").touch()  # so that it is refused right after the note
    note, _ = muster("run", "mixed", "--state", tmp_path).stderr.splitlines()
    assert note == "note: on real processes a run takes 12 h or more; --sim runs it in virtual time"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare mixed", "nothing to compare"),
        ("compare mixed --policy fifi", 'did you mean "fifo"'),
        ("compare mixed --vary queue.ordr=a,b", 'did you mean "order"'),
        ("compare mixed --policy fifo --seeds 3:1", "--seeds"),
        ("run mixed --sim --set jobs.nobody.size=2", "no item"),
        ("compare mixed --vary seed=1,2", "give them with --seeds"),
        ("compare mixd --policy fifo", 'did you mean "mixed"'),
        ("run infrence --sim", 'did you mean "inference"'),
        ("run mixed --sim --variant none", "--variant: mixed has no"),
        ("run mixed --sim --find-rate soon", "--find-rate"),
        ("run mixed --sim --report /nowhere/report.html", "--report"),
    ],
)
def test_bad_options(arguments, message):
    assert message in refusal(*arguments.split())
