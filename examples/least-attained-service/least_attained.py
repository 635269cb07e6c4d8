"""A queue order: among equal priorities, the team that has had the least GPU time goes first.

muster run examples/least-attained-service/scenario.yaml --sim
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from muster.plugins import FollowPods, Pod, QueuedEntry, QueueSort

GPU = "nvidia.com/gpu"


@dataclass
class Account:
    gpus: int = 0  # that the team holds now
    gpu_seconds: float = 0.0
    as_of_s: float = 0.0

    def settle(self, now_s: float, more_gpus: int = 0) -> None:
        self.gpu_seconds += self.gpus * (now_s - self.as_of_s)
        self.gpus, self.as_of_s = self.gpus + more_gpus, now_s


class LeastAttainedService(QueueSort, FollowPods):
    name = "LeastAttainedService"

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.accounts: defaultdict[str, Account] = defaultdict(Account)
        self.ranks: dict[str, int] = {}  # from 1; a team that has never run comes before them all

    def pod_bound(self, pod: Pod, team: str, now_s: float) -> None:
        self.accounts[team].settle(now_s, pod.requests.get(GPU, 0))

    def pod_ended(self, pod: Pod, team: str, now_s: float) -> None:
        self.accounts[team].settle(now_s, -pod.requests.get(GPU, 0))

    def sort_again(self, now_s: float) -> bool:
        """Only when one team has overtaken another, because sorting reads the whole queue."""
        for account in self.accounts.values():
            account.settle(now_s)
        teams = sorted(self.accounts, key=lambda team: self.accounts[team].gpu_seconds)
        before, self.ranks = self.ranks, {team: rank for rank, team in enumerate(teams, 1)}
        return self.ranks != before

    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        return (-entry.priority, entry.extra, not entry.running, self.ranks.get(entry.team, 0), *entry.age)
