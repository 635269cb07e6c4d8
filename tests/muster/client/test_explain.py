import asyncio
from random import Random

import pytest
from msgspec.structs import replace

from muster.checker.history import Ending, Header, history_lines, save_history
from muster.client.explain import explain, in_words
from muster.client.manifests import apply_items, read_items
from muster.experiments.explain import explain_history
from muster.inputs.cluster_config import load_config
from muster.runtime.simulation import Simulation
from muster_core.model.errors import BadInput
from tests.commands import refusal, succeeds
from tests.queues import flavor, queued, team
from tests.support import ROOT, bound, gang, node, pod, pod_group, simulated, simulation, slots


async def words(sim, target):
    return in_words(await explain(sim.transport, sim.config, target, "default"))


@simulated
async def test_the_readmes_gang_is_explained_by_its_group_or_its_job():
    async with simulation(nodePools=None) as sim:
        await apply_items(sim.client, read_items([ROOT / "examples/competing-gangs/gangs.yaml"]))
        await asyncio.sleep(5)
        headline, sections = await words(sim, "podgroup/vision")
        assert headline == "podgroup/vision in namespace default: unschedulable"
        assert sections["Would fit"] == ["4 now, of 10 needed"]
        attempt, caution = sections["Last attempt"]  # `finetune` has taken two nodes since.
        assert "6 scheduled" in attempt and "newer" in caution
        assert sections["Short"] == ["nvidia.com/gpu: needs 80 in total, 32 free, short by 48"]
        for target in ("job/vision", "jobs.batch/vision", "PG/vision"):
            assert (await words(sim, target))[1] == sections
        for target in ("podgroup/language", "podgroup/finetune"):
            assert (await words(sim, target))[0].endswith(": bound")
        with pytest.raises(BadInput, match='did you mean "vision"'):
            await words(sim, "podgroup/visoin")
        with pytest.raises(BadInput, match="cannot explain"):
            await words(sim, "node/gpu-0")


@simulated
async def test_a_job_without_a_group_is_explained_by_its_pods():
    template = {"spec": pod("", 2, restartPolicy="Never")["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": template}}
    async with simulation() as sim:
        await sim.client.create(node("n"), job)
        await asyncio.sleep(5)
        _, sections = await words(sim, "job/j")
        assert sections["Rejected by"] == ["NodeResourcesFit: 1 of 1 nodes"]


@simulated
async def test_a_group_that_is_large_finished_or_missing_says_so():
    async with simulation() as sim:
        await sim.client.create(*slots(23), *gang("wide", 23, run_for=10), pod("stray", group="absent"))
        await asyncio.sleep(5)
        assert (await words(sim, "podgroup/wide"))[1]["Nodes"][0].endswith(" and 3 more")
        assert (await words(sim, "pod/stray"))[1]["Members"][0].endswith("in absent, which does not exist")
        await asyncio.sleep(10)
        assert (await words(sim, "podgroup/wide"))[0].endswith(": succeeded")


def job(name, group=None, **spec):
    template = pod("", group=group, stop_takes=20, restartPolicy="Never")
    body = {"template": {"metadata": template["metadata"], "spec": template["spec"]}, "parallelism": 2}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": body | spec}


@simulated
async def test_a_suspended_job_is_called_suspended_however_it_is_asked_about():
    async with simulation() as sim:
        await sim.client.create(*slots(2), job("idle", suspend=True), pod_group("g", 2), job("train", "g"))
        await asyncio.sleep(5)
        await sim.client.patch("jobs.batch", "train", {"spec": {"suspend": True}})
        await asyncio.sleep(5)
        _, sections = await words(sim, "job/train")
        assert sections["Nodes"] == ["n0 (1), n1 (1)"]
        assert sections["Members"][0].endswith("; 2 terminating or failed do not count")
        for wait_s in (0, 30):
            await asyncio.sleep(wait_s)
            for target in ("job/idle", "job/train", "podgroup/g"):
                headline, sections = await words(sim, target)
                assert headline.endswith(": suspended") and "is suspended" in sections["Why"][0]
        with pytest.raises(BadInput, match=r'no "job/trian" in namespace "default"; did you mean "train"'):
            await words(sim, "job/trian")


@simulated
async def test_a_gang_that_runs_is_not_called_unschedulable_for_its_extra_pods():
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("elastic", 3, min_count=2))
        await asyncio.sleep(5)
        headline, _ = await words(sim, "podgroup/elastic")
        assert headline.endswith(": partly bound, and the other pods are unschedulable")


@simulated
async def test_a_victim_names_its_preemptor_after_its_pods_are_gone():
    async with simulation() as sim:
        await sim.client.create(*slots(5), *gang("low", 2), job("batch"), pod("lone"))
        await asyncio.sleep(5)
        await sim.client.create(*gang("urgent", 5, priority=10))
        await asyncio.sleep(40)
        by = "podgroup default/urgent, at 2026-01-01T00:00:05Z"
        for target, count in (("podgroup/low", ": 2 pods"), ("job/batch", ": 2 pods"), ("pod/lone", "")):
            assert (await words(sim, target))[1]["Preempted by"] == [by + count]
        assert (await words(sim, "podgroup/low"))[0].endswith(": evicted")
        _, sections = await words(sim, "podgroup/urgent")
        assert len(sections["Preemption"]) == 5 and "Preempted by" not in sections


async def scores(sim, name):
    return (await explain(sim.transport, sim.config, f"pod/{name}", "default"))["scores"]


def totals(found):
    return [(one["node"], one["total"]) for one in found["nodes"]]


@simulated
async def test_a_bound_pods_scores_are_those_of_its_binding_whatever_came_and_went_since():
    async with simulation() as sim:
        nodes = [node("small", cpu=10), node("large", cpu=100), node("busy", cpu=200), node("tiny", cpu=1)]
        await sim.client.create(*nodes, pod("hog", 0, cpu=150, nodeName="busy"), pod("p", 0, cpu=5))
        await asyncio.sleep(1)
        before = await scores(sim, "p")
        # The mean of the CPU's free share and the memory's, which is 99.
        fit = {one["node"]: one["plugins"]["NodeResourcesFit"] for one in before["nodes"]}
        assert list(fit.items()) == [("large", 97), ("small", 74), ("busy", 60)]
        assert (before["feasible"], before["considered"], before["asOf"]) == (3, 4, "binding")
        await sim.client.delete("pods", "hog")
        await sim.client.create(pod("later", 0, cpu=90, nodeName="large"), node("new", cpu=500))
        await asyncio.sleep(1)
        assert await scores(sim, "p") == before
        assert "no scheduler chose" in (await words(sim, "pod/later"))[1]["Why"][0]

        sim.component("apiserver").store.compact()
        now = await scores(sim, "p")
        assert now["asOf"] == "now" and [name for name, _ in totals(now)][:2] == ["large", "new"]
        assert "not as it was when it was bound" in (await words(sim, "pod/p"))[1]["Scores"][0]


@simulated
async def test_every_pods_own_node_has_the_top_score_live_and_in_the_history(tmp_path):
    random, rack = Random(1), "cortex/topology-rack"
    spread = {"maxSkew": 1, "topologyKey": rack, "whenUnsatisfiable": "ScheduleAnyway"}
    spread |= {"labelSelector": {"matchLabels": {"app": "web"}}}
    async with simulation(apiServer={"history": True}) as sim:
        sizes = [random.randint(20, 90) for _ in range(9)]
        await sim.client.create(
            *(node(f"n{n}", 4, cpu=sizes[n], labels={rack: f"r{n % 3}"}) for n in range(9))
        )
        for wave in range(4):
            web = {"labels": {"app": "web"}, "topologySpreadConstraints": [spread]}
            await sim.client.create(
                *gang(f"g{wave}", 3, cpu=random.randint(2, 9), topology=rack),
                *(pod(f"web{wave}{n}", 0, cpu=random.randint(1, 9), run_for=3, **web) for n in range(3)),
            )
            await asyncio.sleep(2.4)
        path = saved_history(sim, tmp_path)
        placed = await bound(sim)
        assert len(placed) == 24
        for name, node_name in placed.items():
            live = await scores(sim, name)
            assert totals(live)[0] == (node_name, max(total for _, total in totals(live))), name
            assert live["considered"] == (3 if name.startswith("g") else 9)
            assert explain_history(path, None, f"pod/{name}", "default")["scores"]["nodes"] == live["nodes"]


@simulated
async def test_a_queued_pod_is_compared_within_its_flavor_and_a_history_tells_quota_from_room(tmp_path):
    async with simulation(apiServer={"history": True}) as sim:
        nodes = node("old", 4, cpu=10, labels={"age": "old"}), node("new", 4, cpu=100)
        await sim.client.create(*nodes, flavor(nodeLabels={"age": "old"}), *team("a", 1))
        await sim.client.create(queued(pod("runs"), "a"), queued(pod("waits"), "a"))
        await asyncio.sleep(5)
        path = saved_history(sim, tmp_path)
        for found in (
            await scores(sim, "runs"),
            explain_history(path, None, "pod/runs", "default")["scores"],
        ):
            assert [name for name, _ in totals(found)] == ["old"]
        assert "over quota by 1" in explain_history(path, None, "pod/waits", "default")["message"]


def saved_history(sim, folder):
    lines = history_lines(Header(config=sim.config), (), (), sim.disk.history, Ending(time=0))
    save_history(folder / "history.jsonl", lines)
    return folder / "history.jsonl"


@simulated
async def test_a_history_is_explained_as_it_stood_at_the_given_time(tmp_path):
    async with simulation(apiServer={"history": True}) as sim:
        await sim.client.create(*slots(2), *gang("low", 2, stop_takes=10))
        await asyncio.sleep(5)
        await sim.client.create(*gang("urgent", 2, priority=10))
        await asyncio.sleep(30)
        path = saved_history(sim, tmp_path)

    def at(time, target):
        return in_words(explain_history(path, time, target, "default"))

    states = [at(time, "podgroup/low")[0].split(": ")[1] for time in ("2s", "2026-01-01T00:00:08Z", None)]
    assert states == ["bound", "terminating", "evicted"]
    assert at(None, "pod/low-0")[1]["Preempted by"] == ["podgroup default/urgent, at 2026-01-01T00:00:05Z"]
    _, waiting = at("8s", "podgroup/urgent")
    assert waiting["Would fit"] == ["0 now, of 2 needed"] and len(waiting["Preemption"]) == 2
    assert waiting["At"] == ["2026-01-01T00:00:08Z, 8s into the history"]
    assert "nominated node" in at(None, "pod/urgent-0")[1]["Scores"][-1]
    with pytest.raises(BadInput, match=r"there is no .*its writes run from 5"):
        at("2s", "podgroup/urgent")
    for time in ("noon", "2026-01-01T00:00:08", "2020-01-01T00:00:00Z"):
        with pytest.raises(BadInput, match="--at"):
            at(time, "podgroup/low")


@simulated
async def test_a_history_does_not_get_to_run_the_plugin_that_it_names(tmp_path):
    config = load_config(ROOT / "examples/plugin/cluster.yaml")
    config = replace(config, api_server=replace(config.api_server, history=True))
    async with Simulation(config) as sim:
        await sim.client.create(pod("p", 0))
        await asyncio.sleep(1)
        path = saved_history(sim, tmp_path)
    with pytest.raises(BadInput, match="--config"):
        explain_history(path, None, "pod/p", "default")
    assert explain_history(path, None, "pod/p", "default", config)["scores"]["fits"]


def test_the_command_explains_the_history_of_a_run(tmp_path):
    history = tmp_path / "run.jsonl.gz"
    succeeds("run", ROOT / "examples/preemption/walkthrough/scenario.yaml", "--sim", "--history", history)
    assert "Preempted by  podgroup default/urgent" in succeeds("explain", "pod/batch", "--history", history)
    assert "NodeResourcesFit" in succeeds("explain", "pod/batch", "--history", history, "--at", "1s")
    assert "give --history too" in refusal("explain", "pod/batch", "--at", "1s")
    assert "give one" in refusal("explain", "pod/batch", "--history", history, "--state", tmp_path)
