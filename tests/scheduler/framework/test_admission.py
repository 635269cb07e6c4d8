"""The extension points that quota uses serve a user's plugin too."""

import asyncio
from dataclasses import replace

import pytest

from muster.inputs.cluster_config import parse_config
from muster.plugins import Admit, Amendment, GiveTurns, Offer, Review, Ticket, Wake
from muster_core.model.errors import BadInput
from scheduler.configuration import load_profiles
from tests.scheduler.framework.test_plugins import enabling, profiles
from tests.support import bound, condition, gang, pod, pods, simulated, simulation, slots


class OneShowAtATime(Admit):
    """Only one unit with the label `show` runs. A headliner evicts the show that is on."""

    name = "OneShowAtATime"
    reason = "StageTaken"
    wake_on = Wake.PODS

    def governs(self, unit, snapshot):
        return "show" in unit.pods[0].labels

    def offers(self, unit, snapshot, now_s):
        own = {pod.key for pod in unit.pods}
        on = [key for key, item in snapshot.placed.items() if "show" in item.pod.labels and key not in own]
        stamped = replace(unit, amendments=dict.fromkeys(own, Amendment({"example.com/on-stage": "true"})))
        if not on or unit.pods[0].labels["show"] == "headliner":
            yield Offer(stamped, dict.fromkeys(on, "the headliner"))

    def why_not(self, unit, snapshot, now_s):
        return "another show is on"


class ByNameWhenThree(GiveTurns):
    """Nobody gets a turn until three wait, and then they go by name."""

    name = "ByNameWhenThree"
    reason = "TooFew"

    def __init__(self, args):
        self.ready, self.open = set(), False

    def review(self, state, now_s):
        return Review()

    def join(self, entry, state):
        return Ticket("all", entry.key)

    def set_ready(self, key, ready):
        (self.ready.add if ready else self.ready.discard)(key)
        self.open |= len(self.ready) >= 3

    def leave(self, key):
        self.ready.discard(key)

    def has_turns(self):
        return self.open and bool(self.ready)

    def next_turns(self, busy, state, now_s):
        keys = [] if busy else [min(self.ready)]
        self.ready.difference_update(keys)
        return keys

    def why_waiting(self, key, state, now_s):
        return "" if self.open else "fewer than three wait"


async def told(sim, name):
    found = condition((await pods(sim))[name], "PodScheduled")
    return found["reason"], found["message"]


@simulated
async def test_a_plugin_admits_amends_and_evicts_but_only_for_a_unit_that_fits():
    async with simulation(scheduling=enabling(f"{__name__}:OneShowAtATime")) as sim:
        await sim.client.create(
            *slots(2), pod("a", labels={"show": ""}, priority=9), pod("b", labels={"show": ""})
        )
        await sim.client.create(*gang("too-large", 3, labels={"show": "headliner"}))
        await asyncio.sleep(2)
        assert list(await bound(sim)) == ["a"]
        assert (await pods(sim))["a"]["metadata"]["annotations"] == {"example.com/on-stage": "true"}
        assert await told(sim, "b") == ("StageTaken", "another show is on")
        await sim.client.create(*gang("star", 2, labels={"show": "headliner"}))
        await asyncio.sleep(2)
        assert list(await bound(sim)) == ["star-0", "star-1"]


@simulated
async def test_a_plugin_holds_units_back_and_orders_their_turns():
    async with simulation(scheduling=enabling(f"{__name__}:ByNameWhenThree")) as sim:
        await sim.client.create(*slots(2), pod("c"), pod("b"))
        await asyncio.sleep(2)
        assert await told(sim, "c") == ("TooFew", "fewer than three wait")
        await sim.client.create(pod("a"))
        await asyncio.sleep(2)
        assert sorted(await bound(sim)) == ["a", "b"]


def test_a_plugin_that_gives_turns_in_only_one_profile_is_refused():
    plugins = {"multiPoint": {"enabled": [{"name": f"{__name__}:ByNameWhenThree"}]}}
    both = profiles({"schedulerName": "default-scheduler"}, {"schedulerName": "second", "plugins": plugins})
    with pytest.raises(
        BadInput, match="all profiles share one queue, so they need the same giveTurns plugin"
    ):
        load_profiles(parse_config({"scheduling": both}, "test"))
