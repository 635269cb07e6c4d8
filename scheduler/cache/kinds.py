"""The placed pods, sorted into kinds, and the counters over them.

Kinds and counters are filed under *tags*, such as a label or a term. A new counter weighs only the kinds
with one of its tags, and a new kind asks only those counters. So a thousand apps cost a thousand times one.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.selector_index import SelectorIndex, label_choices
from muster_core.model.selectors import Selector
from scheduler.cache.columns import (
    MAX_INT64_SUM,
    NOMINATED,
    Counter,
    Ints,
    LabelView,
    PodKind,
    PodKindKey,
    Presence,
    Term,
    terms_of,
)

T = TypeVar("T")

EVERY_KIND: Sequence[Hashable] = (None,)
HOST_PORTS = "host ports"  # a tag; others are (resource,), a label's (key, value), and a Term
_MAX_COUNTERS = 256
_MAX_VIEWS = 2048


class Kinds:
    def __init__(self) -> None:
        self.by_key: dict[PodKindKey, PodKind] = {}
        self.label_keys: set[str] = set()  # that some selector reads; they grow by `read`
        self._views: dict[bytes, LabelView] = {}  # by `Pod.label_key`
        self.priorities: dict[int, int] = {}  # of bound and assumed pods, with how many kinds have each
        self.terms: SelectorIndex[Term] = SelectorIndex()  # of placed pods
        self.repelling_keys: dict[str, int] = {}  # the label keys that their anti-affinity reads
        self.term_changes = 0
        self._tagged: dict[Hashable, dict[PodKind, None]] = {}
        self._counters: dict[Hashable, Counter] = {}
        self._counters_by_tag: dict[Hashable, dict[Counter, None]] = {}

    def label_view(self, pod: Pod) -> LabelView:
        """The pod's labels, as far as any selector reads them. An index label thus costs nothing."""
        if not (keys := self.label_keys):
            return ()
        if (view := self._views.get(pod.label_key)) is None:
            if len(self._views) >= _MAX_VIEWS:
                self._views.clear()
            view = self._views[pod.label_key] = tuple(
                [item for item in pod.labels.items() if item[0] in keys]
            )
        return view

    def read(self, keys: Iterable[str]) -> None:
        """No kind may have a pod with one of these labels."""
        self.label_keys.update(keys)
        self._views.clear()

    def tagged(self, tags: Iterable[Hashable]) -> Iterable[PodKind]:
        return {kind: None for tag in tags for kind in self._tagged.get(tag, ())}

    def tags_for(self, selector: Selector | None) -> Sequence[Hashable]:
        """Every kind that the selector selects has one of these tags, and as few others as possible."""
        choices = label_choices(selector)
        if len(choices) > 1:
            return min(choices, key=lambda tags: sum(len(self._tagged.get(tag, ())) for tag in tags))
        return choices[0] if choices else EVERY_KIND

    def create(self, pod: Pod, presence: Presence) -> PodKind:
        kind = PodKind((pod.shape, self.label_view(pod), presence), pod.labels)
        self.by_key[kind.key] = kind
        terms = terms_of(pod.shape)
        kind.tags = [None, *kind.key[1], *dict.fromkeys(terms), *((name,) for name in kind.amounts)]
        if pod.shape.host_ports:
            kind.tags.append(HOST_PORTS)
        for term in dict.fromkeys(terms):
            if term not in self._tagged:
                self._term_changed(term, 1)
        for tag in kind.tags:
            self._tagged.setdefault(tag, {})[kind] = None
            for counter in self._counters_by_tag.get(tag, ()):
                _weigh(counter, kind)
        if presence != NOMINATED:
            _add(self.priorities, pod.shape.priority, 1)
        return kind

    def delete(self, kind: PodKind) -> None:
        del self.by_key[kind.key]
        for tag in kind.tags:
            _unfile(self._tagged, tag, kind)
        for term in dict.fromkeys(terms_of(kind.shape)):
            if term not in self._tagged:
                self._term_changed(term, -1)
        if kind.presence != NOMINATED:
            _add(self.priorities, kind.shape.priority, -1)

    def counter(self, key: Hashable) -> Counter | None:
        return self._counters.get(key)

    def new_counter(
        self, key: Hashable, weigh: Callable[[PodKind], int], tags: Sequence[Hashable], size: int
    ) -> Counter:
        if len(self._counters) >= _MAX_COUNTERS:
            self._drop_counter(next(iter(self._counters)))
        weights = {kind: weight for kind in self.tagged(tags) if (weight := int(weigh(kind)))}
        counter = self._counters[key] = Counter(weigh, tags, sums(weights, size))
        for kind, weight in weights.items():
            kind.counters[counter] = weight
        for tag in tags:
            self._counters_by_tag.setdefault(tag, {})[counter] = None
        return counter

    def drop_counters(self) -> None:
        for key in list(self._counters):
            self._drop_counter(key)

    def _drop_counter(self, key: Hashable) -> None:
        counter = self._counters.pop(key)
        for kind in self.tagged(counter.tags):
            kind.counters.pop(counter, None)
        for tag in counter.tags:
            _unfile(self._counters_by_tag, tag, counter)

    def _term_changed(self, term: Term, sign: int) -> None:
        relation, _, (_, selector, _, _) = term
        self.term_changes += 1
        if sign > 0:
            self.terms.add(term, selector)
        else:
            self.terms.discard(term)
        if relation == "anti-affinity":
            for requirement in selector or ():
                _add(self.repelling_keys, requirement.key, sign)


def requesting(resource: str) -> Sequence[Hashable]:
    """The tags of the kinds that request a resource."""
    return ((resource,),)


def sums(weights: dict[PodKind, int], size: int) -> Ints:
    """For each row, the weights of its pods."""
    totals: dict[int, int] = {}
    for kind, weight in weights.items():
        for row, count in collections.Counter(kind.rows.values()).items():
            totals[row] = totals.get(row, 0) + count * weight
    column = np.zeros(size, object if max(totals.values(), default=0) > MAX_INT64_SUM else np.int64)
    column[list(totals)] = list(totals.values())
    return column


def _weigh(counter: Counter, kind: PodKind) -> None:
    if weight := int(counter.weigh(kind)):
        kind.counters[counter] = weight


def _add(counts: dict[T, int], key: T, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount
    if not counts[key]:
        del counts[key]


def _unfile(index: dict[Hashable, dict[T, None]], tag: Hashable, item: T) -> None:
    del index[tag][item]
    if not index[tag]:
        del index[tag]
