from muster_core.model.shape import Shape
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import PreFilter, Reads, Unit, Wake


class Unmodelled(PreFilter):
    """Keeps a group waiting that asks for something which Muster does not model."""

    name = "Unmodelled"
    reads = Reads.NODES
    ignores_pod_rules = True
    wake_on = Wake(0)

    def may_reject(self, shape: Shape) -> bool:
        return False

    def pre_filter_unit(self, unit: Unit, snapshot: Snapshot) -> str | None:
        if unit.group is None:
            return None
        for below in unit.walk():
            if below.group and below.group.unmodelled:
                return f"the group needs {below.group.unmodelled}, which Muster does not model"
        return None
