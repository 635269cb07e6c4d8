"""Kueue's own example workloads, unchanged."""

import re

import pytest

from muster.client.manifests import read_items
from tests.devices import allocated
from tests.muster.controllers.workloads.samples import running
from tests.support import bound, node, pods, shared_data, simulated, simulation

GENERATED = "[bcdfghjklmnpqrstvwxz2456789]{5}"
DOMAINS = {f"cloud.provider.com/topology-{level}": "one" for level in ("block", "rack")}
LEADERS_AND_WORKERS = {r"nginx-leaderworkerset-[01]": 2, r"nginx-leaderworkerset-[01]-[12]": 4}
# By file: how many pods have each form of name, where * is a generated ending; then the size of a gang.
EXAMPLES = {
    "kueue-pod-group": ({r"sample-(leader|worker)-*": 2}, 2),
    "ray-cluster-sample": (
        {"raycluster-complete-head-*": 1, "raycluster-complete-small-group-worker-*": 1},
        2,
    ),
    "ray-job-sample": (
        {"rayjob-sample-*-head-*": 1, "rayjob-sample-*-small-group-worker-*": 1, "rayjob-sample-*": 1},
        2,
    ),
    "sample-deployment": ({"nginx-deployment-**-*": 3}, 0),
    "sample-dra-rct-job": ({"sample-dra-rct-job-*-*": 1}, 0),
    "sample-job": ({"sample-job-*-*": 3}, 0),
    "sample-job-partial-admission": ({"sample-job-partial-admission-*": 20}, 0),
    "sample-job-preferred": ({"tas-sample-preferred*-[0-9]+-*": 40}, 40),
    "sample-job-required": ({"tas-sample-required*-[0-9]-*": 10}, 10),
    "sample-jobset": ({"sleep-job-*-workers-0-0-*": 1, "sleep-job-*-driver-0-0-*": 1}, 2),
    "sample-jobset-tas-combined": ({"jobset-tas-combined-workers-0-[0-7]-*": 8}, 8),
    "sample-leaderworkerset": (LEADERS_AND_WORKERS, 3),
    "sample-leaderworkerset-tas": (LEADERS_AND_WORKERS, 3),
    "sample-mpijob": ({"pi-launcher-*": 1, "pi-worker-[01]": 2}, 3),
    "sample-pytorchjob": ({"pytorch-simple-master-0": 1, "pytorch-simple-worker-0": 1}, 2),
    "sample-statefulset": ({"nginx-statefulset-[012]": 3}, 0),
}


async def apply(sim, example, room):
    made = node("n", 8, labels=DOMAINS)
    made["status"]["allocatable"]["pods"] = str(room)
    items = read_items([shared_data(f"kueue/examples/{example}.yaml")])
    await sim.client.create(made, *(item.manifest for item in items))


@pytest.mark.parametrize("example", EXAMPLES)
@simulated
async def test_an_example_makes_its_pods(example):
    async with simulation() as sim:
        await apply(sim, example, 100)
        up, names, wanted = await running(sim), await pods(sim), EXAMPLES[example][0]
        found = {
            form: sum(bool(re.fullmatch(form.replace("*", GENERATED), name)) for name in names)
            for form in wanted
        }
        assert (found, len(names)) == (wanted, sum(wanted.values())), list(names)
        assert len(up) == (0 if "dra" in example else len(names))  # The node has no device.


@simulated
async def test_the_example_with_a_claim_template_runs_on_a_pool_with_devices():
    pool = {"name": "gpu", "resources": {"nvidia.com/gpu": 2}, "devices": {"driver": "gpu.example.com"}}
    async with simulation(nodePools=[pool]) as sim:
        items = read_items([shared_data("kueue/examples/sample-dra-rct-job.yaml")])
        await sim.client.create(*(item.manifest for item in items))
        [name] = await running(sim)
        assert await allocated(sim) == {name: ["gpu-0/gpu-0"]}


@pytest.mark.parametrize("example", [name for name, (_, size) in EXAMPLES.items() if size])
@simulated
async def test_no_pod_of_a_gang_is_bound_where_one_lacks_room(example):
    async with simulation() as sim:
        await apply(sim, example, EXAMPLES[example][1] - 1)
        await running(sim)
        assert len(await pods(sim)) >= EXAMPLES[example][1]
        assert await bound(sim) == {}
