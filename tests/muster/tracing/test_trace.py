"""`muster run --trace` and `muster trace`."""

import json
import re
import signal
import subprocess
from itertools import product

import pytest
import yaml

from muster.experiments.scenario.runner import Controls, run_simulated, simulate
from muster.fuzz.generate import generate
from muster.runtime.trace_folder import TraceFolder
from muster.tracing.chrome import chrome_json
from muster_core.model.errors import BadInput
from muster_core.rpc import tracing
from muster_core.rpc.virtual_loop import run_virtual
from tests.commands import MUSTER, eventually, muster, refusal, start, succeeds
from tests.muster.tracing.events import pick, read_trace
from tests.support import GPU, ROOT, gang

WALKTHROUGH = ROOT / "examples/preemption/walkthrough/scenario.yaml"
PLACED = ["lease", "cycle", "commit", "recheck", "disk"]
TWO_SLOTS = {"nodePools": [{"name": "n", "count": 2, "resources": {GPU: 1}}]}
PAIR = {"name": "pair", "size": 2, "requests": {GPU: 1}, "at": 1}
VICTIM = {"name": "low", "size": 2, "lone": True, "requests": {GPU: 1}, "stopTakes": 5}
STARTED = {"at": 10, "expect": [{"pods": "pair-*", "running": 2}]}
CRASH = {"at": 0, "fault": {"kind": "kill", "target": "scheduler", "point": "after-assume", "for": "4s"}}


@pytest.fixture
def traced(tmp_path):
    def run(scenario, *options):
        if isinstance(scenario, dict):
            (tmp_path / "scenario.json").write_text(json.dumps(scenario))
            scenario = tmp_path / "scenario.json"
        succeeds("run", scenario, "--trace", tmp_path / "trace.json", *options)
        return read_trace(tmp_path / "trace.json")

    return run


def seconds(span):
    return pytest.approx((span.end - span.start) / 1e6, abs=0.01)


def test_arrows_lead_from_a_preemptors_arrival_through_its_victims_to_its_start(traced):
    spans = traced(WALKTHROUGH, "--sim")
    starts = pick(spans, "kubelet start", "urgent")
    assert sorted(one.name for one in starts) == ["kubelet start: urgent-0", "kubelet start: urgent-1"]
    assert starts[0].story() == ["queued", *PLACED, "victim exit", "queued", *PLACED, "kubelet start"]
    exits = {one.args["pod"]: seconds(one) for one in pick(spans, "victim exit", "urgent")}
    assert exits == {"default/batch": 20, "default/notebook": 20}
    assert sum(one.end - one.start for one in pick(spans, "wait for victims")) / 1e6 == pytest.approx(
        20, 1e-3
    )
    assert {(one.kind, one.process.partition("-")[0]) for one in spans} == {
        *product(("queued", "lease", "wait for victims"), ["queue"]),
        *product(("cycle", "commit"), ["scheduler"]),
        *product(("recheck", "disk"), ["apiserver"]),
        *product(("victim exit", "kubelet start"), ["nodeagent"]),
    }
    assert not any("unfinished" in one.args for one in spans)


def test_a_victims_exit_leads_to_the_wake_up_although_its_agent_sees_it_after_the_queue(traced):
    late = {"at": 0.5, "fault": {"kind": "lag-watch", "target": "nodeagent", "delay": "50ms"}}
    gangs = [VICTIM, PAIR | {"priority": 9}]
    spans = traced({"cluster": TWO_SLOTS, "gangs": gangs, "timeline": [late, STARTED]}, "--sim")
    story = pick(spans, "kubelet start", "pair")[0].story()
    assert story == ["queued", *PLACED, "victim exit", "queued", *PLACED, "kubelet start"]


def test_a_victims_exit_does_not_lead_to_a_wake_up_for_other_room(traced):
    cluster = {"nodePools": [{"name": "n", "count": 4, "resources": {GPU: 1}}]}
    ending = {"name": "ending", "size": 2, "requests": {GPU: 1}, "priority": 9, "runFor": 3}
    gangs = [VICTIM, ending, PAIR | {"priority": 9}]
    spans = traced({"cluster": cluster, "gangs": gangs, "timeline": [STARTED]}, "--sim")
    assert [seconds(one) for one in pick(spans, "victim exit", "pair")] == [5, 5]
    story = pick(spans, "kubelet start", "pair")[0].story()
    assert story[-8:] == ["wait for victims", "queued", *PLACED, "kubelet start"]


def test_members_that_are_placed_one_by_one_wait_at_permit_under_their_gangs_name(traced):
    cluster = TWO_SLOTS | {"featureGates": {"WorkloadSchedulingCycle": False}}
    first = {"name": "first", "size": 1, "lone": True, "requests": {GPU: 1}, "runFor": 8}
    spans = traced({"cluster": cluster, "gangs": [first, PAIR], "until": "finished"}, "--sim")
    assert [seconds(one) for one in pick(spans, "permit wait", "pair")] == [7, 0]
    (commit,) = pick(spans, "commit", "pair")
    assert commit.story()[-4:] == ["lease", "cycle", "permit wait", "commit"]
    assert (commit.args["size"], commit.args["result"]) == (2, "bound")


def test_a_slow_disk_shows_as_disk_and_as_a_fault(traced):
    slow = {"at": 0.5, "fault": {"kind": "slow-disk", "delay": "300ms", "for": "5s"}}
    spans = traced({"cluster": TWO_SLOTS, "gangs": [PAIR], "timeline": [slow]}, "--sim")
    assert [seconds(one) for kind in ("recheck", "disk", "fault") for one in pick(spans, kind)] == [0, 0.3, 5]


def assert_crash_is_shown(spans):
    (fault,), (cut, whole) = pick(spans, "fault"), pick(spans, "commit", "pair")
    assert (fault.process, fault.name) == ("faults", "kill: scheduler-0")
    assert cut.args["unfinished"] == "the process was killed" and cut.end == fault.start
    assert whole.args["result"] == "bound" and round((whole.start - fault.start) / 1e6, 2) >= 4


def test_a_killed_process_keeps_its_spans_and_its_successor_is_traced(traced):
    assert_crash_is_shown(traced({"cluster": TWO_SLOTS, "gangs": [PAIR], "timeline": [CRASH]}, "--sim"))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_tracing_changes_no_history_and_keeps_to_the_format_under_faults(seed, tmp_path):
    result = run_virtual(run_simulated(generate(seed), None, Controls(trace=True)))
    assert result.history == simulate(generate(seed)).history
    (tmp_path / "trace.json").write_text(chrome_json(result.trace))
    assert len(read_trace(tmp_path / "trace.json")) == len(result.trace.spans) + len(result.marks)


def test_an_untraced_run_calls_no_tracer(monkeypatch):
    for method in ("begin", "end", "end_all"):
        monkeypatch.delattr(tracing.Tracer, method)
    assert muster("run", WALKTHROUGH, "--sim").returncode == 0


def test_a_full_trace_says_where_it_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(tracing, "MAX_MARKS", 8)
    ran = muster("run", WALKTHROUGH, "--sim", "--trace", tmp_path / "trace.json")
    assert ran.returncode == 0 and "queue is traced only until 0.000s" in ran.stderr
    assert "the trace is full" in [one.args.get("unfinished") for one in read_trace(tmp_path / "trace.json")]


def test_the_report_draws_the_chosen_gangs_or_else_the_one_that_waited_longest(tmp_path):
    def headings(*options):
        ran = muster("run", WALKTHROUGH, "--sim", "--report", tmp_path / "r.html", *options)
        page = (tmp_path / "r.html").read_text()
        return re.findall("<h2>Trace of (.*?)</h2>", page), page, ran.stderr

    found, page, _ = headings("--trace", tmp_path / "trace.json")
    assert found == ["urgent"] and "queue · wait for victims" in page and "victim exit: batch" in page
    found, page, errors = headings("--gang", "serving", "--gang", "urgnet")
    assert found == ["serving", "urgnet"] and "wait for victims" not in page
    assert 'no gang "urgnet"; did you mean "urgent"' in errors and "Not found" in page


def test_bad_options_are_refused_before_the_run(tmp_path):
    assert "add --report" in refusal("run", WALKTHROUGH, "--gang", "urgent")
    assert "would overwrite an input" in refusal("run", WALKTHROUGH, "--trace", WALKTHROUGH)
    assert "--for: invalid value" in refusal("trace", tmp_path / "trace.json", "--for", "soon")
    assert "no cluster" in refusal("trace", tmp_path / "trace.json", "--state", tmp_path / "none")


def test_components_write_only_while_one_recorder_lives(tmp_path):
    folder, mark = TraceFolder(tmp_path), tracing.Started("queue", 0.0)
    assert folder.sink("queue") is None
    with folder.claimed():
        sink = folder.sink("queue")
        assert sink(mark) and folder.sink("queue") is sink and folder.read() == [mark]
        with pytest.raises(BadInput, match="tracing this cluster already"), TraceFolder(tmp_path).claimed():
            pass
    assert not sink(tracing.Started("queue", 2.0)) and not list(tmp_path.iterdir())


@pytest.mark.long
@pytest.mark.cluster
def test_on_real_processes_a_cycle_overlaps_another_gangs_commit_and_a_thirds_wait_for_victims(traced):
    spans = traced(ROOT / "examples/preemption/concurrent.yaml")
    waits = pick(spans, "wait for victims", "urgent")
    assert any(
        len({cycle.gang, commit.gang, wait.gang}) == 3
        and max(one.start for one in (cycle, commit, wait)) < min(one.end for one in (cycle, commit, wait))
        for cycle, commit, wait in product(pick(spans, "cycle"), pick(spans, "commit"), waits)
    )
    assert "victim exit" in pick(spans, "kubelet start", "urgent")[0].story()


@pytest.mark.long
@pytest.mark.cluster
def test_a_live_cluster_is_traced_across_a_kill_and_again_after_its_recorder_was_killed(tmp_path):
    state, path = ("--state", tmp_path / "state"), tmp_path / "trace.json"
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(TWO_SLOTS | {"nodeAgents": 1}))

    def recorder():
        process = start("trace", path, *state, stderr=subprocess.PIPE, text=True)
        assert "Tracing" in process.stderr.readline()
        return process

    def wait_for(pod):
        eventually(lambda: "Running" in succeeds("get", "pod", pod, *state))

    succeeds("up", "-c", tmp_path / "cluster.yaml", "--detach", *state)
    try:
        succeeds("apply", "-f", "-", *state, stdin=yaml.safe_dump_all(gang("large", 3)))
        with recorder() as abandoned:
            abandoned.kill()
        with recorder() as tracing_now:
            try:
                assert "already" in refusal("trace", tmp_path / "other.json", *state)
                crash = ("fault", "inject", "kill", "scheduler", "point=after-assume", "for=4s", *state)
                with subprocess.Popen([*MUSTER, *crash], stdout=subprocess.PIPE) as fault:
                    fault.stdout.readline()
                    succeeds("apply", "-f", "-", *state, stdin=yaml.safe_dump_all(gang("pair", 2)))
                    fault.communicate()
                wait_for("pair-1")
            finally:
                tracing_now.send_signal(signal.SIGINT)
        assert tracing_now.returncode == 0 and not (tmp_path / "state/trace").exists()
    finally:
        succeeds("down", *state)
    spans = read_trace(path)
    assert_crash_is_shown(spans)
    assert next(one for one in spans if one.gang == "large").args["event"] == "TraceStarted"
