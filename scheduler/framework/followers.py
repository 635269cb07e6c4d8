"""Tells the FollowPods plugins of one process which pods have been bound, and which have ended."""

from collections.abc import Iterable

from muster_core.model import resources
from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState
from muster_core.rpc.informer import Change
from scheduler.framework.interface import FollowPods
from scheduler.framework.profile import Profile
from scheduler.framework.teams import team_of


def pod_keys(changes: list[Change]) -> Iterable[str]:
    return (key for resource, key, _, _ in changes if resource == resources.PODS)


class Followers:
    def __init__(self, profiles: Iterable[Profile], state: ClusterState) -> None:
        self._plugins = [
            plugin
            for profile in dict.fromkeys(profiles)
            for plugin in profile.plugins
            if isinstance(plugin, FollowPods)
        ]
        self._state = state
        self._bound: dict[str, tuple[Pod, str]] = {}  # by key, with the team at that time

    def follow(self, keys: Iterable[str], now_s: float) -> None:
        """Call once the state has taken in the changes to these pods."""
        if self._plugins:
            for key in keys:
                self._follow_pod(key, now_s)

    def _follow_pod(self, key: str, now_s: float) -> None:
        pod = self._state.pods.get(key)
        if key in self._bound:
            old, team = self._bound[key]
            last = pod if pod is not None and pod.uid == old.uid else old
            if last is pod and last.holds_room:
                self._bound[key] = last, team
                return
            del self._bound[key]
            for plugin in self._plugins:
                plugin.pod_ended(last, team, now_s)
        if pod is not None and pod.holds_room:
            team = team_of(pod, self._state)
            self._bound[key] = pod, team
            for plugin in self._plugins:
                plugin.pod_bound(pod, team, now_s)
