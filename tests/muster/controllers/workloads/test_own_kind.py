import pytest

from muster.cluster_config import parse_config
from muster_core.model.errors import BadInput
from muster_core.rpc import operations
from tests.muster.controllers.workloads.samples import end, running, template
from tests.support import ROOT, bound, condition, node, pods, simulated, simulation, slots

SWEEPS = "sweeps.example.com"
READERS = {"readers": [f"{ROOT}/examples/workloads/sweep.py:Sweep"]}
SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": SWEEPS},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "sweeps", "kind": "Sweep"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": SCHEMA, "subresources": {"status": {}}}
        ],
    },
}


async def submit(sim, name, **spec):
    sweep = {"apiVersion": "example.com/v1", "kind": "Sweep", "metadata": {"name": name}, "spec": spec}
    await sim.client.write([operations.apply(sweep, SWEEPS)])


@simulated
async def test_one_file_makes_a_custom_kind_a_gang():
    async with simulation(controllers=READERS) as sim:
        await sim.client.create(DEFINITION, *slots(2))
        await submit(sim, "s", trials=2, template=template())
        await running(sim)
        assert (sorted(await pods(sim)), await bound(sim)) == (["s-driver-0", "s-trial-0", "s-trial-1"], {})
        await sim.client.create(node("last"))
        assert len(await running(sim, 15)) == 3
        await end(sim, "s-driver-0", "Succeeded")
        assert await running(sim) == {}
        assert (await sim.client.get(SWEEPS, "default/s"))["status"]["phase"] == "Done"


@pytest.mark.parametrize(
    ("spec", "cause"), [({}, "KeyError: 'trials'"), ({"trials": 10**6}, "more than the limit")]
)
@simulated
async def test_a_workload_that_cannot_be_read_says_why_and_harms_no_other(spec, cause):
    async with simulation(controllers=READERS) as sim:
        await sim.client.create(DEFINITION, *slots(2))
        await submit(sim, "bad", template=template(), **spec)
        await submit(sim, "good", trials=1, template=template())
        assert sorted(await running(sim)) == ["good-driver-0", "good-trial-0"]
        assert cause in condition(await sim.client.get(SWEEPS, "default/bad"), "ReplicaFailure")["message"]


@pytest.mark.parametrize(
    "name", ["missing.py:Sweep", "Sweep", "pathlib:Path", "muster.controllers.workloads.readers.ray:RayJob"]
)
def test_a_bad_reader_is_refused_with_the_settings(name):
    with pytest.raises(BadInput, match=r"controllers.readers\[0\]"):
        parse_config({"controllers": {"readers": [name]}}, "cluster.yaml")
