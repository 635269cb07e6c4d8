"""Runs a scenario in virtual time or on real processes, and has the checker judge its history."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apiserver_stub.storage.disk import read_history
from muster.checker import Verdict, check
from muster.checker.history import Ending, FaultMark, Header, history_lines, parse_history
from muster.experiments.load.job import Submission
from muster.experiments.results.collector import Collector
from muster.experiments.scenario import outside_scheduler, study
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.in_lockstep import LockstepPlayer, may_play_in_lockstep
from muster.experiments.scenario.observer import count_states, why_waiting
from muster.experiments.scenario.player import Player
from muster.faults.table import FaultTable, FileFaultTable
from muster.runtime import launcher
from muster.runtime.errors import ClusterFailed
from muster.runtime.garbage import lazy_collection
from muster.runtime.simulation import Simulation
from muster.tracing.recording import recording
from muster.tracing.spans import Trace, assemble
from muster_core.config import ClusterConfig, without_heartbeats
from muster_core.model.errors import BadInput
from muster_core.rpc.faults import may_silence_agents, strikes_control_plane
from muster_core.rpc.tracing import Mark
from muster_core.rpc.transport import component_names
from muster_core.rpc.virtual_loop import run_virtual


@dataclass(frozen=True)
class Result:
    header: Header
    start_s: float  # Unix time of the scenario's time 0
    ending: Ending
    history: list[bytes]  # the lines of the history file
    verdict: Verdict
    marks: list[FaultMark]  # the faults that struck
    pods: dict[str, int]  # at the end, by state
    why_waiting: str  # empty if no pod waits at the end
    unmet: list[str]  # expectations
    refusals: list[str]  # of the scenario's own writes
    notes: list[str]
    interrupted: bool
    seed: int  # of the load, also when time was real
    submissions: list[Submission]
    metrics: str  # the Prometheus page at the end
    trace: Trace | None = None
    collector: Collector | None = None  # of a run that kept no history, which the checker has not judged
    failures: dict[str, Any] | None = None  # what the failure model did

    @property
    def ok(self) -> bool:
        return self.verdict.ok and not self.unmet


class Controls:
    """How a caller follows a run, and ends it early."""

    def __init__(self, *, measure: bool = False, trace: bool = False) -> None:
        self.measure = measure  # whether to fetch the components' metrics at the end
        self.trace = trace
        self.interrupt = asyncio.Event()
        self.player: Player | None = None


def simulate(scenario: Scenario, seed: int | None = None, *, direct: bool = True) -> Result:
    """The same scenario and seed give the same history. An exception in a component is raised here.

    It takes the direct path if it may and the control plane has no faults.
    """
    return run_virtual(run_simulated(scenario, seed, direct=direct))


async def run_simulated(
    scenario: Scenario,
    seed: int | None = None,
    controls: Controls | None = None,
    *,
    direct: bool = True,
    play: Callable[[Simulation, FaultTable, Scenario, int], Player] = Player,
    expect_faults: bool = False,
) -> Result:
    """With `expect_faults`, it is ready for others than the scenario's."""
    controls = controls or Controls()
    seed = scenario.seed if seed is None else seed
    config = study.settings_of(scenario, simulated=not expect_faults)
    faults = [step.fault for step in scenario.timeline if step.fault]
    if not (expect_faults or any(map(may_silence_agents, faults))):
        config = without_heartbeats(config)
    direct = direct and not expect_faults and not any(map(strikes_control_plane, faults))
    lean = study.is_lean(scenario) and not expect_faults
    if lean and direct and play is Player and not controls.trace and may_play_in_lockstep(scenario, config):
        play = LockstepPlayer
    async with Simulation(config, seed, direct=direct, explains=not lean, traced=controls.trace) as sim:
        if lean and not config.node_agents:
            study.rest_controllers(sim)
        controls.player = player = play(sim, sim.fault_table, scenario, seed)
        with lazy_collection():
            ending = await player.play(controls.interrupt)
        page = await player.metrics() if controls.measure else ""
    header = header_of(config, scenario.name, seed)
    return _judge(header, player, ending, sim.disk.history, page, sim.marks, controls)


async def run_real(
    scenario: Scenario,
    seed: int | None = None,
    controls: Controls | None = None,
    *,
    state_dir: Path | None = None,
    scheduler_command: list[str] | None = None,
) -> Result:
    """On a cluster of its own. The seed covers only the scenario's side: real processes race."""
    controls = controls or Controls()
    config = study.settings_of(scenario, simulated=False)
    if state_dir is not None and launcher.StateDir(state_dir).database.exists():
        raise BadInput(f"--state {state_dir}: holds another cluster's data, and a scenario starts from none")
    async with launcher.launch(config, state_dir) as cluster:
        table = FileFaultTable(cluster.state.path)
        controls.player = player = Player(cluster, table, scenario, scenario.seed if seed is None else seed)
        async with AsyncExitStack() as stack:
            spans = await stack.enter_async_context(recording(cluster)) if controls.trace else []
            log, outsider = cluster.state.log("outside-scheduler"), None
            if scheduler_command:
                outsider = stack.enter_context(
                    outside_scheduler.running(scheduler_command, cluster.kubeconfig, log)
                )
            ending = await player.play(controls.interrupt)
            if outsider is not None and outsider.poll() is not None and not controls.interrupt.is_set():
                last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][-300:]
                raise ClusterFailed(
                    f"the scheduler command ended early, with status {outsider.returncode}: {last_words}"
                )
        page = await player.metrics() if controls.measure else ""
        writes = list(read_history(cluster.state.database))
    return _judge(header_of(config, scenario.name), player, ending, writes, page, spans, controls)


def header_of(config: ClusterConfig, name: str = "", seed: int | None = None) -> Header:
    """The checker loads no plugins, so it is told what kind each one is."""
    if config.scheduling.configuration is None:
        return Header(config=config, name=name, seed=seed)
    from scheduler.configuration import multi_points  # slow to import, and seldom needed

    return Header(config=config, name=name, seed=seed, multi_points=multi_points(config))


def _judge(
    header: Header,
    player: Player,
    ending: Ending,
    writes: list[bytes],
    page: str,
    spans: list[Mark],
    controls: Controls,
) -> Result:
    # The history starts with the cluster, so a write's version is its line number.
    writes = writes[: player.last_version]
    marks = sorted(player.injector.marks, key=lambda mark: mark.time)
    lines = [] if player.live else list(history_lines(header, marks, player.recorder.acks, writes, ending))
    if player.live is not None:
        player.live.collector.close(ending.time - player.start_s)
    names, pods = component_names(header.config), player.pods()
    return Result(
        header=header,
        start_s=player.start_s,
        ending=ending,
        history=lines,
        verdict=Verdict() if player.live else check(parse_history(lines)),
        marks=marks,
        pods=count_states(pods),
        why_waiting=why_waiting(pods, explained=player.live is None),
        unmet=player.unmet,
        refusals=player.refusals,
        notes=player.notes,
        interrupted=controls.interrupt.is_set(),
        seed=player.seed,
        submissions=player.submissions,
        metrics=page,
        collector=player.live.collector if player.live else None,
        failures=player.failures(),
        trace=assemble(spans, marks, names, player.start_s, ending.time) if controls.trace else None,
    )
