"""Grows and shrinks the pools that have `autoscale`.

asked for --created--> starting --its time comes--> started --idle, unneeded--> leaving --still idle--> gone
                          |                            ^                           |
                          +--fails--> gone             +------a pod came first-----+
"""

import logging
from random import Random

import msgspec

from muster.autoscaler import marks
from muster.autoscaler.idle import IdleNodes, comes_with_node
from muster.autoscaler.offers import PoolOffers
from muster.autoscaler.planning import Plan, Round
from muster.autoscaler.trials import Trials
from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster.inputs.pool_layout import POOL, PoolLayout
from muster_core.config import Autoscale, ClusterConfig
from muster_core.model import resources
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

_PLAN = "/plan"  # the key of a round of planning
_GATHER_S = 0.5  # The scheduler has its turn first, and a burst of pods is planned for at once.
_REST_S_A_UNIT = 0.005  # Rounds over a long backlog take a small share of the time.
_LONGEST_REST_S = 10.0

log = logging.getLogger(__name__)


class Autoscaler(Controller):
    """Its keys are node names."""

    def __init__(self, view: View, config: ClusterConfig, random: Random) -> None:
        super().__init__(view, config)
        self._random = random
        self._trials = Trials(config)
        self.watches = tuple(dict.fromkeys([resources.DAEMON_SETS, *self._trials.watches]))
        pools = config.autoscaled_pools
        self._layouts = {pool.name: PoolLayout(pool) for pool in pools}
        self._settings: dict[str, Autoscale] = {pool.name: pool.autoscale for pool in pools if pool.autoscale}
        # The pools' nodes by name, and those of them that are in each passing state.
        self._nodes: dict[str, Manifest] = {}
        self._asked: set[str] = set()
        self._starting: dict[str, None] = {}
        self._leaving: set[str] = set()
        self._idle = IdleNodes()
        self._waiting: dict[str, None] = {}  # pods, oldest first
        self._in_vain: set[str] = set()  # units, since the last complete round
        self._round_due_s: float | None = None
        self._rests_until_s = 0.0
        self._has_listed = False

    def busy_until_s(self) -> float:
        starts_s = (marks.starts_at_s(self._nodes[name]) for name in self._starting)
        return max([self._round_due_s or 0.0, *starts_s]) if self._waiting else 0.0

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if not self._has_listed:  # A pool may be below its minimum, but its first nodes may be on their way.
            self._has_listed = True
            self.mark_at(_PLAN, now_s + _LONGEST_REST_S)
        if resource == resources.NODES:
            changes = [self._observe_node(change, now_s) for change in changes]
        elif resource == resources.DAEMON_SETS:
            for _, key, data, deleted in changes:
                self._trials.set_daemon_set(key, None if deleted else msgspec.json.decode(data))
        if resource in self._trials.watches:
            self._trials.observe(changes, now_s)
        if resource == resources.PODS:
            for _, key, _, _ in changes:
                self._observe_pod(key, now_s)
        if self._waiting or resource == resources.NODES:
            self._plan_soon(now_s)
        elif self._idle.since_s:
            self.mark_at(_PLAN, now_s + min(one.idle_for for one in self._settings.values()))

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        if key == _PLAN:
            self._plan(now_s)
            return []
        if (node := self._nodes.get(key)) is None:
            return []
        if key in self._asked:
            return [operations.create(node)]
        if key in self._starting:
            return self._start(key, node, now_s)
        if key in self._leaving:
            return self._leave(key, node)
        return []

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        if operation.verb == Operation.CREATE and refusal.reason != "AlreadyExists":
            log.warning("node %s cannot be added yet: %s", key, refusal.message)

    def _observe_node(self, change: Change, now_s: float) -> Change:
        """Returns what the trials are to see: a starting node is shown only to a unit that needs it."""
        resource, name, data, deleted = change
        node: Manifest = msgspec.json.decode(data)
        self._asked.discard(name)
        self._starting.pop(name, None)
        self.mark(name)
        if deleted or _pool_of(node) not in self._settings:
            self._nodes.pop(name, None)
            self._leaving.discard(name)
            self._idle.forget(name)
            return change
        self._nodes[name] = node
        if marks.has_taint(node, marks.STARTING):
            self._starting[name] = None
            self._idle.forget(name)
            return resource, name, data, True
        self._idle.follow(name, now_s)
        if marks.has_taint(node, marks.LEAVING):
            self._leaving.add(name)
        else:
            self._leaving.discard(name)  # If it was about to be tainted, the next round decides again.
        return change

    def _observe_pod(self, key: str, now_s: float) -> None:
        pod = self._trials.state.pods.get(key)
        self._idle.set_pod(key, pod, now_s)
        if pod is not None and pod.waiting and self._trials.takes(pod) and not comes_with_node(pod):
            self._waiting[key] = None
        else:
            self._waiting.pop(key, None)

    def _plan_soon(self, now_s: float) -> None:
        if self._round_due_s is None:
            self._round_due_s = max(now_s + _GATHER_S, self._rests_until_s)
            self.mark_at(_PLAN, self._round_due_s)

    def _plan(self, now_s: float) -> None:
        self._round_due_s = None
        taken = self.view.objects[resources.NODES].keys() | self._asked
        members: dict[str, list[Manifest]] = {name: [] for name in self._layouts}
        for node in self._nodes.values():
            members[_pool_of(node)].append(node)
        pools = {name: PoolOffers(layout, members[name], taken) for name, layout in self._layouts.items()}
        for name, pool in pools.items():
            for node in pool.even(self._settings[name].min - len(members[name])).values():
                pool.add(node)
                self._ask_for(node, "", now_s)
        expired = self._expired(members, now_s)
        plan = Plan()
        if self._waiting and (expired or any(pool.room > 0 for pool in pools.values())):
            units = self._trials.in_queue_order(self._waiting)
            planning = Round(self._trials, pools, [self._nodes[name] for name in self._starting], now_s)
            plan = planning.run(units, self._in_vain, strict=self.config.queue.order == "fifo")
            self._rests_until_s = now_s + min(len(units) * _REST_S_A_UNIT, _LONGEST_REST_S)
        for node, unit_key in plan.new_nodes:
            self._ask_for(node, unit_key, now_s)
        if not plan.complete:
            self._plan_soon(now_s)
            return
        self._in_vain.clear()
        for name in plan.needed:
            self._idle.restart(name, now_s)
        self._give_back([name for name in expired if name not in plan.needed], members)
        if due_s := [at_s for name in self._idle.since_s if (at_s := self._expires_s(name)) > now_s]:
            self.mark_at(_PLAN, min(due_s))

    def _ask_for(self, node: Manifest, unit_key: str, now_s: float) -> None:
        name, settings = node["metadata"]["name"], self._settings[_pool_of(node)]
        takes_s = settings.startup_takes + self._random.uniform(0, settings.startup_jitter)
        log.info("adding node %s for %s", name, unit_key or "the pool's minimum")
        self._nodes[name] = marks.as_starting(node, now_s + takes_s, unit_key)
        self._asked.add(name)
        self._starting[name] = None
        self.mark(name)

    def _start(self, name: str, node: Manifest, now_s: float) -> list[Operation]:
        if now_s < (starts_s := marks.starts_at_s(node)):
            self.mark_at(name, starts_s)
            return []
        # Drawn from the uid, so that the node's fate is the same after a restart.
        if Random(node["metadata"]["uid"]).random() < self._settings[_pool_of(node)].startup_failure_rate:
            return [marks.remove(node)]
        return [marks.finish_starting(node)]

    def _expires_s(self, name: str) -> float:
        return self._idle.since_s[name] + self._settings[_pool_of(self._nodes[name])].idle_for

    def _expired(self, members: dict[str, list[Manifest]], now_s: float) -> list[str]:
        """The nodes that have been idle for long enough, the longest first."""
        names = (
            name
            for name in self._idle.since_s
            if self._expires_s(name) <= now_s and name not in self._leaving
            if len(members[pool := _pool_of(self._nodes[name])]) > self._settings[pool].min
            if not marks.is_kept(self._nodes[name])
        )
        return sorted(names, key=self._expires_s)

    def _give_back(self, names: list[str], members: dict[str, list[Manifest]]) -> None:
        staying = {
            pool: sum(node["metadata"]["name"] not in self._leaving for node in nodes)
            for pool, nodes in members.items()
        }
        for name in names:
            pool = _pool_of(self._nodes[name])
            if staying[pool] > self._settings[pool].min:
                log.info("removing idle node %s", name)
                staying[pool] -= 1
                self._leaving.add(name)
                self.mark(name)

    def _leave(self, name: str, node: Manifest) -> list[Operation]:
        """No plan is committed to a node after its taint, so one that is then still empty can go."""
        is_tainted = marks.has_taint(node, marks.LEAVING)
        if not self._idle.has_work(name):
            return [marks.remove(node) if is_tainted else marks.set_taint(node, marks.LEAVING, present=True)]
        if is_tainted:
            return [marks.set_taint(node, marks.LEAVING, present=False)]
        self._leaving.discard(name)
        return []


def _pool_of(node: Manifest) -> str:
    return str((node["metadata"].get("labels") or {}).get(POOL, ""))
