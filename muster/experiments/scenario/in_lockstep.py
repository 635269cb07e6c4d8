"""Plays a scenario that has only jobs in lockstep. The simulation's own services stand by, and see no pod."""

import asyncio
import math
from typing import Any

from apiserver_stub.service import ApiServer
from muster.checker.history import Ending
from muster.experiments.load.submitter import Submitter
from muster.experiments.load.synthetic import draw_jobs, training_of
from muster.experiments.lockstep.play import Lockstep, Moments
from muster.experiments.lockstep.setting_up import ledger_of, suits_lockstep
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.player import Player
from muster.faults.table import FaultTable
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model.pod import Pod
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import APISERVER

# The keys of a pod's spec that neither a controller nor a kubelet acts on.
_FOR_THE_SCHEDULER = {
    *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints"),
    *("preemptionPolicy", "restartPolicy", "schedulerName", "terminationGracePeriodSeconds"),
}
_MOMENTS_AT_ONCE = 200  # before the event loop gets a turn, to show progress and to see a Ctrl-C


def may_play_in_lockstep(scenario: Scenario, config: ClusterConfig) -> bool:
    """For a lean scenario, with the settings that it runs under."""
    if not scenario.jobs or any(one.pod_spec.keys() - _FOR_THE_SCHEDULER for one in scenario.jobs):
        return False
    return not any(pool.devices for pool in config.node_pools or ()) and suits_lockstep(config)


class LockstepPlayer(Player):
    def __init__(self, sim: Simulation, table: FaultTable, scenario: Scenario, seed: int) -> None:
        super().__init__(sim, table, scenario, seed)
        server = sim.component(APISERVER)
        assert isinstance(server, ApiServer) and self.live is not None
        jobs = draw_jobs(scenario.jobs, seed, scenario.rate_scale)
        self._submitter = Submitter(jobs, kubelets=False, on_submit=self._on_submit)
        withdraws = any(one.resubmits or training_of(one, one.name) for one in scenario.jobs)
        rechecks = withdraws or scenario.failures is not None
        self._ledger = ledger_of(server, sim.config, self.start_s, rechecks=rechecks)
        self._lockstep = lockstep = Lockstep(
            sim.config, self._ledger, self._submitter, self._job_refused, self.live.collector, self.start_s
        )
        self._crashes = None if scenario.failures is None else lockstep.add_failures(scenario.failures, seed)
        self._settling_s = math.inf  # since when

    async def play(self, interrupt: asyncio.Event) -> Ending:
        self.stage, lockstep, settled = "running", self._lockstep, False
        for count, _ in enumerate(self._moments(), 1):
            if not count % _MOMENTS_AT_ONCE:
                await asyncio.sleep(lockstep.now_s - now_s())
                if interrupt.is_set():
                    break
        else:
            if not (settled := self._rest_at_s() <= lockstep.now_s):
                self._note_no_rest()
        self.notes += self._submitter.notes()
        if self._crashes is not None:
            lockstep.stop_failures(repair=False)
            self.notes += self._crashes.notes()
        return Ending(time=lockstep.now_s, settled=settled)

    def pods(self) -> list[Pod]:
        return self._ledger.pods()

    def failures(self) -> dict[str, Any] | None:
        return None if self._crashes is None else self._crashes.results()

    async def metrics(self) -> str:
        return self._lockstep.metrics()

    def _moments(self) -> Moments:
        """The stages of `Player._play`."""
        scenario, lockstep = self._scenario, self._lockstep
        lockstep.begin()
        if scenario.duration is None:
            yield from lockstep.until_arrived()
        else:
            yield from lockstep.until_time(self.start_s + scenario.duration)
        if (crashes := self._crashes) is not None:
            if (end_s := crashes.end_s(scenario.duration)) is None:
                yield from lockstep.until_drained(crashes.patience_s(lockstep.now_s - self.start_s))
                crashes.stalled = self._submitter.wanting
            else:
                yield from lockstep.until_time(self.start_s + end_s)
            lockstep.stop_failures(repair=end_s is not None)
        yield from lockstep.until_arrived()
        self._settling_s = lockstep.now_s
        if scenario.until_finished:
            yield from lockstep.until(self._rest_at_s)
        # A wait for quiet that has begun runs out, even past the timeout.
        while lockstep.now_s < min(self._rest_at_s(), self._settling_s + scenario.settle_timeout):
            yield from lockstep.until_time(self._rest_at_s())

    def _rest_at_s(self) -> float:
        if self._scenario.until_finished and self._submitter.busy:
            return math.inf
        backoffs_s = 2 * self._cluster.config.queue.max_backoff if self._lockstep.backing_off else 0
        return max(self._lockstep.changed_s, self._settling_s) + max(self._quiet_s(), backoffs_s)
