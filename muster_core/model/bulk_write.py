"""A write to many pods at once, for readers in the writer's own process."""

from enum import Enum, auto

import msgspec

from muster_core.model.pod import Pod


class Move(Enum):
    """The first four are the whole life of most gangs, and readers take them in bulk.

    That is what they would do pod by pod, less the steps that lockstep never needs: no such pod is bound by
    itself, has a grace period, or waits for victims. Pod by pod, NASA's log takes 59% more instructions.
    """

    ARRIVED = auto()  # They are new members, and wait.
    RESERVED = auto()  # They are the members of a new reservation, all of them.
    BOUND = auto()  # They are members, and waited for no victims.
    LEFT = auto()  # They are members that ran, and are deleted.
    ADVANCED = auto()  # any other `Progress`
    WRITTEN = auto()  # Anything may have changed.
    DELETED = auto()


# Python 3.11 takes as long to find a member on its enum as to call a function.
ARRIVED, RESERVED, BOUND, LEFT, ADVANCED, WRITTEN, DELETED = Move
IN_BULK = (ARRIVED, RESERVED, BOUND, LEFT)


class BulkWrite(msgspec.Struct, frozen=True, gc=False):
    """Pods that differ only in identity and in which node they have.

    If there are several, they are one group's, and no annotation of theirs says anything about that group.
    """

    move: Move
    pods: dict[str, Pod]  # by key; deleted ones as they last were
    first: Pod
    deleted: bool
