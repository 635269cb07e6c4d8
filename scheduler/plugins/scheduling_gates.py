from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from scheduler.framework import PreEnqueue


class SchedulingGates(PreEnqueue):
    """Keeps a pod out of the queue until its scheduling gates are removed."""

    name = "SchedulingGates"

    def may_gate(self, shape: Shape) -> bool:
        return bool(shape.gates)

    def pre_enqueue(self, pod: Pod) -> str | None:
        return f"waiting for scheduling gates: [{' '.join(pod.shape.gates)}]" if pod.shape.gates else None
