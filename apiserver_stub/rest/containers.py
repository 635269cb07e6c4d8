"""What a kubelet would say of a pod's containers. It follows from the phase, so it is never stored."""

from muster_core.model.json_search import mentioning
from muster_core.model.resources import Manifest

_REJECTED = "Pod was rejected"  # how a kubelet begins the message of a pod that it does not admit

# Of a stored pod. If not, `with_containers` adds nothing to it.
may_have_started = mentioning("startTime")


def with_containers(pod: Manifest) -> Manifest:
    if not (implied := _implied(pod)):
        return pod
    status = pod["status"]
    return pod | {"status": status | implied | {"conditions": status["conditions"] + implied["conditions"]}}


def without_containers(given: Manifest, stored: Manifest) -> Manifest:
    """Takes out what a client merely sends back. Once stored, it would not follow the phase any more."""
    implied, status = _implied(stored), given.get("status")
    if not implied or not isinstance(status, dict):
        return given
    kept = {name: value for name, value in status.items() if value != implied.get(name)}
    if isinstance(kept.get("conditions"), list):
        shown = [_gist(item) for item in implied["conditions"]]
        kept["conditions"] = [item for item in kept["conditions"] if _gist(item) not in shown]
    return given | {"status": kept}


def _gist(condition: object) -> object:
    """Typed clients send a condition back with nulls for what it lacks."""
    return (condition.get("type"), condition.get("status")) if isinstance(condition, dict) else None


def _implied(pod: Manifest) -> Manifest:
    """Empty for a pod that never ran, or whose containers somebody else reports."""
    spec, status = pod["spec"], pod["status"]
    conditions = {item["type"]: item for item in status.get("conditions", ())}
    started, ready, phase = status.get("startTime"), conditions.get("Ready"), status["phase"]
    ran = phase in ("Running", "Succeeded", "Failed") and not status.get("message", "").startswith(_REJECTED)
    if not (ran and started and ready) or "containerStatuses" in status:
        return {}
    initialized = {"type": "Initialized", "status": "True", "lastTransitionTime": started}
    if phase == "Running":
        state: Manifest = {"running": {"startedAt": started}}
        containers_ready = initialized | {"type": "ContainersReady"}
    else:
        state = _terminated(phase == "Succeeded", started, ready.get("lastTransitionTime", started))
        containers_ready = ready | {"type": "ContainersReady"}
    implied = {
        "conditions": [item for item in (initialized, containers_ready) if item["type"] not in conditions],
        "containerStatuses": [_container(item, state) for item in spec["containers"]],
    }
    if spec.get("initContainers") and "initContainerStatuses" not in status:
        done = _terminated(True, started, started)
        implied["initContainerStatuses"] = [
            _container(item, state if item.get("restartPolicy") == "Always" else done)
            for item in spec["initContainers"]
        ]
    return implied


def _terminated(succeeded: bool, started: str, finished: str) -> Manifest:
    outcome = {"exitCode": 0, "reason": "Completed"} if succeeded else {"exitCode": 1, "reason": "Error"}
    return {"terminated": outcome | {"startedAt": started, "finishedAt": finished}}


def _container(container: Manifest, state: Manifest) -> Manifest:
    running = "running" in state
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {
        "ready": running,
        "started": running,
        "restartCount": 0,
        "state": state,
        "lastState": {},
    }
