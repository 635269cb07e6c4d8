import json

import pytest

from muster.client.manifests import PartlyApplied, apply_items, items_of
from muster.experiments.scenario.loading import parse_scenario
from muster.experiments.scenario.runner import simulate
from muster_core.model.errors import BadInput
from tests.apiserver_stub.custom.widgets import ANYTHING, definition, version, widget, widgets
from tests.support import simulated, simulation

WIDGETS = "widgets.example.com"


def items(*manifests):
    return items_of(list(manifests), "file")


@simulated
async def test_a_file_may_hold_objects_before_their_definition():
    access = {"apiVersion": "example.com/v1", "kind": "AccessList", "metadata": {"name": "l"}, "spec": {}}
    ruled = version(schema=ANYTHING | {"x-kubernetes-validations": [{"rule": "true"}]})
    given = items(widget("a"), access, widgets(), definition("AccessList", ruled, scope="Cluster"))
    async with simulation(schedulers=0) as sim:
        warnings = []
        outcomes = await apply_items(sim.client, given, warnings.append)
        assert outcomes[2:] == [("widget.example.com/a", "created"), ("accesslist.example.com/l", "created")]
        assert ["CEL rules" in line for line in warnings] == [True]
        assert list(await sim.client.list_json("accesslists.example.com")) == ["l"]


@simulated
async def test_a_later_file_finds_the_definition_in_the_cluster():
    async with simulation(schedulers=0) as sim:
        with pytest.raises(PartlyApplied, match="install its CustomResourceDefinition"):
            await apply_items(sim.client, items(widget("a")))
        await apply_items(sim.client, items(widgets()))
        for size, outcome in [(2, "created"), (2, "unchanged"), (3, "configured")]:
            assert (await apply_items(sim.client, items(widget("a", size=size))))[0][1] == outcome
        assert (await apply_items(sim.client, items(widgets())))[0][1] == "unchanged"
        with pytest.raises(BadInput, match=r'unknown field "spec\.colour"'):
            await apply_items(sim.client, items(widget("a", colour="red")))


@simulated
async def test_a_dump_s_custom_objects_keep_their_status_and_owners():
    reference = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "a", "uid": "1"}
    dump = items(
        widget("b", {"uid": "2", "ownerReferences": [reference]}),
        widget("a", {"uid": "1"}) | {"status": {"phase": "Made"}},
        widgets() | {"metadata": {"name": WIDGETS, "uid": "3"}, "status": {"storedVersions": ["v0"]}},
    )
    async with simulation(schedulers=0) as sim:
        await apply_items(sim.client, dump)
        owner, dependent = await sim.client.list(WIDGETS)
        assert owner["status"] == {"phase": "Made"}
        assert dependent["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]


@pytest.mark.parametrize("in_file", [False, True])
def test_a_scenario_applies_patches_and_deletes_custom_objects(tmp_path, in_file):
    (path := tmp_path / "widgets.json").write_text(json.dumps(widgets()))
    given = {
        "cluster": {"nodePools": []},
        "manifests": [str(path) if in_file else widgets(), widget("a")],
        "timeline": [
            {"at": "1s", "patch": [{"object": "wd/a", "merge": {"spec": {"size": 2}}}]},
            {"at": "2s", "delete": ["widget/a"]},
        ],
    }
    result = simulate(parse_scenario(given, "test"))
    assert (result.refusals, result.verdict.ok) == ([], True)
    writes = [line for line in map(json.loads, result.history) if line.get("resource") == WIDGETS]
    assert [(line["verb"], line["object"]["spec"]["size"]) for line in writes if "object" in line] == [
        ("create", 1),
        ("update", 2),
        ("delete", 2),
    ]
