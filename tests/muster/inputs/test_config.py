import gzip
import re
from collections import Counter

import msgspec
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from muster.inputs.cluster_config import BLOCK, RACK, load_config, node_manifests, parse_config
from muster.inputs.documents import dump_yaml, load_documents, parse_documents, to_plain
from muster_core.config import ClusterConfig, NodePool
from muster_core.model.errors import BadInput
from muster_core.model.node import HOSTNAME, ZONE
from tests.commands import refusal
from tests.support import ROOT

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
SCHEDULER = """{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
    profiles: [{plugins: {multiPoint: {enabled: [{name: 'PLUGIN'}]}}}]}"""
WRONG = {
    "nodePool: []": 'unknown key "nodePool"; did you mean "nodePools"',
    "featureGates: {gangscheduling: true}": '"gangscheduling"; did you mean "GangScheduling"',
    "schedulers: -1": "schedulers: invalid value -1",
    "nodePools: [{name: a, count: many}]": 'nodePools[0].count: invalid value "many": expected integer',
    "nodePools: [{count: 1}]": 'nodePools[0]: the key "name" is required',
    "nodePools: [{name: A}]": 'nodePools[0].name: invalid value "A"',
    "nodePools: [{name: a}, {name: a}]": "another pool has this name",
    "nodePools: [{name: a, count: 60000}, {name: b, count: 60000}]": "at most 100,000 nodes",
    "nodePools: [{name: a, resources: {memory: 8GB}}]": 'nodePools[0].resources.memory: invalid value "8GB"',
    "nodePools: [{name: a, labels: {a: b c}}]": 'nodePools[0].labels.a: invalid value "b c"',
    "nodePools: [{name: a, taints: [{key: k, effect: Never}]}]": 'taints[0].effect: invalid value "Never"',
    "nodePools: [{name: a, labels: {a..b/c: d}}]": 'nodePools[0].labels: invalid value "a..b/c"',
    "nodePools: [{name: a, labels: {b: c, gen: 3}}]": "labels.gen: invalid value 3: expected text, so put",
    "nodePools: [{name: a, resources: {cpu: 1, memory: }}]": "resources.memory: invalid value null",
    "nodePools: [{name: a, taints: [&t {key: k, effect: NoExecute}, *t]}]": "taints[1]: invalid value",
    "cluster: {schedulers: 2}": "is no cluster.yaml but a scenario",
    "{apiVersion: v1, kind: Node}": "is no cluster.yaml but a manifest",
    SCHEDULER: "goes into scheduling.configuration",
    "nodePools: [{name: a, racksPerBlock: 2}]": "needs nodesPerRack",
    "queue: {order: lifo}": 'queue.order: invalid value "lifo": expected one of',
    "queue: {maxBackoff: soon}": 'queue.maxBackoff: invalid value "soon": expected a duration',
    "queue: {leaseTimeout: 0}": "queue.leaseTimeout: invalid value 0",
    "nodeLifecycle: {gracePeriod: 5s}": "longer than heartbeatInterval",
    "scheduling: {configuration: absent.yaml}": "absent.yaml: cannot be read",
    f"scheduling: {{configuration: {SCHEDULER}}}": "PLUGIN",
    "[1]": "expected mapping, got list",
    "a: [": "line 2",
    "queue:\n\torder: fifo": "line 2: is indented with a tab",
    "schedulers: 1\nschedulers: 2": 'line 2: the key "schedulers" is given twice',
    "a: 1\n---\nb: 2": "holds 2 documents",
    "a: !!python/name:os.getcwd ''": "is not supported",
    "a: &a [*a]": "names no earlier anchor",
    "a: \0": "control characters",
    "a: " + "[" * 100_000: "line 1: ",
    "- " * 100_000: "nested more than 100 levels",
    "[" * 100_000: "nested more than 100 levels",
    "[" * 200 + "]" * 200: "nested more than 100 levels",
    LAUGHS: "aliases expand to more than",
}


@pytest.mark.parametrize("text", WRONG, ids=lambda text: text[:40].replace("\0", ""))
def test_a_wrong_file_gets_one_line_and_starts_nothing(tmp_path, text):
    path = tmp_path / "cluster.yaml"
    path.write_text(text)
    line = refusal("up", "-c", path, "--state", tmp_path / "state")
    assert WRONG[text] in line and str(path) in line
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_load_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "a").write_bytes("---\r\n# é\r\na: é\r\n---\r\n\r\n---\r\nb: 1\r\n".encode(encoding))
    assert load_documents(tmp_path / "a") == [{"a": "é"}, {"b": 1}]
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a").read_bytes()))
    assert load_documents(tmp_path / "a.gz") == [{"a": "é"}, {"b": 1}]


def test_yaml_in_a_legacy_encoding_is_refused(tmp_path):
    (tmp_path / "a").write_bytes("a: é\n".encode("cp1252"))
    with pytest.raises(BadInput, match=r"is not UTF-8 text \(byte 3\)"):
        load_documents(tmp_path / "a")


def test_yaml_becomes_plain_json_data():
    text = "base: &base {a: [1], b: 2}\nmore: {<<: *base, b: 3}\n"
    text += "80: 2026-01-01T00:00:00Z\non: [010, 1e3, '1', 1:30]"
    (document,) = parse_documents(text, "test")
    assert document == {
        "base": {"a": [1], "b": 2},
        "more": {"a": [1], "b": 3},
        "80": "2026-01-01T00:00:00Z",
        "on": [8, 1000.0, "1", "1:30"],
    }
    assert document["base"]["a"] is not document["more"]["a"]


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text("01e.x_-+~ :ynNo<é", max_size=5)


@settings(
    derandomize=True,
    database=None,
    max_examples=200,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(st.dictionaries(st.text("a1<", max_size=2), st.lists(SCALARS) | SCALARS))
def test_dumped_yaml_loads_back(data):
    assert parse_documents(dump_yaml(data), "test") == [data]


def test_the_shipped_file_describes_the_built_in_nodes():
    assert node_manifests(load_config(ROOT / "cluster.yaml")) == node_manifests(load_config(None))


def test_a_section_with_every_key_commented_out_has_its_defaults(tmp_path):
    (tmp_path / "cluster.yaml").write_text("queue:\n  # order: fifo\nfeatureGates:\n")
    assert load_config(tmp_path / "cluster.yaml") == ClusterConfig()
    given = {
        "nodePools": [{"name": "a", "labels": None, "zones": None}],
        "scheduling": {"reserveAfter": None},
    }
    config = parse_config(given, "test")
    assert (config.node_pools, config.scheduling.reserve_after) == ([NodePool(name="a")], None)


def test_settings_survive_the_trip_to_another_process():
    config = parse_config({"queue": {"maxBackoff": "1m30s"}, "nodePools": [{"name": "a"}]}, "test")
    assert config.queue.max_backoff == 90
    assert parse_config(to_plain(config), "test") == config


def test_racks_and_blocks_nest_inside_zones():
    pool = {"name": "a", "count": 11, "zones": ["x", "y"], "nodesPerRack": 2, "racksPerBlock": 2}
    labels = [
        one["metadata"]["labels"] for one in node_manifests(parse_config({"nodePools": [pool]}, "test"))
    ]
    assert [one[HOSTNAME] for one in labels] == [f"a-{index}" for index in range(11)]
    assert Counter((one[ZONE], one[BLOCK], one[RACK]) for one in labels) == {
        ("x", "a-block-0", "a-rack-0"): 2,
        ("x", "a-block-0", "a-rack-1"): 2,
        ("x", "a-block-1", "a-rack-2"): 2,
        ("y", "a-block-2", "a-rack-3"): 2,
        ("y", "a-block-2", "a-rack-4"): 2,
        ("y", "a-block-3", "a-rack-5"): 1,
    }
    assert node_manifests(parse_config({"nodePools": []}, "test")) == []


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "cluster.yaml").write_text("scheduling: {configuration: sub/scheduler.yaml}")
    (tmp_path / "sub" / "mine.py").write_text(
        "from muster.plugins import Filter\nclass Mine(Filter): name = 'Mine'; filter = lambda *_: ()"
    )
    (tmp_path / "sub" / "scheduler.yaml").write_text(SCHEDULER.replace("PLUGIN", "mine.py:Mine"))
    (profile,) = load_config(tmp_path / "cluster.yaml").scheduling.configuration["profiles"]
    assert profile["plugins"]["multiPoint"]["enabled"] == [{"name": f"{tmp_path}/sub/mine.py:Mine"}]


def keys_of(info, prefix=""):
    if isinstance(info, msgspec.inspect.StructType):
        return [key for field in info.fields for key in keys_of(field.type, f"{prefix}.{field.encode_name}")]
    for member in getattr(info, "types", [info]):
        if isinstance(getattr(member, "item_type", None), msgspec.inspect.StructType):
            return keys_of(member.item_type, prefix)
    return [prefix]


def test_the_manual_lists_every_key_and_its_examples_load():
    page = (ROOT / "docs" / "cluster-config.md").read_text()
    keys = keys_of(msgspec.inspect.type_info(ClusterConfig))
    assert [key for key in keys if f"| `{key.rpartition('.')[2]}` |" not in page] == []
    for example in re.findall("```yaml\n(.*?)```", page, re.DOTALL):
        parse_config(yaml.safe_load(example), "the manual")


def test_a_directory_is_no_file(tmp_path):
    with pytest.raises(BadInput, match="cannot be read"):
        load_config(tmp_path)
