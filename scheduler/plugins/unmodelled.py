from muster_core.model.pod import Pod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import PreFilter
from scheduler.framework.wake import Wake


class Unmodelled(PreFilter):
    """Stands in for the volume and DRA plugins, so that no pod is placed as if it needed neither."""

    name = "Unmodelled"
    wake_on = Wake(0)

    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        needs = pod.shape.unmodelled
        return f"the pod needs {needs}, which Muster does not model" if needs else None
