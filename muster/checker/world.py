"""The cluster after some write, with the indexes that keep each check independent of its size."""

import bisect
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from muster.checker.budgets import Budgets
from muster.checker.groups import Groups
from muster.checker.objects import Node, Pod
from muster.checker.queues import Queues
from muster.checker.specs import Term, passes
from muster.checker.verdict import Subject

_MAX_CENSUSES = 32
_REMEMBERED_CHANGES = 200_000

Domain = tuple[str | None, ...]


@dataclass
class Census:
    """How many pods of some kind are in each domain. Domains without any are there with 0."""

    key: str
    counts_pod: Callable[[Pod], bool]
    counts_node: Callable[[Node], bool]
    by_domain: dict[str, int] = field(default_factory=dict)
    total: int = 0

    def add(self, pod: Pod, node: Node, step: int) -> None:
        if self.key in node.labels and self.counts_pod(pod) and self.counts_node(node):
            domain = node.labels[self.key]
            self.by_domain[domain] = self.by_domain.get(domain, 0) + step
            self.total += step


@dataclass
class Past:
    """The earlier versions of what has changed since some moment. None: the object did not exist."""

    pods: dict[str, list[Pod | None]] = field(default_factory=dict)
    nodes: dict[str, list[Node | None]] = field(default_factory=dict)
    others: set[Subject] = field(default_factory=set)
    complete: bool = True  # False if the moment is further back than the checker remembers


class World:
    def __init__(self, levels: tuple[str, ...]) -> None:
        self.levels = levels
        self.pods: dict[str, Pod] = {}
        self.waiting: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.namespaces: dict[str, dict[str, str]] = {}
        self.groups = Groups()
        self.budgets = Budgets(self.pods)
        self.queues = Queues(self.groups, self.namespaces)
        self.priorities: Counter[int] = Counter()  # of the pods on nodes
        # By node name. A pod stays bound to the name when its node is deleted.
        self.tenants: dict[str, dict[str, Pod]] = {}
        self.used: dict[str, dict[str, int]] = {}
        # By topology key and value: the anti-affinity terms of the pods there, and whose they are.
        self.repellers: dict[str, dict[str, dict[Term, dict[str, Pod]]]] = {}
        self.changed_s = 0.0
        self._by_label: dict[tuple[str, str], dict[str, Pod]] = {}
        self._censuses: dict[Hashable, Census] = {}
        self._changes: deque[tuple[int, float, Subject, Pod | Node | None]] = deque(
            maxlen=_REMEMBERED_CHANGES
        )

    def set_pod(self, key: str, pod: Pod | None) -> None:
        old = self.pods.pop(key, None)
        if old is not None:
            self.groups.leave(old)
            self.budgets.count(old, -1)
            self.queues.count(old, -1)
            self.waiting.pop(key, None)
            if old.occupies:
                self.vacate(old)
        if pod is not None:
            self.pods[key] = pod
            self.groups.join(pod)
            self.budgets.count(pod, 1)
            self.queues.count(pod, 1)
            if pod.occupies:
                self.occupy(pod)
            elif pod.waiting:
                self.waiting[key] = pod

    def set_node(self, name: str, node: Node | None) -> None:
        tenants = list(self.tenants.get(name, {}).values())
        self._censuses.clear()
        for pod in tenants:
            self.vacate(pod)
        if node is None:
            self.nodes.pop(name, None)
        else:
            self.nodes[name] = node
        for pod in tenants:
            self.occupy(pod)

    def set_namespace(self, name: str, labels: dict[str, str]) -> None:
        self.namespaces[name] = labels
        self._censuses.clear()

    def occupy(self, pod: Pod) -> None:
        """Counts a pod on its node. Trial placements use this too, and undo it with `vacate`."""
        self.tenants.setdefault(pod.node, {})[pod.key] = pod
        self.priorities[pod.spec.priority] += 1
        used = self.used.setdefault(pod.node, {})
        for name, amount in pod.spec.requests.items():
            used[name] = used.get(name, 0) + amount
        for label in pod.labels.items():
            self._by_label.setdefault(label, {})[pod.key] = pod
        if (node := self.nodes.get(pod.node)) is None:
            return
        for census in self._censuses.values():
            census.add(pod, node, 1)
        for term in pod.spec.anti_affinity:
            if term.key in node.labels:
                terms = self.repellers.setdefault(term.key, {}).setdefault(node.labels[term.key], {})
                terms.setdefault(term, {})[pod.key] = pod

    def vacate(self, pod: Pod) -> None:
        del self.tenants[pod.node][pod.key]
        self.priorities[pod.spec.priority] -= 1
        used = self.used[pod.node]
        for name, amount in pod.spec.requests.items():
            used[name] -= amount
        for label in pod.labels.items():
            del self._by_label[label][pod.key]
            if not self._by_label[label]:
                del self._by_label[label]
        if (node := self.nodes.get(pod.node)) is None:
            return
        for census in self._censuses.values():
            census.add(pod, node, -1)
        for term in set(pod.spec.anti_affinity):
            if term.key in node.labels:
                terms = self.repellers[term.key][node.labels[term.key]]
                del terms[term][pod.key]
                if not terms[term]:
                    del terms[term]

    @contextmanager
    def supposing(self, added: Sequence[Pod], removed: Sequence[Pod]) -> Iterator[None]:
        for pod in removed:
            self.vacate(pod)
        for pod in added:
            self.occupy(pod)
        try:
            yield
        finally:
            for pod in added:
                self.vacate(pod)
            for pod in removed:
                self.occupy(pod)

    def selects(self, term: Term, pod: Pod) -> bool:
        return passes(term.tests, pod.labels) and (
            pod.namespace in term.namespaces
            or passes(term.namespace_tests, self.namespaces.get(pod.namespace, {}))
        )

    def candidates(self, term: Term) -> Iterable[Pod]:
        """The pods on nodes that a term selects, and possibly more."""
        narrow = [
            self._by_label.get((test.key, test.values[0]), {})
            for test in term.tests or ()
            if test.operator == "In" and len(test.values) == 1
        ]
        if narrow:
            return min(narrow, key=len).values()
        return (pod for tenants in self.tenants.values() for pod in tenants.values())

    def census(
        self,
        name: Hashable,
        term: Term,
        counts_pod: Callable[[Pod], bool],
        counts_node: Callable[[Node], bool] | None = None,
    ) -> Census:
        """The census with this name, taken now or kept up to date since its last use."""
        census = self._censuses.pop(name, None)
        if census is None:
            census = Census(term.key, counts_pod, counts_node or (lambda _: True))
            if counts_node is not None:
                nodes = (node for node in self.nodes.values() if term.key in node.labels)
                census.by_domain = {node.labels[term.key]: 0 for node in nodes if counts_node(node)}
            for pod in self.candidates(term):
                if pod.node in self.nodes:
                    census.add(pod, self.nodes[pod.node], 1)
            if len(self._censuses) >= _MAX_CENSUSES:
                del self._censuses[next(iter(self._censuses))]
        self._censuses[name] = census
        return census

    def domain(self, node: Node | None, key: str) -> Domain | None:
        """A group's domain: for a level of the topology, the whole path of labels down to it."""
        if node is None or key not in node.labels:
            return None
        path = self.levels[: self.levels.index(key) + 1] if key in self.levels else (key,)
        return tuple(map(node.labels.get, path))

    def remember(self, version: int, time_s: float, subject: Subject, old: Pod | Node | None) -> None:
        self._changes.append((version, time_s, subject, old))
        self.changed_s = time_s

    def past(self, after_version: int | None, after_s: float) -> Past:
        """What changed after a version or, where none is known, after a time."""
        past = Past()
        for version, time_s, (resource, key), old in reversed(self._changes):
            if time_s < after_s if after_version is None else version <= after_version:
                return past
            if resource == "pods" and not isinstance(old, Node):
                past.pods.setdefault(key, []).append(old)
            elif resource == "nodes" and not isinstance(old, Pod):
                past.nodes.setdefault(key, []).append(old)
            else:
                past.others.add((resource, key))
        past.complete = len(self._changes) < _REMEMBERED_CHANGES
        return past

    def versions_around(self, time_s: float) -> tuple[int, int]:
        """The last change up to a moment, and the first one after it. 0 where there is none."""
        changes = self._changes
        index = bisect.bisect_right(changes, time_s, key=lambda change: change[1])
        return changes[index - 1][0] if index else 0, changes[index][0] if index < len(changes) else 0

    def time_after(self, version: int) -> float:
        """When the first change after a version was written."""
        index = bisect.bisect_right(self._changes, version, key=lambda change: change[0])
        return self._changes[index][1] if index < len(self._changes) else self.changed_s

    def node_versions(self, name: str, past: Past) -> list[Node | None]:
        return [self.nodes.get(name), *past.nodes.get(name, ())]

    def pod_versions(self, term: Term, past: Past) -> Iterator[Sequence[Pod | None]]:
        """Every version since the past of each pod that a term may have selected on a node."""
        yield from ([pod] for pod in self.candidates(term) if pod.key not in past.pods)
        yield from ([self.pods.get(key), *versions] for key, versions in past.pods.items())


def total_requests(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(pod.spec.requests)
    return total
