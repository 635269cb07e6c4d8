"""Plans whose quota is gone by the time that they reach the API server."""

from muster.fuzz.queue_stage import flavor, queued, quota, team
from muster.fuzz.stage import Stage

_QUOTA_CPU = 4


def quota_is_lowered(stage: Stage) -> None:
    queue, local = team(stage, "a", _QUOTA_CPU)
    stage.set_up(stage.node(), flavor(stage), queue, local)
    on_its_way_s = stage.hold_plan()
    stage.apply(0, *queued(stage, "a", *stage.work(_QUOTA_CPU)))
    stage.patch(on_its_way_s, queue, {"spec": quota(stage, _QUOTA_CPU - 1)})


def quota_is_taken(stage: Stage) -> None:
    """By another scheduler's plan. That gets a turn, as the queue counts only the gang's minimum."""
    stage.set_up(stage.node(), flavor(stage), *team(stage, "a", _QUOTA_CPU))
    on_its_way_s = stage.hold_plan()
    members = (stage.pod(f"member-{index}", group="gang") for index in range(_QUOTA_CPU))
    stage.apply(0, *queued(stage, "a", stage.group("gang", 1), *members))
    stage.apply(on_its_way_s, *queued(stage, "a", stage.pod("rival")))
