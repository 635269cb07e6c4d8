"""The random choices of the generator."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


class Dice(Random):
    """Each seed uses only some of the features, so that those it has meet each other often."""

    def __init__(self, seed: int) -> None:
        super().__init__(f"fuzz/{seed}")
        self._features: dict[str, bool] = {}
        self._richness = self.choice([0.25, 0.45, 0.7])

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def has(self, feature: str) -> bool:
        """Decided once for each seed."""
        if feature not in self._features:
            self._features[feature] = self.chance(self._richness)
        return self._features[feature]

    def uses(self, feature: str, probability: float) -> bool:
        return self.has(feature) and self.chance(probability)

    def one_of(self, *choices: T) -> T:
        return self.choice(choices)

    def some_of(self, choices: Sequence[T], most: int) -> list[T]:
        return self.sample(choices, self.randint(1, min(most, len(choices))))
