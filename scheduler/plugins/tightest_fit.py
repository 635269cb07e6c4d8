import numpy as np

from scheduler.cache.columns import Ints
from scheduler.framework import MAX_SCORE, Candidates, PlacementScore


class TightestFit(PlacementScore):
    """Prefers the domain with the least room to spare, so that large ones stay free.

    Among domains too small for every waiting pod, prefers the one that takes the most.
    """

    name = "TightestFit"

    def score_placements(self, candidates: Candidates) -> Ints:
        share = candidates.capacity / candidates.wanted
        return MAX_SCORE / 2 * np.where(share >= 1, 1 + 1 / np.maximum(share, 1), share)
