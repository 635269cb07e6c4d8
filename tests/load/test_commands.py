import json
import sys
from pathlib import Path

import pytest

from muster.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def muster(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["muster", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output
        return output.err if status == 2 else json.loads(output.out) if "--json" in arguments else output.out

    return run


def means(comparison, key):
    return [(found := variant["measures"][key]) and found["mean"] for variant in comparison["variants"]]


def test_delayed_preemption_wastes_no_eviction(muster):
    found = muster("compare", EXAMPLES / "preemption/wasted-evictions.yaml", "--seeds", "0:1", "--json")
    off, on = means(found, "wasted_evictions")
    assert off >= 8 and on == 0 and min(means(found, "evictions")) > 0


def test_reservation_ends_a_large_gangs_starvation(muster):
    found = muster("compare", EXAMPLES / "preemption/large-gang.yaml", "--seeds", "0:1", "--json")
    off, on = means(found, "mean_wait_s/large")
    assert on < 3600 < 4 * 3600 < off
    assert [held > 0 for held in means(found, "held_idle")] == [False, True]


def test_interleaved_gangs_stall_only_under_the_old_gates(muster):
    found = muster("compare", EXAMPLES / "generations/interleaved-gangs.yaml", "--json")
    old, default = means(found, "permit_pod_s")
    assert old >= 4 * 300 and default == 0
    assert means(found, "jobs_started") == [0, 2] and means(found, "p99_wait_s")[1] == pytest.approx(
        64, abs=0.1
    )


def test_replay_and_compare_a_trace(muster, tmp_path):
    (trace := tmp_path / "jobs.csv").write_text("submit,runtime,pods,gpus\n0,10,1,8\n1,10,2,8\n2,5,1,8\n")
    found = muster("replay", trace, "--nodes", 2, "--policy", "fifo", "--json", "--csv", tmp_path / "out.csv")
    assert (found["jobs"], found["pods"], found["mean_wait_s"]) == (3, 4, pytest.approx(9, abs=0.01))
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4
    table = muster("compare", trace, "--nodes", 2, "--policy", "fifo,priority")
    assert "Mean wait 9 s 3 s" in " ".join(table.split())


def test_rate_search_finds_what_one_node_can_serve(muster, tmp_path):
    (path := tmp_path / "one.yaml").write_text("""
cluster: {nodePools: [{name: n, resources: {cpu: 1}}]}
jobs: [{name: j, arrivals: {kind: steady, rate: 1/m, count: 5}, requests: {cpu: 1}, runFor: 20s}]
""")
    found = muster("run", path, "--sim", "--find-rate", "1s", "--json")
    assert found["search"]["jobs_per_s"] == pytest.approx(1 / 20, rel=0.05)
    assert found["results"]["job_wait_s"]["p99"] <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare mixed", "nothing to compare"),
        ("compare mixed --policy fifi", 'did you mean "fifo"'),
        ("compare mixed --vary queue.ordr=a,b", 'did you mean "order"'),
        ("compare mixed --policy fifo --seeds 3:1", "--seeds"),
        ("run mixed --sim --set jobs.nobody.size=2", "no item"),
        ("run mixed --sim --find-rate soon", "--find-rate"),
        ("run mixed --sim --report /nowhere/report.html", "--report"),
    ],
)
def test_bad_options(muster, arguments, message):
    assert message in muster(*arguments.split(), status=2)
