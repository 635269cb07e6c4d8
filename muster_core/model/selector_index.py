"""Finds the selectors that match some labels without trying them all."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from muster_core.model.selectors import Selector, matches

T = TypeVar("T", bound=Hashable)
Label = tuple[str, str]


def label_choices(selector: Selector | None) -> list[list[Label]]:
    """For each `In` requirement, the labels of which whatever it selects has one."""
    requirements = (term for term in selector or () if term.operator == "In")
    return [[(term.key, value) for value in dict.fromkeys(term.values)] for term in requirements]


class SelectorIndex(Generic[T]):
    """Items that each have a selector. Each is filed under the rarest label that its selector requires."""

    def __init__(self) -> None:
        self._filed: dict[Label | None, dict[T, Selector | None]] = {}  # None: it requires no one label
        self._labels_of: dict[T, list[Label] | list[None]] = {}

    def add(self, item: T, selector: Selector | None) -> None:
        self.discard(item)
        choices = label_choices(selector)
        rarest = min(
            choices, key=lambda labels: sum(len(self._filed.get(one, ())) for one in labels), default=None
        )
        self._labels_of[item] = [None] if rarest is None else rarest
        for label in self._labels_of[item]:
            self._filed.setdefault(label, {})[item] = selector

    def discard(self, item: T) -> None:
        for label in self._labels_of.pop(item, ()):
            del self._filed[label][item]
            if not self._filed[label]:
                del self._filed[label]

    def matching(self, labels: Mapping[str, str]) -> Iterator[T]:
        for label in (None, *labels.items()):
            for item, selector in self._filed.get(label, {}).items():
                if matches(selector, labels):
                    yield item
