"""A run that is there for its figures alone: it keeps no history, and is measured as it goes."""

from msgspec.structs import replace

from muster.controllers.service import Controllers
from muster.experiments.load.synthetic import expected_pods, sample_gangs
from muster.experiments.results.collector import FOLLOWED, Collector
from muster.experiments.scenario.format import Scenario
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig, Duration, QueueSettings
from muster_core.model import resources
from muster_core.model.quantity import ANY_GPU, measured_resource
from muster_core.rpc.clock import now_s
from muster_core.rpc.informer import Change, Informer, with_progress
from muster_core.rpc.transport import CONTROLLERS, Transport

MAX_CHECKED_PODS = 20_000  # with failures, and unless the scenario says

_WATCH_WINDOW = 20_000
_TIDY_EVERY_S = 7 * 86400.0  # The controllers' only work is then to let deleted groups go.


def is_checked(scenario: Scenario) -> bool:
    if scenario.check is not None:
        return scenario.check
    return scenario.failures is None or expected_pods(scenario.jobs, scenario.rate_scale) <= MAX_CHECKED_PODS


def is_lean(scenario: Scenario) -> bool:
    """With only the driver's jobs and no checker, no controller but the autoscaler has work that matters."""
    others = scenario.manifests or scenario.gangs or scenario.timeline or scenario.expect
    return not (others or is_checked(scenario))


def settings_of(scenario: Scenario, *, simulated: bool) -> ClusterConfig:
    """A lean simulation leaves out kubelets, as a replay does, unless a pod takes time to stop."""
    config = scenario.cluster
    config = replace(config, api_server=replace(config.api_server, history=is_checked(scenario)))
    if not (simulated and is_lean(scenario)):
        return config
    window = min(config.api_server.watch_window, _WATCH_WINDOW)
    config = replace(config, api_server=replace(config.api_server, watch_window=window))
    if config.queue.flush_after == QueueSettings().flush_after:  # It only guards against lost wake-ups.
        config = replace(config, queue=replace(config.queue, flush_after=Duration(0)))
    needs_kubelets = any(
        one.stop_takes or one.save_when_evicted or "activeDeadlineSeconds" in one.pod_spec
        for one in scenario.jobs
    )
    return config if needs_kubelets else replace(config, node_agents=0)


def rest_controllers(sim: Simulation) -> None:
    controllers = sim.component(CONTROLLERS)
    assert isinstance(controllers, Controllers)
    if not sim.config.autoscaled_pools:
        controllers.act_every(_TIDY_EVERY_S)


class LiveCollector:
    def __init__(self, scenario: Scenario, transport: Transport) -> None:
        gangs = [*scenario.gangs, *(gang for one in scenario.jobs for gang in sample_gangs(one, "jobs"))]
        as_devices = [ANY_GPU for gang in gangs if gang.pod_spec.get("resourceClaims")]
        resource = measured_resource([*(name for gang in gangs for name in gang.requests), *as_devices])
        self.collector = Collector(resource, scenario.cluster.topology.levels)
        self.informer = Informer(transport, (*FOLLOWED, resources.PODS), self._on_changes)
        self.start_s: float | None = None  # the Unix time of time 0

    def _on_changes(self, changes: list[Change]) -> None:
        time_s = 0.0 if self.start_s is None else now_s() - self.start_s
        for (resource, key, data, deleted), progress in with_progress(changes, self.informer.progress):
            self.collector.observe(time_s, resource, key, data, deleted, progress)
