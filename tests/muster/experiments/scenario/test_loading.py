import pytest

from muster.cli.fault import parse_fault
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import dump_scenario, load_scenario
from muster_core.model.errors import BadInput
from muster_core.rpc.faults import ApiErrors, Kill, LoseNodes


def fault(text, at="1s"):
    return f"timeline: [{{at: {at}, fault: {{{text}}}}}]"


BAD = [
    ("formatVersion: 2", "formatVersion: 2"),
    ("[1]", "is no scenario"),
    ("# nothing", "is empty"),
    ("nodePools: []", "has it under `cluster`"),
    ("gangs: [{name: a, size: 2, lone: true, requiredTopology: rack}]", "gangs[0].lone"),
    ("timelime: []", 'did you mean "timeline"'),
    ("{apiVersion: v1, kind: Pod}", "is a manifest"),
    ("cluster: {nodeAgent: 1}", 'did you mean "nodeAgents"'),
    ("cluster: absent.yaml", "absent.yaml: cannot be read"),
    ("cluster: absent.yaml", "bad.yaml: cluster: "),
    ("manifests: [absent.yaml]", "absent.yaml: cannot be read"),
    (
        "manifests: [{apiVersion: v1, kind: Pot}]",
        'manifests[0]: kind: Muster has no "Pot"; did you mean "Pod"',
    ),
    ("manifests: [{apiVersion: v1, kind: Pod, metadata: {name: a}}]", "manifests[0]: "),
    ("gangs: [{name: a, size: 0}]", "gangs[0].size: invalid value 0"),
    ("gangs: [{name: a, size: 2, minCount: 3}]", "gangs[0].minCount"),
    ("gangs: [{name: a, size: 2, requests: {cpu: lots}}]", "lots"),
    ("gangs: [{name: A_, size: 2}]", "A_"),
    ("gangs: [{name: a, size: 1, count: 2}, {name: a-1, size: 1}]", "gangs[1].name"),
    ("gangs: [{name: a, size: 100000, count: 100000}]", "at most 2,000,000"),
    ("expect: [{pods: a}]", "expects nothing"),
    ("expect: [{running: {min: 3, max: 2}}]", "expect[0].running"),
    ("timeline: [{at: 1s}]", "does nothing"),
    ("timeline: [{at: 1s, delete: [pdo/a]}]", 'unknown kind "pdo"'),
    ("timeline: [{at: 1s, delete: [pod]}]", "expected KIND/NAME"),
    ("timeline: [{at: 1s, delete: [node/gpu-99]}]", '"gpu-99" not found'),
    ("timeline: [{at: 1s, patch: [{object: node/gpu-0, merge: {spec: {taints: 3}}}]}]", "patch[0]"),
    (fault("kind: kil, target: queue"), 'did you mean "kill"'),
    (fault("target: queue"), '"kind" is required'),
    (fault("kind: kill"), '"target" is required'),
    (fault("kind: kill, target: scheduler-1"), 'timeline[0].fault.target: unknown value "scheduler-1"'),
    (fault("kind: kill, target: queue, point: after-assume"), "only the scheduler"),
    (fault("kind: kill, target: queue", at="-1s"), "timeline[0].at"),
    (fault("kind: pause, target: queue, for: 0s"), "fault.for"),
    (fault("kind: pause, target: queue, for: 10s") + "\nduration: 5s", "reaches 11s"),
    (fault("kind: loss, rate: 1.5"), "rate: invalid value 1.5"),
    (fault("kind: loss, source: apiserver, target: queue"), "makes no calls"),
    (fault("kind: api-error, verbs: [watch], code: 404"), "only with 429 or 5xx"),
    (fault("kind: lose-nodes, rack: gpu-rak-1"), 'did you mean "gpu-rack-1"'),
    (fault("kind: lose-nodes, node: gpu-0, zone: zone-b"), "no node matches"),
    (fault("kind: flap-nodes, up: 0s"), "at least 100ms"),
    (fault("kind: crash-pods") + "\ncluster: {nodeAgents: 0}", "needs kubelets"),
]


@pytest.mark.parametrize(("text", "expected"), BAD)
def test_wrong_scenario_is_refused_in_one_line(tmp_path, text, expected):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    with pytest.raises(BadInput) as caught:
        load_scenario(path)
    assert expected in str(caught.value)
    assert str(caught.value).startswith(str(tmp_path))
    assert "\n" not in str(caught.value)


def test_dumped_scenario_loads_as_it_was(tmp_path):
    (tmp_path / "cluster.yaml").write_text("{nodePools: [{name: p}], queue: {maxBackoff: 1m}}")
    gangs = "gangs: [{name: a, size: 2, runFor: 1.5s}]"
    (tmp_path / "one.yaml").write_text(f"cluster: cluster.yaml\n{gangs}\n" + fault("kind: full-disk"))
    scenario = load_scenario(tmp_path / "one.yaml")
    (tmp_path / "two.yaml").write_text(dump_scenario(scenario))
    assert load_scenario(tmp_path / "two.yaml") == scenario
    assert scenario.cluster.queue.max_backoff == 60


def test_sections_with_every_entry_commented_out_are_empty(tmp_path):
    (tmp_path / "one.yaml").write_text("cluster:\n  queue:\ngangs:\n# - {name: a}\ntimeline:\n")
    assert load_scenario(tmp_path / "one.yaml") == Scenario(name="one")


def test_fault_on_the_command_line():
    assert parse_fault("kill", ["queue", "for=1m"]) == Kill(target="queue", duration=60)
    assert parse_fault("api-error", ["verbs=create,bind", "rate=0.5"]) == ApiErrors(
        verbs=("create", "bind"), rate=0.5
    )
    assert parse_fault("lose-nodes", ["rack=7", "labels=a=b,c=1"]) == LoseNodes(
        rack="7", labels={"a": "b", "c": "1"}
    )
    for words in (
        ["kil"],
        ["kill"],
        ["kill", "a", "b"],
        ["loss", "rat=1"],
        ["loss", "rate=["],
        ["loss", "rate="],
    ):
        with pytest.raises(BadInput):
            parse_fault(words[0], words[1:])
