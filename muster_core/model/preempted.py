"""What a Preempted event says of its victim, which is soon gone, and of its preemptor."""

import msgspec

from muster_core.model import resources
from muster_core.model.pod import Pod

PREEMPTION = "PreemptionByScheduler"  # the reason in a victim's DisruptionTarget condition

# The event's annotations.
PREEMPTOR = "muster/preemptor"  # a group's key, or "pods/<namespace>/<name>"
GROUP = "muster/victim-group"
CONTROLLER = "muster/victim-controller"  # "<resource>/<name>"


def annotations(victim: Pod, preemptor: str) -> dict[str, str]:
    controller = "/".join(controller_of(msgspec.json.decode(victim.data)) or ())
    found = {PREEMPTOR: preemptor, GROUP: victim.group, CONTROLLER: controller}
    return {name: value for name, value in found.items() if value}


def controller_of(manifest: resources.Manifest) -> tuple[str, str] | None:
    """Its resource and its name."""
    for owner in manifest["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and (kind := resources.BY_KIND.get((owner["apiVersion"], owner["kind"]))):
            return kind.name, owner["name"]
    return None
