"""Which cluster events could help something that was found unschedulable."""

from enum import IntFlag


class Wake(IntFlag):
    ROOM = 1  # a node that the pod could use was added or changed, or room on it was freed
    PODS = 2  # any node changed, or a pod came or went that shares an affinity or spreading rule
    ANYTHING = 4  # any node or bound pod changed
    HELD = 8  # it would fit but for a reservation, so its run time matters too
