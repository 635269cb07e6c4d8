"""Results count GPUs of any vendor, and devices, and a replay can pack shares of a GPU."""

import json
from dataclasses import replace

import pytest

import muster
from muster.cli.replay import load_replay
from muster.experiments.traces.replay import replay
from muster_core.model.errors import BadInput
from tests.devices import device, device_class, from_template, resource_slice, template, wish

AMD, NVIDIA = "amd.com/gpu", "nvidia.com/gpu"


def usage(pools, gangs, **more):
    scenario = {"cluster": {"nodePools": pools}, "gangs": gangs, "duration": "2h"} | more
    results = muster.simulate(json.loads(json.dumps(scenario))).to_dict()["results"]["usage"]
    return results["resource"], round(results["resource_hours"], 2), round(results["utilisation"], 2)


def test_the_gpus_of_two_vendors_are_added_up():
    pools = [{"name": "a", "resources": {AMD: 4}}, {"name": "n", "resources": {NVIDIA: 4}}]
    gangs = [{"name": name[0], "size": 2, "requests": {name: 2}, "runFor": "1h"} for name in (AMD, NVIDIA)]
    assert usage(pools, gangs) == ("gpu", 8.0, 0.5)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("asked", "hours"), [({}, 4.0), ({"share": "250m"}, 1.0), ({"share": "0", "memory": "40Gi"}, 2.0)]
)
def test_devices_and_shares_of_them_count_as_gpus(asked, hours, check):
    pools = [
        {"name": "a", "resources": {AMD: 4}, "devices": {"shared": True, "capacity": {"memory": "80Gi"}}}
    ]
    made = template("t", wish(device_class="gpu.amd.com", capacity={"requests": asked}))
    spec = {"resourceClaims": from_template("t")["resourceClaims"]}
    gangs = [{"name": "g", "size": 4, "podSpec": spec, "runFor": "1h"}]
    assert usage(pools, gangs, manifests=[made], check=check) == ("gpu", hours, round(hours / 8, 2))


def plan_of(tmp_path, shares):
    rows = [f"p{index},1000,1024,1,{share},0,3600" for index, share in enumerate(shares)]
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time"
    (pods := tmp_path / "pods.csv").write_text("\n".join([header, *rows]))
    (nodes := tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu\nn,32000,65536,2\n")
    return load_replay(pods, str(nodes), None, 1.0, True)


def test_a_replay_rounds_shares_up_unless_it_is_to_pack_them(tmp_path):
    plan = plan_of(tmp_path, [600, 600, 500, 400, 400])
    rounded, packed = replay(plan), replay(replace(plan, gpu_shares=True))
    assert [round(job.wait_s / 3600) for job in rounded.jobs] == [0, 0, 1, 1, 2]
    assert [round(job.wait_s / 3600) for job in packed.jobs] == [0, 0, 1, 0, 0]
    assert [round(run.results["usage"]["resource_hours"], 2) for run in (rounded, packed)] == [5.0, 2.5]
    assert ["rounded up" in str(run.notes) for run in (rounded, packed)] == [True, False]
    assert packed.checker["ok"]
    assert packed.checker["counts"]["device allocations"] == 5


def test_packing_a_trace_without_shares_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has no job that takes a share"):
        replay(replace(plan_of(tmp_path, [1000]), gpu_shares=True))


@pytest.mark.parametrize(
    "counters", [{"memory": ("20Gi", "80Gi")}, {f"part-{n}": (int(not n), 1) for n in range(4)}]
)
def test_a_partition_counts_as_its_part_of_one_gpu(counters):
    taken, total = ({name: {"value": str(it[side])} for name, it in counters.items()} for side in (0, 1))
    parts = [
        device(name, fields={"consumesCounters": [{"counterSet": "gpu", "counters": amounts}]})
        for name, amounts in (("quarter", taken), ("whole", total))
    ]
    published = resource_slice("a-0", parts, sharedCounters=[{"name": "gpu", "counters": total}])
    spec = {"resourceClaims": from_template("t")["resourceClaims"]}
    gangs = [{"name": "g", "size": 1, "podSpec": spec, "runFor": "2h"}]
    assert usage([{"name": "a"}], gangs, manifests=[device_class(), published, template("t")]) == (
        "gpu",
        0.5,
        0.25,
    )
