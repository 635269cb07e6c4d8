"""Plans whose quota is gone by the time that they reach the API server."""

from muster.fuzz.dice import Dice
from muster.fuzz.objects import manifest_of
from muster.fuzz.stage import Stage
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.dialects.kueue import QUEUE_NAME
from muster_core.model.resources import Manifest

_QUOTA_CPU = 4


def quota_race(dice: Dice, config: ClusterConfig, at_s: float) -> Stage:
    race = quota_is_taken if config.schedulers > 1 and dice.chance(0.5) else quota_is_lowered
    race(stage := Stage(dice, config, "race", at_s))
    return stage


def _quota(stage: Stage, cpu: int) -> Manifest:
    flavor = {"name": stage.name("flavor"), "resources": [{"name": "cpu", "nominalQuota": cpu}]}
    return {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}


def _set_up(stage: Stage) -> Manifest:
    """Returns the ClusterQueue."""
    name, spec = stage.name("queue"), _quota(stage, _QUOTA_CPU) | {"namespaceSelector": {}}
    queue = manifest_of(resources.CLUSTER_QUEUES, name, spec=spec)
    local = manifest_of(resources.LOCAL_QUEUES, name, "default", spec={"clusterQueue": name})
    stage.set_up(stage.node(), manifest_of(resources.RESOURCE_FLAVORS, stage.name("flavor")), queue, local)
    return queue


def _queued(stage: Stage, *manifests: Manifest) -> list[Manifest]:
    for manifest in manifests:
        manifest["metadata"].setdefault("labels", {})[QUEUE_NAME] = stage.name("queue")
    return list(manifests)


def quota_is_lowered(stage: Stage) -> None:
    queue, on_its_way_s = _set_up(stage), stage.hold_plan()
    stage.apply(0, *_queued(stage, *stage.work(_QUOTA_CPU)))
    stage.patch(on_its_way_s, queue, {"spec": _quota(stage, _QUOTA_CPU - 1)})


def quota_is_taken(stage: Stage) -> None:
    """By another scheduler's plan."""
    _set_up(stage)
    on_its_way_s = stage.hold_plan()
    stage.apply(0, *_queued(stage, *stage.work(_QUOTA_CPU)))
    stage.apply(on_its_way_s, *_queued(stage, stage.pod("rival")))
