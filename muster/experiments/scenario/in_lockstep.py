"""Plays a scenario that has only jobs in lockstep. The simulation's own services stand by, and see no pod."""

import asyncio
import math

from apiserver_stub.service import ApiServer
from muster.checker.history import Ending
from muster.experiments.load.submitter import Submitter
from muster.experiments.load.synthetic import draw_jobs, training_of
from muster.experiments.lockstep.play import Lockstep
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
    if scenario.failures or not (scenario.jobs and scenario.until_finished):
        return False
    if any(training_of(one, one.name) or one.pod_spec.keys() - _FOR_THE_SCHEDULER for one in scenario.jobs):
        return False
    return not any(pool.devices for pool in config.node_pools or ()) and suits_lockstep(config)


class LockstepPlayer(Player):
    def __init__(self, sim: Simulation, table: FaultTable, scenario: Scenario, seed: int) -> None:
        super().__init__(sim, table, scenario, seed)
        server = sim.component(APISERVER)
        assert isinstance(server, ApiServer) and self.live is not None
        jobs = draw_jobs(scenario.jobs, seed, scenario.rate_scale)
        self._submitter = Submitter(jobs, kubelets=False, on_submit=self._on_submit)
        self._ledger = ledger_of(server, sim.config, self.start_s, self._job_refused)
        self._lockstep = Lockstep(
            sim.config, self._ledger, self._submitter, self.live.collector, self.start_s
        )

    async def play(self, interrupt: asyncio.Event) -> Ending:
        self.stage, lockstep = "running", self._lockstep
        lockstep.begin()
        while not interrupt.is_set():
            for _ in range(_MOMENTS_AT_ONCE):
                if not lockstep.advance(end_s := self._rest_at_s()):
                    return Ending(time=max(end_s, lockstep.now_s), settled=True)
            await asyncio.sleep(lockstep.now_s - now_s())
        return Ending(time=lockstep.now_s, settled=False)

    def pods(self) -> list[Pod]:
        return self._ledger.pods()

    async def metrics(self) -> str:
        return self._lockstep.metrics()

    def _rest_at_s(self) -> float:
        if self._submitter.busy:
            return math.inf
        since_s = max(self._lockstep.changed_s, self.start_s + (self._scenario.duration or 0))
        backoffs_s = 2 * self._cluster.config.queue.max_backoff if self._lockstep.backing_off else 0
        return since_s + max(self._quiet_s(), backoffs_s)
