"""From a seed to a scenario: settings, load and faults."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.experiments.scenario.format import Scenario, Step
from muster.fuzz.contests import contests
from muster.fuzz.devices import DeviceLoad, has_devices
from muster.fuzz.dice import Dice
from muster.fuzz.faults import random_fault, steady_latency
from muster.fuzz.full_cluster import FullCluster
from muster.fuzz.growing_pools import gang_arrivals, growing_pools, has_growing_pools
from muster.fuzz.load import Load
from muster.fuzz.quota_contests import quota_contests
from muster.fuzz.races import races
from muster.fuzz.races.devices import device_stories
from muster.fuzz.settings import gangs_may_never_rest, random_settings
from muster.fuzz.stage import Stage
from muster.fuzz.teams import Teams, has_queues, quota_settings
from muster.fuzz.volumes import VolumeLoad, has_volumes, volume_race
from muster_core.config import ClusterConfig, Duration, VolumeSettings
from muster_core.model.resources import Manifest
from muster_core.rpc.faults import Delay
from muster_core.rpc.transport import APISERVER, CONTROLLERS

_SPAN_S = 50  # within which work arrives
# Longer than any limit in the settings, with the time that the checker allows on top.
_QUIET_S = 45
_RESTLESS_S = 90  # how long gangs that may never rest are left to try
_STAGES = 5  # in a seed of races, or of contests
_BETWEEN_CONTESTS_S = 9
_BETWEEN_RACES_S = 60  # enough for the checker to judge one before the next can hide its outcome


@dataclass
class _Draft:
    config: ClusterConfig
    manifests: list[Manifest] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    gang_work: list[str] = field(default_factory=list)  # the addresses of gangs' pods, and of their makers


def generate(seed: int) -> Scenario:
    dice = Dice(seed)
    story = dice.choices([_varied_work, _full_cluster, _only_races, _contests], [38, 27, 15, 20])[0]
    story = _growing_pools if has_growing_pools(seed) else story
    if has_devices(seed):
        story = _devices
    elif has_volumes(seed):
        story = _volumes
    elif has_queues(seed):
        story = _teams
    draft = story(dice)
    steps = sorted(draft.steps, key=lambda step: (step.at, step.fault is None))
    end_s = max(step.at + ((step.fault and step.fault.duration) or 0) for step in steps) + 5
    if gangs_may_never_rest(draft.config) and draft.gang_work:
        # Their owners give up in the end, so that every run has an ending to judge.
        steps.append(Step(at=Duration(end_s), heal=True))
        end_s += _RESTLESS_S
        steps.append(Step(at=Duration(end_s), delete=draft.gang_work))
    return Scenario(
        name=f"fuzz-{seed}",
        seed=seed,
        cluster=draft.config,
        manifests=list(draft.manifests),
        timeline=steps,
        duration=Duration(end_s),
        quiet_for=Duration(_QUIET_S),
    )


def _varied_work(dice: Dice) -> _Draft:
    """Every dialect and placement rule on an empty cluster, under any gates, with many faults."""
    config, load = random_settings(dice, usual=False), Load(dice, _SPAN_S)
    draft = _Draft(config, load.manifests, load.steps, list(load.gang_work))
    lasting = [name for name in load.node_names if name not in load.deleted_nodes]
    _add_faults(dice, draft, dice.one_of(0, 1, 2, 3, 4, 6), lasting)
    if dice.chance(0.35):
        draft.steps.append(Step(at=Duration(0), fault=steady_latency(dice, _SPAN_S + 20)))
    if dice.chance(0.25):
        _add_stages(draft, races(dice, config, [load.moment()]))
    return draft


def _full_cluster(dice: Dice) -> _Draft:
    """Mostly without faults, since a fault excuses the scheduler from much of its policy for a while."""
    config, load = random_settings(dice, usual=True), FullCluster(dice, _SPAN_S)
    draft = _Draft(config, load.manifests, load.steps)
    _add_faults(dice, draft, dice.one_of(0, 0, 0, 0, 1, 1, 3), load.node_names)
    if dice.chance(0.1):
        draft.steps.append(Step(at=Duration(0), fault=steady_latency(dice, _SPAN_S + 20)))
    return draft


def _only_races(dice: Dice) -> _Draft:
    draft = _Draft(random_settings(dice, usual=dice.chance(0.6)))
    _add_stages(draft, races(dice, draft.config, [index * _BETWEEN_RACES_S for index in range(_STAGES)]))
    return draft


def _contests(dice: Dice) -> _Draft:
    # Where schedulers race, the checker must allow nearly any order.
    config = replace(random_settings(dice, usual=True), schedulers=dice.one_of(1, 1, 1, 2))
    if dice.chance(0.3):  # Leave to reserve brings one more attempt, which would hide a lost wake-up.
        config = replace(config, scheduling=replace(config.scheduling, reserve_after=None))
    draft = _Draft(config)
    _add_stages(
        draft, contests(dice, draft.config, [index * _BETWEEN_CONTESTS_S for index in range(_STAGES)])
    )
    return draft


def _teams(dice: Dice) -> _Draft:
    config = replace(random_settings(dice, usual=True), quota=quota_settings(dice))
    if dice.chance(0.3):
        draft, times_s = _Draft(config), [float(index * _BETWEEN_CONTESTS_S) for index in range(_STAGES)]
        _add_stages(draft, quota_contests(dice, config, times_s))
        return draft
    load = Teams(dice, _SPAN_S)
    draft = _Draft(config, load.manifests, load.steps)
    _add_faults(dice, draft, dice.one_of(0, 0, 0, 1, 1, 3), load.node_names)
    if dice.chance(0.2):
        draft.steps.append(Step(at=Duration(0), fault=steady_latency(dice, _SPAN_S + 20)))
    return draft


def _growing_pools(dice: Dice) -> _Draft:
    config = replace(random_settings(dice, usual=True), node_pools=growing_pools(dice))
    draft = _Draft(config, steps=gang_arrivals(dice, _SPAN_S))
    _add_faults(dice, draft, dice.one_of(0, 0, 1, 3), ["fixed-0"])
    if dice.chance(0.6):  # so that pods are bound between the autoscaler's decisions and its writes
        slow = Delay(source=CONTROLLERS, target=APISERVER, delay=Duration(2), duration=Duration(_SPAN_S))
        draft.steps.append(Step(at=Duration(0), fault=dice.one_of(slow, slow, steady_latency(dice, _SPAN_S))))
    return draft


def _volumes(dice: Dice) -> _Draft:
    settings = VolumeSettings(provision_takes=Duration(dice.one_of(0, 1, 1, 8)))
    config = replace(random_settings(dice, usual=dice.chance(0.6)), volumes=settings)
    load = VolumeLoad(dice, _SPAN_S)
    draft = _Draft(config, load.manifests, load.steps, load.gang_work)
    _add_faults(dice, draft, dice.one_of(0, 0, 0, 1, 1, 3), load.node_names)
    if dice.chance(0.3):
        draft.steps.append(Step(at=Duration(0), fault=steady_latency(dice, _SPAN_S + 20)))
    if dice.chance(0.8):
        _add_stages(draft, [volume_race(dice, config, _SPAN_S + _BETWEEN_RACES_S)])
    return draft


def _devices(dice: Dice) -> _Draft:
    config, load = random_settings(dice, usual=dice.chance(0.7)), DeviceLoad(dice, _SPAN_S)
    draft = _Draft(config, load.manifests, load.steps, load.gang_work)
    _add_faults(dice, draft, dice.one_of(0, 0, 0, 1, 1, 3), load.node_names)
    _add_stages(draft, device_stories(dice, config, _SPAN_S + _BETWEEN_RACES_S))
    if dice.chance(0.35):
        draft.steps.append(Step(at=Duration(0), fault=steady_latency(dice, _SPAN_S + 20)))
    return draft


def _add_faults(dice: Dice, draft: _Draft, count: int, nodes: list[str]) -> None:
    arrivals = [step.at for step in draft.steps]
    for _ in range(count):
        # Mostly just before something arrives, so that there is work under way to break.
        before_s = max(0, dice.choice(arrivals) - dice.one_of(0, 0, 0.5, 2))
        at_s = before_s if dice.chance(0.7) else dice.randrange(_SPAN_S)
        draft.steps.append(Step(at=Duration(round(at_s, 3)), fault=random_fault(dice, draft.config, nodes)))


def _add_stages(draft: _Draft, stages: list[Stage]) -> None:
    for stage in stages:
        draft.steps += stage.steps
        draft.gang_work += stage.gang_work
