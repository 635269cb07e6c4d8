"""The status bodies that kubelets report. Pods that change in the same second share one."""

from functools import lru_cache

import msgspec

from muster_core.model.resources import Manifest

NODE_READY: Manifest = {
    "conditions": [
        {
            "type": "Ready",
            "status": "True",
            "reason": "KubeletReady",
            "message": "kubelet is posting ready status",
        }
    ]
}


@lru_cache(maxsize=8)
def running(started: str) -> bytes:
    conditions = [{"type": "Ready", "status": "True"}]
    return msgspec.json.encode({"phase": "Running", "startTime": started, "conditions": conditions})


@lru_cache(maxsize=1024)
def ended(phase: str, started: str, reason: str = "", message: str = "") -> bytes:
    """Carries the start time too, as it may replace a report of the start that is still unsent."""
    why = "PodCompleted" if phase == "Succeeded" else "PodFailed"
    status: Manifest = {
        "phase": phase,
        "startTime": started,
        "conditions": [{"type": "Ready", "status": "False", "reason": why}],
    }
    return msgspec.json.encode(status | ({"reason": reason, "message": message} if reason else {}))
