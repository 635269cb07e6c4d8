from muster_core.model.pod import Pod
from scheduler.framework import PreEnqueue


class SchedulingGates(PreEnqueue):
    """Keeps a pod out of the queue until its scheduling gates are removed."""

    name = "SchedulingGates"

    def pre_enqueue(self, pod: Pod) -> str | None:
        return f"waiting for scheduling gates: [{' '.join(pod.shape.gates)}]" if pod.shape.gates else None
