"""Keeps the status of queues and cohorts, and evicts what runs under `stopPolicy: HoldAndDrain`."""

from collections import Counter
from collections.abc import Iterator

from muster.controllers.controller import Controller
from muster.controllers.queues import status
from muster.controllers.queues.census import READ, Census
from muster.controllers.queues.metrics import QueueMetrics
from muster.controllers.view import View
from muster.controllers.workloads.status import is_reported
from muster_core.config import ClusterConfig
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.quota import volcano
from muster_core.model.quota.accounts import Account, Workload
from muster_core.model.quota.specs import HOLD_AND_DRAIN
from muster_core.model.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, PODS, VOLCANO_QUEUES, Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_QUEUES = (CLUSTER_QUEUES, LOCAL_QUEUES, VOLCANO_QUEUES)
# Every component reads a status that is written, so a busy queue's is written only so often.
_LEAST_REST_S = 1.0
_REST_S_A_QUEUE = 0.02
_REFRESH = ""  # Its other keys are "<CLUSTER_QUEUES or COHORTS>/<the account's name>".


class QueueStatus(Controller):
    watches = (*READ, PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._census: Census | None = None  # only while there is a queue
        self._metrics = QueueMetrics()
        self._rested_s: dict[str, float] = {}
        self._generation = -1

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if not any(self.view.objects[kind] for kind in _QUEUES):
            self._census = None
            return
        self.mark(_REFRESH)
        census = self._census = self._census or self._take_census()
        if resource != PODS:
            for _, key, data, deleted in changes:
                census.set_object(resource, key, None if deleted else data)
                if name := _account_name(census, resource, key):
                    self.mark(f"{COHORTS if resource == COHORTS else CLUSTER_QUEUES}/{name}")
            return
        versions: list[tuple[Pod | None, Pod, bool]] = []
        for _, key, data, deleted in changes:
            versions.append((census.state.pods.get(key), pod := decode_pod(data), deleted))
            census.set_pod(key, None if deleted else pod)
        self._metrics.pods_changed(versions)

    def _take_census(self) -> Census:
        census, self._metrics, self._generation = Census(), QueueMetrics(), -1
        for resource in READ:
            for key, data in self.view.objects[resource].items():
                census.set_object(resource, key, data)
        for key, data in self.view.objects[PODS].items():
            census.set_pod(key, decode_pod(data))
        self._metrics.pods_changed([(None, pod, False) for pod in census.state.pods.values()], counts=False)
        return census

    def metrics(self) -> str:
        return "" if self._census is None else self._metrics.render(self._census)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        if (census := self._census) is None:
            return []
        self._mark_changed(census)
        if key == _REFRESH:
            return []
        if (rested_s := self._rested_s.get(key, now_s)) > now_s:
            self.mark_at(key, rested_s)
            return []
        self._rested_s[key] = now_s + max(_LEAST_REST_S, _REST_S_A_QUEUE * len(census.quotas.accounts))
        resource, _, name = key.partition("/")
        account = (census.quotas.cohorts if resource == COHORTS else census.quotas.accounts).get(name)
        if name.startswith(volcano.PREFIX):
            return self._report_volcano(census, name)
        fair = self.config.quota.fair_sharing
        if resource == COHORTS:
            return (
                self._report(COHORTS, name, status.of_cohort(account, fair_sharing=fair)) if account else []
            )
        pending = Counter(route.local_queue for route, _ in census.pending(name))
        admitted: dict[str, list[Workload]] = {}
        writes: list[Operation] = []
        if account is not None:
            for workload in account.workloads.values():
                admitted.setdefault(workload.local_queue, []).append(workload)
            writes += _drain(census, account)
            whole = status.of_cluster_queue(account, pending.total(), fair_sharing=fair)
            writes += self._report(CLUSTER_QUEUES, name, whole)
        for local_key in census.local_queues.get(name, ()):
            local, running = census.quotas.local_queues[local_key], admitted.get(local_key, [])
            part = status.of_local_queue(local, account, pending[local_key], running)
            writes += self._report(LOCAL_QUEUES, local_key, part)
        return writes

    def _mark_changed(self, census: Census) -> None:
        names = census.refresh()
        if self._generation != census.quotas.generation:  # Whoever has changed a spec is watching.
            self._generation, self._rested_s = census.quotas.generation, {}
            for name in census.quotas.cohorts:
                self.mark(f"{COHORTS}/{name}")
        for name in names:
            account = census.quotas.accounts.get(name)
            above = [f"{COHORTS}/{cohort.name}" for cohort in account.path()][1:] if account else []
            for key in (f"{CLUSTER_QUEUES}/{name}", *above):
                self.mark(key)

    def _report_volcano(self, census: Census, name: str) -> list[Operation]:
        account = census.quotas.cohorts.get(name) or census.quotas.accounts.get(name)
        stored = self.view.get(VOLCANO_QUEUES, key := name.removeprefix(volcano.PREFIX))
        if account is None or stored is None:
            return []
        pending = sum(len(census.pending(queue.name)) for queue in account.queues)
        state = (stored.get("status") or {}).get("state")
        # Only over this version, so that it cannot open a queue that has just been closed.
        guard = {} if state else {"resourceVersion": stored["metadata"]["resourceVersion"]}
        wanted = status.of_volcano_queue(account, pending) | ({} if state else {"state": "Open"})
        return self._report(VOLCANO_QUEUES, key, wanted, **guard)

    def _report(self, resource: str, key: str, wanted: Manifest, **guard: str) -> list[Operation]:
        stored = self.view.get(resource, key)
        if stored is None or is_reported(stored.get("status") or {}, wanted):
            return []
        return [operations.set_status(resource, key, wanted | guard, stored["metadata"]["uid"])]


def _account_name(census: Census, resource: str, key: str) -> str:
    """Of the account whose figures an object reports, or ""."""
    if resource == LOCAL_QUEUES and key in census.quotas.local_queues:
        return census.quotas.local_queues[key].cluster_queue
    if resource == VOLCANO_QUEUES:
        return volcano.PREFIX + key
    return key if resource in (CLUSTER_QUEUES, COHORTS) else ""


def _drain(census: Census, account: Account) -> Iterator[Operation]:
    for workload in account.workloads.values():
        local = census.quotas.local_queues.get(workload.local_queue)
        if account.spec.stop == HOLD_AND_DRAIN:
            kind = "ClusterQueue"
        elif local is not None and local.stop == HOLD_AND_DRAIN:
            kind = "LocalQueue"
        else:
            continue
        for key, holding in workload.holdings.items():
            why = f"The {kind} is stopped"
            yield operations.delete(PODS, key, holding.pod.uid, cause=f"{kind}Stopped", message=why)
