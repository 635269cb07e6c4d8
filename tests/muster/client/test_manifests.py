import asyncio
import json
import re

import pytest
import yaml

from muster.client.client import Client
from muster.client.manifests import apply_items, read_items
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.transport import Unavailable
from tests.support import ROOT, bound, node, phases, pod, pods, simulated, simulation


def exported(manifest, phase=None, **metadata):
    manifest["metadata"] |= {"uid": "old", "resourceVersion": "7", "managedFields": [{}], **metadata}
    return manifest | ({"status": {"phase": phase}} if phase else {})


@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
@simulated
async def test_another_clusters_export_loads_as_it_is(tmp_path, dump):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "gone", "uid": "gone", "controller": True}
    items = [
        exported(node("a", gpus=2)),
        exported(
            pod("done", nodeName="a"),
            "Succeeded",
            namespace="ml",
            finalizers=["batch.kubernetes.io/job-tracking"],
        ),
        exported(
            pod("runs", nodeName="a", priority=7, priorityClassName="team"),
            "Running",
            namespace="ml",
            ownerReferences=[owner],
        ),
        exported(pod("waits", priority=5, priorityClassName="team"), "Pending", namespace="ml"),
        exported(
            pod("dns", 0, nodeName="a", priority=2_000_001_000, priorityClassName="system-node-critical"),
            "Running",
            namespace="kube-system",
        ),
    ]
    (tmp_path / "dump").write_text(dump({"apiVersion": "v1", "kind": "List", "items": items}))
    async with simulation() as cluster:
        outcomes = await apply_items(cluster.client, read_items([tmp_path / "dump"]))
        assert outcomes[:2] == [
            ("namespace/ml", "created"),
            ("priorityclass.scheduling.k8s.io/team", "created"),
        ]
        await asyncio.sleep(60)
        assert await phases(cluster) == {
            "done": "Succeeded",
            "runs": "Running",
            "waits": "Running",
            "dns": "Running",
        }
        assert (await bound(cluster))["waits"] == "a"
        assert (await pods(cluster))["waits"]["spec"]["priority"] == 5
        again = await apply_items(cluster.client, read_items([tmp_path / "dump"]))
        assert {outcome for _, outcome in again} == {"unchanged"}


@simulated
async def test_a_directory_applies_in_any_order_or_not_at_all(tmp_path):
    high = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "high"},
        "value": 9,
    }
    nameless = pod("", priorityClassName="high") | {"metadata": {"generateName": "p-"}}
    (tmp_path / "a.json").write_text(json.dumps(nameless))
    (tmp_path / "b.yml").write_text(yaml.dump(high))
    (tmp_path / "notes.txt").write_text("[")
    (tmp_path / "z.yaml").write_text(yaml.dump(pod("typo", priorityClassName="hihg")))
    async with simulation(schedulers=0) as cluster:
        with pytest.raises(BadInput, match=r"z\.yaml: .*hihg"):
            await apply_items(cluster.client, read_items([tmp_path]))
        assert (
            await cluster.client.list(resources.PRIORITY_CLASSES) == await cluster.client.list("pods") == []
        )
        (tmp_path / "z.yaml").unlink()
        _, (name, _) = await apply_items(cluster.client, read_items([tmp_path]))
        assert (await cluster.client.get("pods", name.removeprefix("pod/")))["spec"]["priority"] == 9


@simulated
async def test_the_manuals_gang_runs_to_its_end(tmp_path):
    (text,) = re.findall("```yaml\n(.*?)```", (ROOT / "docs" / "getting-started.md").read_text(), re.DOTALL)
    (tmp_path / "gang.yaml").write_text(text)
    async with simulation(nodePools=None) as cluster:
        await apply_items(cluster.client, read_items([tmp_path / "gang.yaml"]))
        await asyncio.sleep(40)
        assert list((await phases(cluster)).values()) == ["Succeeded"] * 4


WRONG = {
    "": "holds no objects",
    "just words": 'document 1: invalid value "just words"',
    "apiVersion: v1": 'the key "kind" is required',
    "{apiVersion: v1, kind: Pdo}": 'Muster has no "Pdo"; did you mean "Pod"',
    "{apiVersion: v2, kind: Pod}": 'apiVersion: invalid value "v2": a Pod is one of v1',
    "{apiVersion: v1, kind: Pod, metadata: [a]}": "metadata: invalid value",
    "{apiVersion: v1, kind: Pod, metadata: {namespace: [a]}}": "metadata.namespace: invalid value",
    "{apiVersion: v1, kind: Pod, metadata: {name: [a]}}": "metadata.name",
    "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: 3}": "spec",
    "{apiVersion: v1, kind: List, items: [3]}": "items[0]: invalid value 3",
    f"{{apiVersion: v1, kind: Node, metadata: {{name: a}}, x: {'x' * 2**22}}}": "larger than 3 MiB",
}


@pytest.mark.parametrize("text", WRONG, ids=lambda text: text[:60])
@simulated
async def test_a_wrong_manifest_names_its_file(tmp_path, text):
    (tmp_path / "bad.yaml").write_text(text)
    async with simulation(schedulers=0) as cluster:
        with pytest.raises(BadInput, match=r"bad\.yaml: ") as caught:
            await apply_items(cluster.client, read_items([tmp_path / "bad.yaml"]))
    assert WRONG[text] in str(caught.value)


class LosesFirstReply:
    def __init__(self, transport):
        self.transport = transport
        self.lost = False

    async def call(self, *arguments):
        response = await self.transport.call(*arguments)
        if not self.lost:
            self.lost = True
            raise Unavailable("lost")
        return response


@simulated
async def test_a_create_whose_reply_was_lost_is_not_refused_as_its_own_duplicate():
    async with simulation(schedulers=0) as cluster:
        client = Client(LosesFirstReply(cluster.transport))
        await client.create(node("a"))
        with pytest.raises(ApiError, match="already exists"):
            await client.create(node("a"), node("b"))
        assert list(await client.list_json(resources.NODES)) == ["a", "b"]
