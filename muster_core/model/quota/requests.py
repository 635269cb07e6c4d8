"""What quota counts of a pod besides the requests in its spec."""

from collections.abc import Mapping

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest


def extra_requests(pod: Pod, objects: Mapping[str, Mapping[str, Manifest]]) -> dict[str, int]:
    """By the name under which a queue covers it. `objects` are by resource and key."""
    return {}
