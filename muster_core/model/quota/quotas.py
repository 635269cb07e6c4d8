"""A cluster's queues, and the quota that its pods hold. All of it is derived from the stored objects.

The accounts are built when someone asks, and again after a spec has changed. Pods update them in place.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from muster_core.model import resources
from muster_core.model.dialects.kueue import QUEUED_SINCE
from muster_core.model.group import Group
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.quota import kueue, volcano
from muster_core.model.quota.accounts import Account, Holding, Stage, build_tree
from muster_core.model.quota.ledger import Ledger
from muster_core.model.quota.record import Admission, admission_of
from muster_core.model.quota.requests import extra_requests
from muster_core.model.quota.routes import VOLCANO_QUEUE, Marks, Route, marks_of_group, marks_of_pod
from muster_core.model.quota.specs import Flavor, Inactive, LocalQueue, QueueSpec
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Toleration, matches

log = logging.getLogger(__name__)
_NO_FLAVOR = Flavor()


class Cluster(Protocol):
    """What is read of the ClusterState."""

    nodes: dict[str, Node]
    pods: dict[str, Pod]
    namespace_labels: dict[str, dict[str, str]]
    objects: dict[str, dict[str, Manifest]]

    def lineage(self, key: str) -> list[Group]: ...

    def priority_of(self, pod: Pod) -> int: ...


class _Built(NamedTuple):
    accounts: dict[str, Account]
    cohorts: dict[str, Account]
    ledger: Ledger


class Quotas:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.enabled = False  # whether any queue exists
        self.generation = 0  # moves on whenever the accounts must be built again
        self.local_queues: dict[str, LocalQueue] = {}
        self.flavors: dict[str, Flavor] = {}
        self.topologies: dict[str, tuple[str, ...]] = {}
        self._cluster_queues: dict[str, QueueSpec] = {}
        self._cohorts: dict[str, QueueSpec] = {}
        self._priority_classes: dict[str, int] = {}
        self._volcano_queues: dict[str, volcano.Queue] = {}
        self._kinds: dict[str, tuple[dict[str, Any], Callable[[Manifest], object]]] = {
            resources.CLUSTER_QUEUES: (self._cluster_queues, kueue.read_cluster_queue),
            resources.COHORTS: (self._cohorts, kueue.read_cohort),
            resources.LOCAL_QUEUES: (self.local_queues, kueue.read_local_queue),
            resources.RESOURCE_FLAVORS: (self.flavors, kueue.read_flavor),
            resources.TOPOLOGIES: (self.topologies, kueue.read_topology),
            resources.WORKLOAD_PRIORITY_CLASSES: (self._priority_classes, kueue.read_priority_class),
            resources.VOLCANO_QUEUES: (self._volcano_queues, volcano.read_queue),
        }
        self._marks: dict[str, Marks] = {}  # by the key of a group or a Workload
        # What this process has decided and the watch has yet to show. None: a nomination was cleared.
        self._assumed: dict[str, Holding | None] = {}
        self._built: _Built | None = None

    @property
    def accounts(self) -> dict[str, Account]:
        """Of the ClusterQueues, and of Volcano's queues as "volcano/<name>"."""
        return (self._built or self._build()).accounts

    @property
    def cohorts(self) -> dict[str, Account]:
        return (self._built or self._build()).cohorts

    @property
    def ledger(self) -> Ledger:
        return (self._built or self._build()).ledger

    def extra_requests(self, pod: Pod, spec: QueueSpec) -> dict[str, int]:
        if not pod.shape.needs_devices:
            return {}
        return extra_requests(
            pod, self._cluster.objects, [name for group in spec.groups for name in group.resources]
        )

    def flavor(self, name: str) -> Flavor:
        return self.flavors.get(name, _NO_FLAVOR)

    def tolerations(self, flavors: Iterable[str], pod: Pod) -> list[Toleration]:
        """Those of these flavors that the pod lacks."""
        offered = dict.fromkeys(item for name in flavors for item in self.flavor(name).tolerations)
        return [item for item in offered if item not in pod.shape.tolerations]

    # What the watch says

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> bool:
        """For one of QUOTA_KINDS. Returns whether more than its status has changed."""
        table, read = self._kinds[resource]
        try:
            value = None if manifest is None else read(manifest)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            # Only another API server, with a looser definition, stores such an object.
            log.warning("cannot read %s %s: %r", resource, key, error)
            unreadable = QueueSpec(invalid=Inactive("InvalidSpec", f"its spec cannot be read: {error}"))
            value = unreadable if resource in (resources.CLUSTER_QUEUES, resources.COHORTS) else None
        if value == table.get(key):
            return False
        if value is None:
            del table[key]
        else:
            table[key] = value
        self.enabled = bool(self._cluster_queues or self._volcano_queues)
        if not self.enabled:
            self._assumed.clear()
        self._outdate()
        return True

    def set_group(self, resource: str, key: str, manifest: Manifest | None) -> bool:
        """For a group or a Workload, by "<resource>/<namespace>/<name>". True if its marks changed."""
        old, marks = self._marks.pop(key, None), manifest and marks_of_group(resource, manifest)
        if marks:
            self._marks[key] = marks
        return marks != old

    def node_changed(self, old: Node | None, node: Node | None) -> None:
        if self._volcano_queues and (old and old.allocatable) != (node and node.allocatable):
            self._outdate()

    def namespace_changed(self) -> None:
        if any(spec.namespaces for spec in self._cluster_queues.values()):
            self._outdate()

    def pod_changed(self, key: str, old: Pod | None, pod: Pod | None) -> None:
        if key in self._assumed:
            assumed = self._assumed[key]
            if old is not None and pod is not None and old.uid == pod.uid:
                evicting = assumed is not None and assumed.stage is Stage.LEAVING
                if not (pod.deletion or pod.finished) if evicting else pod.waiting:
                    return
            del self._assumed[key]
        if self._built is not None:
            self._built.ledger.set(key, None if pod is None else self._holding(pod))

    # What a scheduler decides

    def assume(self, pod: Pod, admission: Admission | None, stage: Stage) -> None:
        """Counts a waiting pod in this way until the watch shows it or it is forgotten."""
        if admission is None and pod.key not in self.ledger.holdings:
            return
        holding = Holding(pod, admission, admission.usage(pod), stage) if admission else None
        self._assumed[pod.key] = holding
        self.ledger.set(pod.key, holding)

    def assume_evicted(self, key: str) -> None:
        if (holding := self.ledger.holdings.get(key)) is not None:
            self._assumed[key] = holding = holding._replace(stage=Stage.LEAVING)
            self.ledger.set(key, holding)

    def forget(self, key: str) -> None:
        if key in self._assumed:
            del self._assumed[key]
            self.ledger.set(key, self._holding(self._cluster.pods[key]))

    # Routes

    def route(self, pod: Pod) -> Route | None:
        """None if the pod is under no queue."""
        if not self.enabled:
            return None
        groups = self._cluster.lineage(pod.group) if pod.group else []
        marks = marks_of_pod(pod, self._marks_above(pod, groups))
        local_queue = ""
        if marks.local_queue and self._cluster_queues:
            local_queue = f"{pod.namespace}/{marks.local_queue}"
            queue, problem = self._behind(local_queue, pod.namespace)
        elif marks.volcano_queue in self._volcano_queues and marks.volcano_queue != "root":
            queue, problem = volcano.PREFIX + marks.volcano_queue, ""
        elif self._volcano_queues and marks.volcano_queue not in ("", "default"):
            queue, problem = "", f'Volcano has no leaf queue "{marks.volcano_queue}"'
        else:
            return None
        if queue and (inactive := self.accounts[queue].inactive):
            problem = f"{describe(queue)} is inactive: {inactive.message}"
        priority = self._priority_classes.get(marks.priority_class)
        if priority is None and marks.priority_class:
            problem = problem or f'WorkloadPriorityClass "{marks.priority_class}" does not exist'
        gang = next((group.key for group in reversed(groups) if group.min_count or group.disrupt_all), "")
        return Route(
            queue,
            local_queue,
            self._cluster.priority_of(pod) if priority is None else priority,
            gang or f"{resources.PODS}/{pod.key}",
            marks.created if gang else pod.annotations.get(QUEUED_SINCE, pod.created),
            problem,
            self.local_queues[local_queue].weight if queue and local_queue else 1.0,
        )

    def queue_named(self, pod: Pod) -> str:
        """The LocalQueue of the pod's groups, or else its queue in Volcano's terms. It need not exist."""
        named = pod.annotations.get(VOLCANO_QUEUE, "")
        if self._marks and pod.group:
            marks = marks_of_pod(pod, self._marks_above(pod, self._cluster.lineage(pod.group)))
            if marks.local_queue:
                return marks.local_queue
            named = marks.volcano_queue
        return "" if named == "default" else named  # Volcano fills that in where none is named.

    def _marks_above(self, pod: Pod, groups: list[Group]) -> list[Marks]:
        if not (self._marks and pod.group):
            return []
        workload = groups[-1].workload if groups else ""
        if pod.group.startswith(f"{resources.WORKLOADS}/"):
            workload = pod.group.split("/")[2]
        keys = [*(group.key for group in groups), f"{resources.WORKLOADS}/{pod.namespace}/{workload}"]
        return [self._marks[key] for key in keys if key in self._marks]

    def _behind(self, local_queue: str, namespace: str) -> tuple[str, str]:
        """The ClusterQueue behind a LocalQueue, and what keeps this namespace from it."""
        local = self.local_queues.get(local_queue)
        if local is None:
            return "", f'LocalQueue "{local_queue}" does not exist'
        name, spec = local.cluster_queue, self._cluster_queues.get(local.cluster_queue)
        if spec is None:
            return "", f'ClusterQueue "{name}", of LocalQueue "{local_queue}", does not exist'
        if local.stop:
            return name, f'LocalQueue "{local_queue}" is stopped'
        if not matches(spec.namespaces, self._cluster.namespace_labels.get(namespace, {})):
            return name, f'the namespaceSelector of ClusterQueue "{name}" does not select "{namespace}"'
        return name, ""

    # Accounts

    def _outdate(self) -> None:
        self._built = None
        self.generation += 1

    def _build(self) -> _Built:
        queues, cohorts = dict(self._cluster_queues), dict(self._cohorts)
        if self._volcano_queues:
            leaves, above = volcano.as_specs(self._volcano_queues, self._cluster.nodes.values())
            queues, cohorts = queues | leaves, cohorts | above
        accounts, cohort_accounts = build_tree(queues, cohorts)
        for account in accounts.values():
            account.inactive = account.inactive or self._why_inactive(account.spec)
        self._built = built = _Built(accounts, cohort_accounts, Ledger(accounts))
        if self.enabled:
            for key, pod in self._cluster.pods.items():
                built.ledger.set(key, self._assumed[key] if key in self._assumed else self._holding(pod))
        return built

    def _why_inactive(self, spec: QueueSpec) -> Inactive | None:
        if spec.stop:
            return Inactive("Stopped", "it is stopped")
        for name in (name for group in spec.groups for name in group.flavors if name != volcano.FLAVOR):
            if name not in self.flavors:
                return Inactive("FlavorNotFound", f'ResourceFlavor "{name}" does not exist')
            if (topology := self.flavors[name].topology) and topology not in self.topologies:
                why = f'Topology "{topology}", of ResourceFlavor "{name}", does not exist'
                return Inactive("TopologyNotFound", why)
        return None

    def _holding(self, pod: Pod) -> Holding | None:
        if pod.holds_room:
            admission = admission_of(pod) or self._unrecorded(pod)
            stage = Stage.LEAVING if pod.deletion else Stage.RUNNING
        elif pod.nominated_node and pod.waiting and not pod.nomination_reason().reservation:
            admission, stage = admission_of(pod), Stage.NOMINATED
        else:
            return None
        return Holding(pod, admission, admission.usage(pod), stage) if admission else None

    def _unrecorded(self, pod: Pod) -> Admission | None:
        """A pod that was bound before its queue existed counts under the first flavors that suit its node."""
        route = self.route(pod)
        if route is None or not route.queue:
            return None
        node = self._cluster.nodes.get(pod.node)
        labels: Mapping[str, str] = node.labels if node else {}
        flavors: dict[str, str] = {}
        for covered, names in self.accounts[route.queue].spec.groups:
            suitable = (name for name in names if self.flavor(name).labels.items() <= labels.items())
            if (name := next(suitable, None)) is not None:
                flavors |= {resource: name for resource in covered if resource in pod.shape.requests}
        return Admission(
            route.queue, route.workload, flavors, route.local_queue, route.priority, route.created
        )


def describe(queue: str) -> str:
    """An account's name, for a message."""
    if queue.startswith(volcano.PREFIX):
        return f'queue "{queue.removeprefix(volcano.PREFIX)}"'
    return f'ClusterQueue "{queue}"'
