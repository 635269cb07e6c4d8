"""The scheduler component: one watch and one cache, used by one session after another."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import msgspec

from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s, stopwatch
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import Context, Handlers, Unavailable
from muster_core.rpc.writer import Writer
from scheduler.cache.columns import NOMINATED
from scheduler.conditions import Conditions
from scheduler.configuration import load_profiles, watched_resources
from scheduler.cycle.explain import explain_unit
from scheduler.cycle.explain_scores import ScoresRequest, explain_scores
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework.followers import Followers, pod_keys
from scheduler.framework.scores import InvalidScore
from scheduler.gates import choose_parts
from scheduler.queue_client import SessionExpired
from scheduler.session import OnDecision, Session

_PAUSE_BETWEEN_SESSIONS_S = 0.1
log = logging.getLogger(__name__)


class SchedulerService:
    def __init__(self, context: Context, on_decision: OnDecision | None = None) -> None:
        self._context = context
        self._on_decision = on_decision
        self._parts = choose_parts(context.config.feature_gates)
        profiles = load_profiles(context.config)
        self._scheduler_names = set(profiles)
        self._metrics = SchedulerMetrics(stopwatch())
        self._scheduler = Scheduler(context.config, self._parts, profiles, self._metrics)
        self._cache = self._scheduler.cache
        self._followers = Followers(profiles.values(), self._cache.state)
        self._informer = Informer(
            context.transport, watched_resources(profiles), self._on_changes, brief=True
        )
        self._writer = Writer(context)
        self._session: Session | None = None

    @property
    def ready(self) -> bool:
        return self._informer.synced

    def handlers(self) -> Handlers:
        return {}

    def inspect(self, topic: str, argument: str) -> Any:
        cache = self._cache
        match topic:
            case "status":
                leases = self._session.queue.leases if self._session else 0
                counts = {"assumed": len(cache.assumed), "leases": leases}
                return counts | {
                    "conflicts": int(self._metrics.conflicts.values[()]),
                    "version": cache.version,
                }
            case "cache":
                placed = cache.snapshot.placed.items()
                return {
                    key: cache.snapshot.names[item.row] for key, item in placed if item.presence != NOMINATED
                }
            case "metrics":
                return self._metrics.render(
                    cache, list(dict.fromkeys(cycle.placer for cycle in self._scheduler.cycles.values()))
                )
            case "explain":
                try:
                    return explain_unit(argument, self._scheduler, now_s())
                except InvalidScore:  # The pod's own condition names the plugin.
                    cache.snapshot.rollback(0)
            case "scores":
                with suppress(InvalidScore):
                    return explain_scores(msgspec.json.decode(argument, type=ScoresRequest), self._scheduler)
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            tasks.create_task(self._writer.run())
            await self._informer.reach(0)
            conditions = Conditions(self._informer, self._writer, self._scheduler_names)
            while True:
                self._session = Session(
                    self._context,
                    self._informer,
                    self._scheduler,
                    conditions,
                    self._parts.max_committing_pods,
                    self._on_decision,
                )
                try:
                    await self._session.run()
                except* (SessionExpired, Unavailable, ApiError) as ended:
                    log.info("session %s ended: %r", self._session.id, ended.exceptions[0])
                self._session = None
                await asyncio.sleep(_PAUSE_BETWEEN_SESSIONS_S)

    def _on_changes(self, changes: list[Change]) -> None:
        self._cache.apply(changes, self._informer.version, self._informer.progress, now_s())
        self._followers.follow(pod_keys(changes), now_s())
        if self._session is not None:
            self._session.binding.cluster_changed(changes)
