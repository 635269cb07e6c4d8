"""`muster schedule --dry-run`. It is built from the watches alone, so it has nothing that could write."""

import asyncio
import logging

from muster.kube.decisions import DecisionLog
from muster.kube.endpoints import Address, endpoints, why_behind
from muster.kube.rest import Rest
from muster.kube.what_if import WhatIf, mirror_for, objects_of
from muster_core.config import ClusterConfig
from muster_core.instruments import exposition, gauge
from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s, stopwatch

_MIN_PAUSE_S = 0.2
_PAUSE_PER_WORK = 4  # However long the backlog, rounds take a fifth of a core at most.
_YIELD_AFTER_S = 0.02

log = logging.getLogger(__name__)


async def serve_dry_run(rest: Rest, config: ClusterConfig, listen: Address) -> None:
    """Runs until cancelled."""
    dry_run = _DryRun(rest, config)
    async with endpoints(listen, dry_run):
        await dry_run.run()


class _DryRun:
    def __init__(self, rest: Rest, config: ClusterConfig) -> None:
        """Raises BadInput."""
        self._config = config
        self._mirror = mirror_for(rest, config)
        self._what_if = WhatIf(config)
        self._decisions = DecisionLog(dry_run=True)

    def why_not_ready(self) -> str:
        return why_behind(self._mirror)

    def metrics(self) -> str:
        text, pending = "Pods that wait for any scheduler.", len(self._what_if.pending)
        return exposition(self._decisions, [gauge("muster_dry_run_pending_pods", text, (), {(): pending})])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._mirror.run())
            await self._mirror.wait_synced()
            state = self._mirror.view.state
            log.info("dry run, which writes nothing: %d nodes, %d pods", len(state.nodes), len(state.pods))
            while True:
                await self._follow()
                log.warning("fell too far behind the cluster; starting afresh")
                self._what_if = WhatIf(self._config)

    async def _follow(self) -> None:
        """Returns if the view's log no longer reaches back to the last round."""
        view, clock = self._mirror.view, stopwatch()
        changes = objects_of(view)
        while True:
            version, started_s = view.version, clock()
            for decision in self._what_if.apply(changes, now_s()):
                self._decisions.write(decision)
            await self._round()
            await asyncio.sleep(max(_MIN_PAUSE_S, _PAUSE_PER_WORK * (clock() - started_s)))
            while view.version == version:
                await view.changed.wait()
            try:
                changes = view.changes_after(version)
            except ApiError:
                return

    async def _round(self) -> None:
        clock = stopwatch()
        yield_at_s = clock() + _YIELD_AFTER_S
        for decision in self._what_if.round(now_s()):
            if decision is not None:
                self._decisions.write(decision)
            if clock() > yield_at_s:  # Let the watches and the probes move.
                await asyncio.sleep(0)
                yield_at_s = clock() + _YIELD_AFTER_S
