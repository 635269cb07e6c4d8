"""Each team's use of the measured resource against its quota, over time."""

from array import array
from typing import Any, NamedTuple

import numpy as np

from muster.experiments.load.gangs import QUEUE_NAME, queue_name
from muster_core.model.pod import Pod
from muster_core.model.quantity import is_gpu
from muster_core.model.quota.quotas import Quotas

_DEFAULT = "default/"


class TeamSeries(NamedTuple):
    """Means over the steps of the run's `Series`."""

    used: list[float]
    quota: list[float] | None  # None if it never had a queue


class Team:
    def __init__(self, local_queue: str, account: str) -> None:
        self.local_queue = local_queue
        self.account = account  # for a team that reaches its queue without a LocalQueue
        self.has_queue = False
        self.used: float = 0
        self.quota = 0
        self._steps = array("d", [0.0, 0.0, 0.0])  # time, use, quota; and so on

    def record(self, time_s: float) -> None:
        if self._steps[-3] == time_s:
            del self._steps[-3:]
        self._steps.extend((time_s, self.used, self.quota))

    def figures(self, end_s: float, unit: int) -> dict[str, Any]:
        times_s, used, quota = self._columns()
        spans_s = np.diff(times_s, append=end_s)
        quota_s = float(quota @ spans_s)
        borrowed_s = float(np.maximum(used - quota, 0) @ spans_s)
        return {
            "peak": float(used.max()) / unit,
            "quota": self.quota / unit if self.has_queue else None,
            "use_of_quota": round(float(used @ spans_s) / quota_s, 6) if quota_s else None,
            "borrowed_hours": round(borrowed_s / unit / 3600, 6) if self.has_queue else None,
        }

    def series(self, end_s: float, step_s: float, steps: int) -> TeamSeries:
        times_s, used, quota = self._columns()
        knots_s, edges_s = np.append(times_s, end_s), np.minimum(np.arange(steps + 1) * step_s, end_s)

        def means(levels: Any) -> list[float]:
            areas = np.concatenate([[0], np.cumsum(levels * np.diff(knots_s))])
            return list(np.diff(np.interp(edges_s, knots_s, areas)) / np.maximum(np.diff(edges_s), 1e-9))

        return TeamSeries(means(used), means(quota) if self.has_queue else None)

    def _columns(self) -> Any:
        return np.array(self._steps).reshape(-1, 3).T


class Teams:
    """A team's quota is the nominal quota of its queue, in all flavors together."""

    def __init__(self, resource: str, quotas: Quotas) -> None:
        self._resource = resource
        self._quotas = quotas
        self._generation = quotas.generation
        self.by_name: dict[str, Team] = {}
        self._names: dict[str, str] = {}  # by LocalQueue

    def named(self, name: str) -> str:
        """For the team of a job class or of a trace's row."""
        if name and name not in self.by_name:
            self._add(name, Team(_DEFAULT + queue_name(name), ""))
        return name

    def of_pod(self, pod: Pod) -> str:
        """For a pod from a manifest or a controller: its queue's name, or "" if it has none."""
        route, label = self._quotas.route(pod), pod.labels.get(QUEUE_NAME)
        local_queue = route.local_queue if route else f"{pod.namespace}/{label}" if label else ""
        account = route.queue if route and not local_queue else ""
        name = self._names.get(local_queue) or local_queue.removeprefix(_DEFAULT) or account
        if name and name not in self.by_name:
            self._add(name, Team(local_queue, account))
        return name

    def use(self, name: str, change: float, time_s: float) -> None:
        if name:
            team = self.by_name[name]
            team.used += change
            team.record(time_s)

    def review_quotas(self, time_s: float) -> None:
        if self._generation != self._quotas.generation:
            self._generation = self._quotas.generation
            for team in self.by_name.values():
                self._read_quota(team)
                team.record(time_s)

    def _add(self, name: str, team: Team) -> None:
        """One that shows up late is taken to have had its present quota from the start."""
        self.by_name[name] = team
        if team.local_queue:
            self._names.setdefault(team.local_queue, name)
        self._read_quota(team)
        team.record(0.0)

    def _read_quota(self, team: Team) -> None:
        local = self._quotas.local_queues.get(team.local_queue)
        account = self._quotas.accounts.get(local.cluster_queue if local else team.account)
        limits = account.spec.limits if account else {}
        team.has_queue |= account is not None
        team.quota = sum(one.nominal for (_, resource), one in limits.items() if self._measures(resource))

    def _measures(self, resource: str) -> bool:
        """A queue may also name GPUs by their DeviceClass, such as gpu.nvidia.com."""
        if self._resource == "cpu":
            return resource == "cpu"
        return is_gpu(resource) or (resource.startswith("gpu.") and "/" not in resource)
