"""The check on what a scorer returns. A negative score would otherwise pass for a node that does not fit."""

import numpy as np

from scheduler.cache.columns import Ints, least
from scheduler.framework.interface import MAX_SCORE, Plugin


class InvalidScore(Exception):
    """It ends the cycle, and the unit backs off with this message."""


def checked(plugin: Plugin, scores: Ints) -> Ints:
    if (lowest := least(np.asarray(scores))) < 0:
        raise InvalidScore(
            f'plugin "{plugin.name}" returned the invalid score {lowest}: scores go from 0 to {MAX_SCORE}'
        )
    return scores
