"""`muster.simulate` and `muster.Simulation`."""

import asyncio
import gc
import json
import re
import runpy
import signal
import subprocess
import sys
import threading

import pytest
import yaml

import muster
from muster.experiments.scenario.loading import dump_scenario
from muster.fuzz.generate import generate
from muster.plugins import FollowPods, Score
from tests.commands import muster as command
from tests.scheduler.framework.test_plugins import enabling
from tests.support import GPU, ROOT, pod

WALKTHROUGH = ROOT / "examples/preemption/walkthrough/scenario.yaml"
TWO_SLOTS = {"nodePools": [{"name": "n", "count": 2, "resources": {GPU: 1}}]}
PAIR = {"name": "pair", "size": 2, "requests": {GPU: 1}}
STEADY = {
    "cluster": TWO_SLOTS,
    "gangs": [PAIR | {"count": 5, "every": 10, "runFor": 15}],
    "until": "finished",
}


@pytest.mark.parametrize("seed", [None, 3])
def test_a_results_dict_is_what_the_command_prints(seed, tmp_path):
    scenario = {
        "name": "s",
        "seed": 7,
        "jobs": [{"name": "j", "arrivals": {"rate": "1/s", "count": 5}, "runFor": 3}],
    }
    (tmp_path / "s.json").write_text(json.dumps(scenario))
    printed = json.loads(
        command("run", tmp_path / "s.json", "--sim", "--json", *(["--seed", seed] if seed else [])).stdout
    )
    assert printed["seed"] == (seed or 7) and printed["results"]["jobs"]["started"] == 5
    assert (
        muster.simulate(scenario, seed).to_dict()
        == muster.simulate(tmp_path / "s.json", seed).to_dict()
        == printed
    )


async def test_it_works_inside_a_running_loop_and_leaves_that_loop_alone():
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert muster.simulate(WALKTHROUGH).ok
    with muster.Simulation(WALKTHROUGH) as one, muster.Simulation(WALKTHROUGH) as other:
        one.run_until(30)
        await asyncio.sleep(0)
        assert (one.count("urgent-*")["running"], other.count("urgent-*")["total"]) == (2, 0)
    assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_stopping_to_look_changes_nothing(seed, tmp_path):
    scenario = STEADY if seed is None else yaml.safe_load(dump_scenario(generate(seed)))
    whole = muster.simulate(scenario)
    simulation = muster.Simulation(scenario, faults=False)
    for _ in range(3):
        simulation.step("1s")
        simulation.run_for(0.37)
        simulation.count()
    for name, result in (("whole", whole), ("stepped", simulation.finish())):
        result.write_history(tmp_path / name)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "stepped").read_bytes()


def test_it_stops_at_the_very_moment():
    with muster.Simulation(STEADY) as simulation:
        assert (simulation.now, simulation.count()["running"]) == (0, 2)
        assert simulation.step() and simulation.now == 10 and simulation.count()["waiting"] == 2
        simulation.run_until(lambda: simulation.count("pair-2-*")["running"])
        assert simulation.now == 30
        simulation.run_until("44.9s")
        assert simulation.count("pair-2-*")["running"] == 2
        simulation.run_for(0.1)
        assert simulation.count("pair-2-*")["succeeded"] == 2
        with pytest.raises(TimeoutError, match="after 5m, at 345s"):
            simulation.run_until(lambda: simulation.count()["failed"], timeout="5m")
        assert not simulation.step("1m") and simulation.now == 405


def test_what_is_changed_takes_effect_and_counts_in_the_result(tmp_path):
    simulation = muster.Simulation({"cluster": TWO_SLOTS})
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump(pod("from-file")))
    simulation.patch("node/n-1", {"spec": {"unschedulable": True}})
    simulation.apply(tmp_path / "pod.yaml")
    simulation.run_until(100)
    simulation.submit(PAIR)
    assert {one.name: one.node for one in simulation.pods()} == {
        "from-file": "n-0",
        "pair-0": "",
        "pair-1": "",
    }
    assert "unschedulable" in simulation.explain("podgroup/pair")["message"]
    simulation.run_until(130)
    simulation.patch("node/n-1", {"spec": {"unschedulable": None}})
    simulation.delete("pod/from-file")
    simulation.run_for(20)
    assert simulation.get("pod/from-file") is None and len(simulation.objects("nodes")) == 2
    assert "Scheduled" in {event["reason"] for event in simulation.objects("events")}
    result = simulation.finish()
    assert result.ok and simulation.get("pod/pair-0")["status"]["phase"] == "Running"
    assert [(job["name"], job["arrival_s"], job["wait_s"]) for job in result.rows()] == [
        ("from-file", 0, 0),
        ("pair", 100, 30),
    ]


def test_an_injected_fault_outlasts_the_scenarios_own_and_is_judged():
    own = {"at": 1, "fault": {"kind": "pause", "target": "controllers"}}
    simulation = muster.Simulation({"cluster": TWO_SLOTS, "timeline": [own], "duration": 10})
    paused = simulation.inject({"kind": "pause", "target": "scheduler"})
    simulation.submit(PAIR)
    simulation.run_until("5m")
    assert simulation.count()["waiting"] == 2
    simulation.heal(paused)
    simulation.run_until(lambda: simulation.count()["running"] == 2, timeout="30s")
    simulation.run_until("6m")
    simulation.inject({"kind": "pause", "target": "queue", "for": "2m"})
    result = simulation.finish().to_dict()
    assert result["ok"] and [(one["target"], one["at_s"], one["until_s"]) for one in result["faults"]] == [
        ("scheduler", 0, 300),
        ("controllers", 1, 10),
        ("queue", 360, 480),
    ]


def test_nodes_stop_failing_at_the_scenarios_duration_however_far_it_is_stepped():
    scenario = {"cluster": TWO_SLOTS, "failures": {"nodeMtbf": "10m", "repairTakes": "1m"}, "duration": "30m"}
    simulation = muster.Simulation(scenario, faults=False)
    simulation.run_until("5h")
    stepped, whole = (
        one.to_dict()["results"]["failures"] for one in (simulation.finish(), muster.simulate(scenario))
    )
    assert stepped == whole and whole["outages"] > 0


def test_the_callers_garbage_collector_is_left_as_it_was():
    before = gc.get_threshold()
    one, other = muster.Simulation(), muster.Simulation()
    assert gc.get_threshold() == before
    one.close()
    other.finish()
    assert gc.get_threshold() == before


def test_while_the_api_server_is_away_objects_can_be_read_and_a_write_gives_up():
    with muster.Simulation({"cluster": TWO_SLOTS, "gangs": [PAIR]}) as simulation:
        simulation.inject({"kind": "kill", "target": "apiserver", "for": "10m"})
        with pytest.raises(TimeoutError, match="API server does not answer, at 60s"):
            simulation.delete("pod/pair-0")
        assert simulation.count()["running"] == 2
        simulation.heal()
        assert simulation.finish().ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: muster.simulate({"gang": []}), 'unknown key "gang"'),
        (lambda _: muster.simulate([]), "expected a path or a dict"),
        (lambda _: muster.simulate({}, "1"), "seed: invalid value"),
        (lambda _: muster.Simulation(faults=False).inject({"kind": "kill"}), "faults=False"),
        (lambda _: muster.Simulation({"check": False}), "always checked"),
        (lambda _: muster.simulate({"check": False}).write_history("unwritten"), "kept no history"),
        (lambda one: one.run_for("soon"), "run_for: invalid value"),
        (lambda one: one.run_for(-1), "run_for: invalid value"),
        (lambda one: (one.run_for(5), one.run_until(4)), "is past"),
        (lambda one: one.apply(pod("Bad Name")), "metadata.name"),
        (lambda one: one.apply([pod("a")]), "expected a manifest or a path"),
        (lambda one: one.submit(PAIR), 'has a gang "pair" already'),
        (lambda one: one.submit(PAIR | {"at": 5}), "arrive now"),
        (lambda one: one.delete("pod/absent"), "not found"),
        (lambda one: one.get("pair"), "get: "),
        (lambda one: one.inject({"kind": "kil"}), 'did you mean "kill"'),
        (lambda one: one.inject({"target": "queue"}), '"kind" is required'),
        (lambda one: one.inject({"kind": "kill", "target": "nobody"}), "target: unknown value"),
        (lambda one: one.heal(4), "no active fault has the id 4"),
        (lambda one: (one.finish(), one.step()), "has ended"),
        (lambda one: one.finish().rows("spans"), "trace=True"),
        (lambda one: one.finish().rows("job"), 'did you mean "jobs"'),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with muster.Simulation({"cluster": TWO_SLOTS, "gangs": [PAIR]}) as simulation:
        with pytest.raises(muster.BadInput, match=re.escape(message)):
            call(simulation)
        assert simulation.finish().ok


class Broken(Score):
    name = "Broken"

    def scores(self, pod, snapshot):
        raise ZeroDivisionError


def test_a_plugins_exception_reaches_the_caller():
    with muster.Simulation(
        {"cluster": TWO_SLOTS | {"scheduling": enabling(f"{__name__}:Broken")}}
    ) as simulation:
        with pytest.raises(ZeroDivisionError):
            simulation.submit(PAIR)
        assert simulation.count()["waiting"] == 2


class PressesControlC(FollowPods):
    name = "PressesControlC"

    def pod_bound(self, pod, team, now_s):
        if pod.name == "pair-1-0" and not PRESSED.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            PRESSED.wait()


PRESSED = threading.Event()


def test_after_control_c_a_simulation_can_go_on():
    def interrupt(*_):
        PRESSED.set()
        raise KeyboardInterrupt

    cluster = TWO_SLOTS | {"scheduling": enabling(f"{__name__}:PressesControlC")}
    simulation = muster.Simulation(STEADY | {"cluster": cluster})
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            simulation.run_until("3650d")
    finally:
        signal.signal(signal.SIGINT, previous)
    result = simulation.finish()
    assert result.ok and [job["start_s"] for job in result.rows()] == [0, 15, 30, 45, 60]


async def test_one_that_is_dropped_leaves_no_task_behind(caplog):
    gc.collect()  # what earlier tests left
    caplog.clear()
    simulation = muster.Simulation(STEADY)
    loop = simulation._stepper.loop
    del simulation
    gc.collect()
    assert loop.is_closed() and not caplog.records


def test_tables_become_data_frames_with_numbers_for_times():
    result = muster.simulate(
        STEADY | {"gangs": [*STEADY["gangs"], PAIR | {"name": "huge", "size": 3}]}, trace=True
    )
    jobs = result.to_frame().set_index("name")
    assert jobs.wait_s.dropna().tolist() == [0, 5, 10, 15, 20] and jobs.outcome["huge"] == "waiting"
    usage = result.to_frame("usage")
    assert usage[usage.time_s < 74].used.mean() == pytest.approx(2, 0.01)
    spans = result.to_frame("spans")
    assert spans[spans.gang == "pair-4"].took_s.sum() == pytest.approx(20, 0.01)
    assert muster.simulate({}).to_frame().wait_s.dtype == float


EXAMPLE = ROOT / "examples/python/preemption.py"
EXAMPLE_SAYS = [
    "urgent waits 20.0 s",
    "{'urgent-0': 'gpu-0', 'urgent-1': 'gpu-1'}",
    "urgent runs at 105 s",
    "True {'lease': 0.0, 'queued': 25.0, 'wait for victims': 20.0}",
]


def test_the_worked_example(capsys):
    runpy.run_path(EXAMPLE)
    assert capsys.readouterr().out.splitlines() == EXAMPLE_SAYS


@pytest.mark.long
def test_the_worked_example_in_a_jupyter_kernel():
    said = subprocess.check_output([sys.executable, ROOT / ".ci/run-in-kernel", EXAMPLE], text=True)
    assert said.splitlines() == EXAMPLE_SAYS


@pytest.mark.long
def test_the_manuals_program(capsys):
    (program,) = re.findall("```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(program, {})
    assert re.search("(?s)Name: wait_s.*waiting for minCount pods", capsys.readouterr().out)


def test_importing_the_package_imports_nothing_else():
    program = "import sys, muster; print([name for name in sys.modules if name.startswith('muster')])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['muster']\n"
