"""Files that hold more than pods: another cluster's dump, and a repository with kinds that Muster lacks."""

import asyncio
import json

import pytest

from muster.cli.lifecycle import up
from muster.client.manifests import PartlyApplied, apply_items, items_of
from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.measuring import NOTHING_MEASURED, measure
from muster.experiments.scenario.runner import simulate
from muster_core.model import resources
from muster_core.model.errors import BadInput
from tests.support import node, phases, pod, pods, simulated, simulation
from tests.volumes import claim, mounts, volume_names

LABELS = {"app": "web"}
TEMPLATE = {"metadata": {"labels": LABELS}, "spec": pod("")["spec"]}
WEB = {"replicas": 1, "selector": {"matchLabels": LABELS}, "template": TEMPLATE}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def made(api_version, kind, name, **parts):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **parts}


def exported(manifest, owner=None):
    manifest["metadata"]["uid"] = f"old-{manifest['metadata']['name']}"
    if owner:
        names = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": True}
        manifest["metadata"]["ownerReferences"] = [
            {key: owner[key] for key in ("apiVersion", "kind")} | names
        ]
    return manifest


def dump_file(tmp_path, *manifests):
    (path := tmp_path / "dump.json").write_text(
        json.dumps({"kind": "List", "items": list(map(exported, manifests))})
    )
    return path


@simulated
async def test_a_dumps_pods_keep_their_owners_and_nothing_runs_twice():
    web = exported(made("apps/v1", "Deployment", "web", spec=WEB))
    replicas = exported(made("apps/v1", "ReplicaSet", "web-1", spec=WEB), web)
    absent = exported(made("apps/v1", "ReplicaSet", "absent"))
    job_spec = {"template": {"spec": pod("", restartPolicy="Never")["spec"]}}
    ended = {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}
    dump = [
        exported(pod("web-1-a", nodeName="a", labels=LABELS), replicas),
        exported(pod("stray", nodeName="a"), absent),
        replicas,
        web,
        exported(made("batch/v1", "Job", "done", spec=job_spec, status=ended)),
        exported(made("v1", "PersistentVolumeClaim", "data", spec=CLAIM, status={"phase": "Bound"})),
        exported(made("cert-manager.io/v1", "Certificate", "tls")),
        exported(node("a", gpus=8)),
    ]
    async with simulation() as cluster:
        warnings = []
        await apply_items(cluster.client, items_of(json.loads(json.dumps(dump)), "dump"), warnings.append)
        await asyncio.sleep(30)
        assert await phases(cluster) == {"web-1-a": "Running", "stray": "Running"}
        assert (await cluster.client.get(resources.VOLUME_CLAIMS, "data"))["status"] == {"phase": "Bound"}
        assert '1 left out: the cluster has no kind "Certificate"' in warnings[0]
        await cluster.client.delete(resources.DEPLOYMENTS, "web")
        await asyncio.sleep(30)
        assert list(await pods(cluster)) == ["stray"]


@simulated
async def test_owners_in_a_circle_load():
    first, second = (exported(made("v1", "ConfigMap", name)) for name in "ab")
    async with simulation(schedulers=0) as cluster:
        items = items_of([exported(first, second), exported(second, first)], "dump")
        assert [outcome for _, outcome in await apply_items(cluster.client, items)] == ["created"] * 2


@simulated
async def test_an_unknown_kind_is_refused_by_name_and_the_rest_is_applied():
    items = items_of([made("kubeflow.org/v1", "Notebook", "lab"), made("v1", "ConfigMap", "env")], "all.yaml")
    async with simulation(schedulers=0) as cluster:
        with pytest.raises(
            PartlyApplied, match=r'all\.yaml: .*"Notebook".*install its CustomResourceDefinition'
        ):
            await apply_items(cluster.client, items)
        assert list(await cluster.client.list_json(resources.CONFIG_MAPS)) == ["default/env"]


@pytest.mark.parametrize(
    ("labels", "rack"),
    [
        ([f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")], 1),
        ([f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)], 2),
        (["kubernetes.azure.com/agentpool"], 0),
    ],
)
def test_a_clouds_topology_labels_are_found(tmp_path, labels, rack):
    dump = dump_file(tmp_path, node("a", labels=dict.fromkeys(sorted(labels), "x")))
    scenario = load_scenario("inference", dump=dump)
    assert scenario.cluster.topology.levels == ("topology.kubernetes.io/zone", *labels)
    assert {one.required_topology for one in scenario.jobs} - {""} == {labels[rack]}


def test_up_refuses_a_wrong_dump_before_it_starts_a_cluster(tmp_path):
    dump = dump_file(tmp_path, made("apps/v1", "Deployment", "web", spec={"template": TEMPLATE}))
    with pytest.raises(BadInput, match=r"dump\.json: .*spec\.selector: Required"):
        up(state=tmp_path / "state", dump=dump)
    assert not (tmp_path / "state").exists()


def test_pools_cannot_be_varied_on_a_dump(tmp_path):
    with pytest.raises(BadInput, match=r"nodePools\.gpu\.count: cannot be changed with --from"):
        load_scenario("mixed", changes={"nodePools.gpu.count": 8}, dump=dump_file(tmp_path, node("a")))


@pytest.mark.parametrize(("gpus", "measured"), [(1, False), (2, True)])
def test_a_run_in_which_only_the_dumps_pods_ran_says_that_it_measured_nothing(tmp_path, gpus, measured):
    load = {"gangs": [{"name": "train", "size": 1, "requests": {"nvidia.com/gpu": 1}}]}
    (path := tmp_path / "load.json").write_text(json.dumps(load))
    scenario = load_scenario(path, dump=dump_file(tmp_path, node("a", gpus), pod("old", nodeName="a")))
    run = measure(scenario, simulate(scenario))
    assert (run.to_plain()["measured"], NOTHING_MEASURED in run.notes) == (measured, not measured)


def test_a_scenario_generates_names_warns_and_keeps_its_secrets():
    nameless = pod("", 0) | {"metadata": {"generateName": "p-"}}
    manifests = [nameless, nameless, made("v1", "Secret", "token", stringData={"key": "hunter2"})]
    step = {
        "at": 1,
        "apply": [made("rbac.authorization.k8s.io/v1", "Role", "team")],
        "patch": [{"object": "secret/token", "merge": {"stringData": {"key": "hunter3"}}}],
    }
    scenario = parse_scenario(
        {"cluster": {"nodePools": []}, "manifests": manifests, "timeline": [step]}, "test"
    )
    result = simulate(scenario)
    said = json.dumps(measure(scenario, result).to_plain()) + b"".join(result.history).decode()
    assert result.ok and result.pods["total"] == 2
    assert "/team: this kind is only stored" in said
    assert "hunter" not in said and "aHVudGVy" not in said


@simulated
async def test_a_dump_of_muster_itself_keeps_its_volumes_bound():
    kinds = (resources.NODES, resources.PODS, resources.VOLUMES, resources.VOLUME_CLAIMS)
    async with simulation() as first:
        await first.client.create(node("a"), claim("data"), pod("p", volumes=mounts("data")))
        await asyncio.sleep(5)
        dump = [item for kind in kinds for item in await first.client.list(kind)]
        before = await volume_names(first)
    async with simulation(seed=1) as second:
        await apply_items(second.client, items_of(dump, "dump"), print)
        await asyncio.sleep(30)
        assert await volume_names(second) == before != {}
