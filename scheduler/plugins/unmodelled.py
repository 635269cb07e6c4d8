from muster_core.model.pod import Pod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import PreFilter, Reads, Unit, Wake


class Unmodelled(PreFilter):
    """Stands in for the DRA plugin, so that no pod is placed as if it needed no device."""

    name = "Unmodelled"
    reads = Reads.NODES
    wake_on = Wake(0)

    def pre_filter_unit(self, unit: Unit, snapshot: Snapshot) -> str | None:
        if unit.group is None:
            return None
        for below in unit.walk():
            if below.group and below.group.unmodelled:
                return f"the group needs {below.group.unmodelled}, which Muster does not model"
        return None

    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        needs = pod.shape.unmodelled
        return f"the pod needs {needs}, which Muster does not model" if needs else None
