import asyncio

import pytest

from muster.checker.history import Ack, parse_history
from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.runner import Controls, run_simulated, simulate
from muster.inputs.documents import load_documents, parse_documents
from muster_core.rpc.virtual_loop import run_virtual
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
LONG_EXAMPLES = {"goodput/year.yaml", "goodput/spares.yaml"}
SCENARIO_KEYS = {"gangs", "timeline", "manifests", "expect", "cluster"}


def is_scenario(path):
    first = load_documents(path)[0]
    return "kind" not in first and bool(SCENARIO_KEYS & set(first))


def scenario(text):
    cluster = "cluster: {nodePools: [{name: n, count: 2, nodesPerRack: 1, resources: {cpu: 2}}]}\n"
    return parse_scenario(parse_documents(cluster + text, "test")[0], "test")


def example_case(path):
    name = str(path.relative_to(EXAMPLES))
    return pytest.param(path, id=name, marks=[pytest.mark.long] if name in LONG_EXAMPLES else [])


@pytest.mark.parametrize(
    "path", [example_case(it) for it in sorted(EXAMPLES.rglob("*.yaml")) if is_scenario(it)]
)
def test_example_passes_and_all_its_faults_strike(path):
    example = load_scenario(path)
    result = simulate(example)
    assert (result.unmet, result.refusals, result.notes) == ([], [], [])
    assert result.verdict.ok, "\n".join(map(str, result.verdict.violations))
    assert len(result.marks) == sum(step.fault is not None for step in example.timeline)


def test_seed_decides_the_history():
    example = load_scenario(EXAMPLES / "faults" / "bad-network.yaml")
    assert simulate(example, 1).history == simulate(example, 1).history != simulate(example, 2).history


def test_timeline_writes_in_order_and_expectations_can_fail():
    result = simulate(
        scenario("""
gangs: [{name: g, count: 2, size: 2, requests: {cpu: 2}, every: 1s}]
timeline:
  - {at: 5s, expect: [{pods: g-0-*, running: 2, domains: {cortex/topology-rack: 1}}, {waiting: {min: 1}}]}
  - {at: 6s, patch: [{object: node/n-0, merge: {spec: {unschedulable: true}}}]}
  - {at: 6s, delete: [pod/g-0-0, pod/g-0-1]}
  - {at: 7s, delete: [pod/never-was]}
expect: [{total: 2, running: 2}]
""")
    )
    assert result.unmet == [
        "at 5s: g-0-*: expected 1 values of cortex/topology-rack, found 2",
        "at the end: *: expected 2 running, found 0",
    ]
    assert result.refusals == ['timeline[3].delete[0]: pods "never-was" not found']
    assert result.verdict.ok and result.ending.settled and not result.ok
    verbs = [record.verb for record in parse_history(result.history) if isinstance(record, Ack)]
    assert (verbs.count("create"), verbs.count("delete")) == (6, 2)


@pytest.mark.parametrize(("until", "state"), [("rest", "running"), ("finished", "succeeded")])
def test_run_ends_at_rest_or_with_its_pods(until, state):
    result = simulate(scenario(f"gangs: [{{name: g, size: 2, runFor: 30d}}]\nuntil: {until}"))
    assert result.pods[state] == 2


def test_open_faults_are_healed_and_a_trap_that_never_struck_is_reported():
    result = simulate(
        scenario("""
gangs: [{name: g, size: 2}]
timeline:
  - {at: 0s, fault: {kind: partition, source: client, target: apiserver}}
  - {at: 0s, fault: {kind: kill, target: scheduler, point: between-binds}}
  - {at: 1s, fault: {kind: pause, target: apiserver}}
  - {at: 100s, expect: [{total: 0}]}
expect: [{running: 2}]
""")
    )
    assert result.ok
    assert [mark.kind for mark in result.marks] == ["partition", "pause"]
    assert result.notes == ["the kill never struck: scheduler did not reach between-binds"]


def test_interrupted_run_heals_its_faults_and_keeps_its_history():
    text = (
        "gangs: [{name: g, size: 2}]\ntimeline: [{at: 5s, fault: {kind: kill, target: apiserver, for: 1h}}]"
    )

    async def interrupt(running):
        controls = Controls()
        asyncio.get_running_loop().call_later(60, controls.interrupt.set)
        return await run_simulated(running, controls=controls)

    result = run_virtual(interrupt(scenario(text)))
    assert result.interrupted and not result.ending.settled
    assert result.ending.components["apiserver"]["ready"]
    assert result.marks[0].until - result.start_s < 65
    assert result.verdict.ok and any(b'"verb":"bind"' in line for line in result.history)
