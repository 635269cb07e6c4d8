"""Each race reaches the guard that it aims at, and the guard keeps it from doing harm."""

import pytest

from muster.experiments.scenario.format import Scenario
from muster.fuzz.dice import Dice
from muster.fuzz.races import commits, quota, wake_ups
from muster.fuzz.stage import Stage
from muster.fuzz.trial import GUARDS, run_trial
from muster_core.config import ClusterConfig, Duration, FeatureGates

PER_POD = {"feature_gates": FeatureGates(atomic_gang_bind=False)}
TWO_SCHEDULERS = {"schedulers": 2}
# guard: a race that aims at it, and the settings that the race needs
RACES = {
    "node changed": (commits.node_changes, {}),
    "room": (commits.room_is_taken, {}),
    "ports": (commits.port_is_taken, {}),
    "pod rules": (commits.rival_is_repelled, {}),
    "pod gone": (commits.pod_is_made_again, {}),
    "pod changed": (commits.pod_is_relabelled, {}),
    "dependency": (commits.leader_is_refused, {}),
    "snapshot too old": (commits.api_server_forgets, {}),
    "group changed": (commits.minimum_is_raised, {}),
    "minimum": (commits.member_is_lost, {}),
    "group taken": (commits.member_lands_elsewhere, {}),
    "broken tree": (commits.parent_is_deleted, {}),
    "needless rollback": (commits.last_bind_overtakes_rollback, PER_POD),
    "node taken": (commits.victims_node_is_taken, {}),
    "whole disruption": (commits.victims_group_grows, {}),
    "victim moved": (commits.victim_is_not_bound_yet, PER_POD),
    "node nominated": (commits.node_is_nominated, TWO_SCHEDULERS),
    "quota": (quota.quota_is_lowered, {}),
    "fenced": (commits.scheduler_comes_back, TWO_SCHEDULERS),
    "event in flight": (wake_ups.obstacle_goes_during_the_attempt, {}),
    "forgotten assumption": (wake_ups.obstacle_was_only_assumed, {}),
}


def test_every_guard_that_a_correct_scheduler_can_hit_has_a_race():
    # Priorities never change, so only a scheduler with a bug asks for a victim of too high a priority.
    # No built-in plugin makes claims.
    assert set(GUARDS) - set(RACES) == {"victim priority", "claim"}


@pytest.mark.parametrize("guard", RACES)
def test_a_race_hits_its_guard(guard):
    race, settings = RACES[guard]
    config = ClusterConfig(node_pools=[], node_agents=1, **settings)

    def hits(seed):
        race(stage := Stage(Dice(seed), config, "race", 0))
        steps = sorted(stage.steps, key=lambda step: step.at)
        trial = run_trial(Scenario(cluster=config, timeline=steps, quiet_for=Duration(45)))
        assert not trial.failure, trial.details
        return trial.counts[f"guard {guard}"]

    assert any(map(hits, range(5)))
