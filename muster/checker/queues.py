"""The checker's own reading of queues, and of which pod is under which."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from muster.checker.groups import Groups
from muster.checker.objects import GroupId, Pod
from muster.checker.specs import Plain, Spec, Tests, passes, read_amounts, read_selector
from muster.checker.verdict import Subject
from muster_core.model import resources

VOLCANO = "volcano/"  # before the names of its queues
_QUEUE_LABEL, _CLASS_LABEL = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
_MAX_DEPTH = 32

Pot = tuple[str, str]  # a flavor and a resource: what has a quota
Use = Counter[tuple[str, Pot]]  # by queue and pot


class Allowance(NamedTuple):
    nominal: int = 0
    borrowing: int | None = None
    lending: int | None = None


class Member(NamedTuple):
    """A ClusterQueue or a cohort. Of a Volcano Queue, only its parent and its `capability` as nominal."""

    parent: str = ""
    allowances: Mapping[Pot, Allowance] = {}
    groups: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()  # resources, and their flavors
    namespaces: Tests | None = ()
    stopped: bool = False
    strict: bool = False
    within: str = "Never"
    reclaim: str = "Never"
    evicts_to_borrow: bool = False
    threshold: int | None = None


class Flavor(NamedTuple):
    labels: Mapping[str, str] = {}
    plain: bool = True  # it has no taints, tolerations or topology
    topology: str = ""
    tolerations: tuple[Plain, ...] = ()


class Record(msgspec.Struct, frozen=True):
    """What the scheduler wrote on a pod that it admitted."""

    queue: str
    flavors: dict[str, str]
    priority: int = 0
    extra: dict[str, int] = {}


class Claim(NamedTuple):
    """Where a pod asks for quota, by its labels and those of its groups."""

    queue: str  # "" if there is no such queue
    priority: int
    barred: str = ""  # why it may not be admitted, whatever quota is free


@lru_cache(maxsize=4096)
def _read_record(text: str) -> Record | None:
    try:
        return msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:
        return None


def record_of(pod: Pod) -> Record | None:
    return _read_record(pod.traits.admission) if pod.traits.admission else None


def use_of(pods: Iterable[Pod]) -> Use:
    """What their records charge."""
    total: Use = Counter()
    for pod in pods:
        if (record := record_of(pod)) is not None:
            for name, flavor in record.flavors.items():
                total[record.queue, (flavor, name)] += pod.spec.requests.get(name, 0) + record.extra.get(
                    name, 0
                )
    return total


def _read_member(spec: Plain) -> Member:
    allowances, groups = {}, []
    for group in spec.get("resourceGroups") or ():
        groups.append((tuple(group["coveredResources"]), tuple(it["name"] for it in group["flavors"])))
        for flavor in group["flavors"]:
            for item in flavor["resources"]:
                name, fields = item["name"], ("nominalQuota", "borrowingLimit", "lendingLimit")
                nominal, most_in, most_out = (
                    read_amounts({name: item[field]})[name] if field in item else None for field in fields
                )
                allowances[flavor["name"], name] = Allowance(nominal or 0, most_in, most_out)
    preemption = spec.get("preemption") or {}
    to_borrow = preemption.get("borrowWithinCohort") or {}
    return Member(
        spec.get("cohortName") or spec.get("parentName") or "",
        allowances,
        tuple(groups),
        read_selector(spec.get("namespaceSelector")),
        stopped=_is_stopped(spec),
        strict=spec.get("queueingStrategy") == "StrictFIFO",
        within=preemption.get("withinClusterQueue") or "Never",
        reclaim=preemption.get("reclaimWithinCohort") or "Never",
        evicts_to_borrow=to_borrow.get("policy") == "LowerPriority",
        threshold=to_borrow.get("maxPriorityThreshold"),
    )


def _is_stopped(spec: Plain) -> bool:
    return spec.get("stopPolicy") in ("Hold", "HoldAndDrain")


def _read(resource: str, manifest: Plain) -> object:
    spec = manifest.get("spec") or {}
    match resource:
        case resources.CLUSTER_QUEUES | resources.COHORTS:
            return _read_member(spec)
        case resources.LOCAL_QUEUES:
            return spec.get("clusterQueue") or "", _is_stopped(spec)
        case resources.RESOURCE_FLAVORS:
            plain = not any(spec.get(name) for name in ("nodeTaints", "tolerations", "topologyName"))
            tolerations = tuple(spec.get("tolerations") or ())
            return Flavor(spec.get("nodeLabels") or {}, plain, spec.get("topologyName") or "", tolerations)
        case resources.WORKLOAD_PRIORITY_CLASSES:
            return int(manifest.get("value") or 0)
        case resources.VOLCANO_QUEUES:
            most = {("", name): Allowance(it) for name, it in read_amounts(spec.get("capability")).items()}
            closed = (manifest.get("status") or {}).get("state") in ("Closed", "Closing")
            return Member(spec.get("parent") or "", most, stopped=closed)
    return True


class Queues:
    def __init__(self, groups: Groups, namespaces: Mapping[str, Mapping[str, str]]) -> None:
        self._groups, self._namespaces = groups, namespaces
        self.queues: dict[str, Member] = {}
        self.cohorts: dict[str, Member] = {}
        self.volcano: dict[str, Member] = {}
        self.flavors: dict[str, Flavor] = {}
        self._local: dict[str, tuple[str, bool]] = {}  # the ClusterQueue, and whether it is stopped
        self._classes: dict[str, int] = {}
        self._topologies: dict[str, bool] = {}
        self._tables: dict[str, dict[str, Any]] = {
            resources.CLUSTER_QUEUES: self.queues,
            resources.COHORTS: self.cohorts,
            resources.VOLCANO_QUEUES: self.volcano,
            resources.RESOURCE_FLAVORS: self.flavors,
            resources.LOCAL_QUEUES: self._local,
            resources.WORKLOAD_PRIORITY_CLASSES: self._classes,
            resources.TOPOLOGIES: self._topologies,
        }
        self._marks: dict[Subject, tuple[str, str, str]] = {}  # of groups: queue, class, Volcano's queue
        self._trees: dict[str, list[str]] | None = None  # the queues under each root cohort
        self.holders: dict[str, dict[str, Pod]] = {}  # the pods on nodes, by the queue in their record
        self.used: Use = Counter()

    def __bool__(self) -> bool:
        return bool(self.queues or self.volcano)

    def define(self, resource: str, key: str, manifest: Plain | None) -> bool:
        """Returns whether more than a status has changed."""
        table = self._tables[resource]
        old, new = table.get(key), None if manifest is None else _read(resource, manifest)
        if new is None:
            table.pop(key, None)
        else:
            table[key] = new
        if new != old:
            self._trees = None
        return new != old

    def group_written(self, subject: Subject, manifest: Plain | None) -> bool:
        """Returns whether its queue or its class has changed."""
        old = self._marks.pop(subject, None)
        if manifest is not None:
            labels, volcano = manifest["metadata"].get("labels") or {}, ""
            if subject[0] == resources.VOLCANO_GROUPS:
                volcano = (manifest.get("spec") or {}).get("queue") or "default"
            if any(marks := (labels.get(_QUEUE_LABEL, ""), labels.get(_CLASS_LABEL, ""), volcano)):
                self._marks[subject] = marks
        return bool(self) and self._marks.get(subject) != old

    def count(self, pod: Pod, step: int) -> None:
        if pod.occupies and (record := record_of(pod)) is not None:
            if step > 0:
                self.holders.setdefault(record.queue, {})[pod.key] = pod
                self.used.update(use_of([pod]))
            else:
                del self.holders[record.queue][pod.key]
                self.used.subtract(use_of([pod]))

    def claim(self, pod: Pod) -> Claim | None:
        """None if it is under no queue."""
        if not self or pod.traits.admitted_by_kueue:
            return None
        line = self._groups.lineage(pod.group) if pod.group else {}
        subjects = [name.subject for name in line]
        subjects += [(resources.WORKLOADS, f"{pod.namespace}/{it.workload}") for it in line.values()]
        said = [
            (pod.labels.get(_QUEUE_LABEL, ""), pod.labels.get(_CLASS_LABEL, ""), ""),
            *(self._marks[subject] for subject in subjects if subject in self._marks),
            ("", "", pod.traits.volcano_queue),
        ]
        local, class_name, volcano = (next(filter(None, column), "") for column in zip(*said, strict=True))
        priority = self._classes.get(class_name, pod.spec.priority)
        if local and self.queues:
            queue, barred = self._behind(f"{pod.namespace}/{local}", pod.namespace)
        elif volcano in self.volcano:
            queue, barred = VOLCANO + volcano, "its queue is closed" * self.volcano[volcano].stopped
        elif self.volcano and volcano not in ("", "default"):
            queue, barred = "", "its queue does not exist"
        else:
            return None
        if class_name and class_name not in self._classes:
            barred = "its WorkloadPriorityClass does not exist"
        return Claim(queue, priority, barred)

    def when_bound(self, pod: Pod) -> Spec:
        """The spec of a pod that holds room, with the tolerations that its queue's flavors may yet add."""
        claim = self.claim(pod)
        if claim is None or claim.queue not in self.queues:
            return pod.spec
        names = {name for name, _ in self.queues[claim.queue].allowances if name in self.flavors}
        added = tuple(item for name in names for item in self.flavors[name].tolerations)
        return dataclasses.replace(pod.spec, tolerations=pod.spec.tolerations + added)

    def _behind(self, local: str, namespace: str) -> tuple[str, str]:
        name, stopped = self._local.get(local, ("", False))
        if name not in self.queues:
            return "", "its queue does not exist"
        if stopped or self.queues[name].stopped:
            return name, "its queue is stopped"
        if not passes(self.queues[name].namespaces, self._namespaces.get(namespace, {})):
            return name, "its queue does not select its namespace"
        return name, self.flaw(name)

    def flaw(self, name: str) -> str:
        """What is wrong with the definition of a ClusterQueue."""
        queue, above = self.queues[name], self.above(name)
        if len(above) > _MAX_DEPTH:
            return "its queue's cohorts form a cycle"
        top = self.cohorts.get(above[-1], Member()) if above else queue
        if any(it.borrowing is not None or it.lending is not None for it in top.allowances.values()):
            return "its queue has a limit without a cohort"
        for flavor, _ in queue.allowances:
            if flavor not in self.flavors or self.flavors[flavor].topology not in ("", *self._topologies):
                return "its queue lacks a flavor or a topology"
        return ""

    def above(self, name: str) -> list[str]:
        """The cohorts over a ClusterQueue, nearest first."""
        found, step = list[str](), self.queues.get(name, Member()).parent
        while step and len(found) <= _MAX_DEPTH:
            found.append(step)
            step = self.cohorts.get(step, Member()).parent
        return found

    def tree(self, name: str) -> list[str]:
        """The queues with which one shares quota, itself included."""
        if name.startswith(VOLCANO):
            return [VOLCANO + other for other in self.volcano]
        if self._trees is None:
            self._trees = {}
            for other in self.queues:
                if above := self.above(other):
                    self._trees.setdefault(above[-1], []).append(other)
        return self._trees[above[-1]] if (above := self.above(name)) else [name]

    def holders_near(self, name: str) -> list[Pod]:
        return [pod for queue in self.tree(name) for pod in self.holders.get(queue, {}).values()]

    def unit_of(self, pod: Pod) -> GroupId | str:
        """What is evicted as one, for a pod with a record."""
        return self._groups.disruption_unit(pod) or pod.key

    def by_unit(self, pods: Iterable[Pod]) -> list[list[Pod]]:
        units: dict[GroupId | str, list[Pod]] = {}
        for pod in pods:
            units.setdefault(self.unit_of(pod), []).append(pod)
        return list(units.values())
