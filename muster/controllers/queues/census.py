"""Who waits in each queue and who runs there, as the controllers' watch shows it."""

import msgspec

from muster_core.model import resources
from muster_core.model.pod import Pod
from muster_core.model.quota.routes import Route
from muster_core.model.state import GROUP_RESOURCES, ClusterState

# What routes and accounts are made from, apart from pods.
READ = (resources.NAMESPACES, resources.NODES, *resources.QUOTA_KINDS, resources.WORKLOADS, *GROUP_RESOURCES)


class Census:
    def __init__(self) -> None:
        self.state = ClusterState()
        self.quotas = self.state.quotas
        self.local_queues: dict[str, list[str]] = {}  # their keys, by the name of the ClusterQueue
        self._generation = -1
        self._routes: dict[str, Route] = {}  # of the waiting pods, by key
        self._unrouted: dict[str, None] = {}
        self._waiting: dict[str, dict[str, dict[str, Pod]]] = {}  # by queue, workload and pod key
        self._filed_under: dict[str, str] = {}  # by pod key: the queue

    def set_object(self, resource: str, key: str, data: bytes | None) -> None:
        changed = self.state.set_object(resource, key, None if data is None else msgspec.json.decode(data))
        if changed and resource in GROUP_RESOURCES:
            self._reroute_under(f"{resource}/{key}")
        elif changed and resource == resources.WORKLOADS:
            prefix = f"{key.partition('/')[0]}/"
            for group in self.state.members:
                if group.partition("/")[2].startswith(prefix):
                    self._reroute_under(group)

    def set_pod(self, key: str, pod: Pod | None) -> None:
        self.state.set_pod(key, pod)
        if key in self._routes or (pod is not None and pod.waiting):
            self._unrouted[key] = None

    def refresh(self) -> list[str]:
        """Catches up with the changes, and returns the queues that they concern."""
        touched: dict[str, None] = {}
        if self._generation != self.quotas.generation:
            self._generation = self.quotas.generation
            self.local_queues = {}
            for key, local in self.quotas.local_queues.items():
                self.local_queues.setdefault(local.cluster_queue, []).append(key)
            touched = dict.fromkeys(self.local_queues)
            self._unrouted |= {key: None for key, pod in self.state.pods.items() if pod.waiting}
        for key in self._unrouted:
            touched |= dict.fromkeys(filter(None, (self._unfile(key), self._file(key))))
        self._unrouted = {}
        ledger = self.quotas.ledger
        touched |= ledger.touched
        ledger.touched.clear()
        return list(touched)

    def pending(self, queue: str) -> list[tuple[Route, list[Pod]]]:
        """The workloads of which no pod runs, each with its waiting pods."""
        account = self.quotas.accounts.get(queue)
        return [
            (self._routes[next(iter(pods))], list(pods.values()))
            for workload, pods in self._waiting.get(queue, {}).items()
            if account is None or workload not in account.workloads
        ]

    def _reroute_under(self, group: str) -> None:
        groups, seen = [group], {group}
        while groups:
            if (members := self.state.members.get(key := groups.pop())) is not None:
                self._unrouted |= dict.fromkeys(members.waiting)
            groups += (fresh := [child for child in self.state.children.get(key, ()) if child not in seen])
            seen.update(fresh)

    def _unfile(self, key: str) -> str:
        if (route := self._routes.pop(key, None)) is None:
            return ""
        queue = self._filed_under.pop(key)
        workloads = self._waiting[queue]
        del workloads[route.workload][key]
        if not workloads[route.workload]:
            del workloads[route.workload]
        if not workloads:
            del self._waiting[queue]
        return queue

    def _file(self, key: str) -> str:
        pod = self.state.pods.get(key)
        if pod is None or not pod.waiting or (route := self.quotas.route(pod)) is None:
            return ""
        local = self.quotas.local_queues.get(route.local_queue)
        if queue := local.cluster_queue if local else route.queue:
            self._routes[key], self._filed_under[key] = route, queue
            self._waiting.setdefault(queue, {}).setdefault(route.workload, {})[key] = pod
        return queue
