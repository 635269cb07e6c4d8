"""Refuses, before anything starts, a scenario that could only go wrong later."""

import math
from copy import deepcopy

from msgspec.structs import replace

from muster.client.items import Item
from muster.client.manifests import apply_items, read_items
from muster.experiments.failures.settings import check_failures, check_slowdown, mean_s
from muster.experiments.load.gangs import gang_manifests, gang_names
from muster.experiments.load.synthetic import expected_pods, mean_rate, sample_gangs
from muster.experiments.scenario.format import Expectation, Range, Scenario, Step
from muster.experiments.scenario.workload import actions
from muster.faults.validation import check_fault
from muster.inputs.documents import brief, to_plain
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.faults import NodeFault
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.transport import CONTROLLERS, component_names
from muster_core.rpc.virtual_loop import run_virtual

MAX_GENERATED_PODS = 2_000_000

_MADE_LATER = (resources.PODS, resources.POD_GROUPS, resources.WORKLOADS)


def check_scenario(scenario: Scenario) -> None:
    """Raises BadInput."""
    check_gangs(scenario)
    _check_jobs(scenario)
    _check_times(scenario)
    _check_expectations(scenario.expect, "expect")
    run_virtual(_dry_run(scenario))


def check_items(items: list[Item]) -> None:
    """Raises BadInput if a new cluster would refuse them."""

    async def dry_run() -> None:
        async with Simulation(ClusterConfig(node_pools=[], node_agents=0, schedulers=0)) as sim:
            sim.pause(CONTROLLERS)
            await apply_items(sim.client, deepcopy(items))

    run_virtual(dry_run())


def check_gangs(scenario: Scenario) -> None:
    total = sum(gangs.size * gangs.count for gangs in scenario.gangs)
    if total > MAX_GENERATED_PODS:
        raise BadInput(f"gangs: {total:,} pods in all, where at most {MAX_GENERATED_PODS:,} may be generated")
    taken: set[str] = set()
    for index, gangs in enumerate(scenario.gangs):
        if (gangs.min_count or 0) > gangs.size:
            raise BadInput(
                f"gangs[{index}].minCount: invalid value {gangs.min_count}: more than the size, {gangs.size}"
            )
        if gangs.lone and (gangs.required_topology or gangs.preferred_topology or gangs.disrupt_all):
            raise BadInput(f"gangs[{index}].lone: topology and disruptAll need a PodGroup")
        if clash := taken.intersection(gang_names(gangs)):
            raise BadInput(f"gangs[{index}].name: an earlier entry also makes a gang {brief(min(clash))}")
        taken.update(gang_names(gangs))


def _check_jobs(scenario: Scenario) -> None:
    if (total := expected_pods(scenario.jobs, scenario.rate_scale)) > MAX_GENERATED_PODS:
        raise BadInput(
            f"jobs: about {total:,.0f} pods, where at most {MAX_GENERATED_PODS:,} may be generated"
        )
    names = [gangs.name for gangs in scenario.gangs]
    for index, job_class in enumerate(scenario.jobs):
        if job_class.name in names:
            raise BadInput(f"jobs[{index}].name: {brief(job_class.name)} is taken by another entry")
        names.append(job_class.name)
        if job_class.save_when_evicted and not scenario.cluster.node_agents:
            raise BadInput(f"jobs[{index}].saveWhenEvicted: with nodeAgents: 0 no pod has a grace period")


def _check_with_nodes(scenario: Scenario, nodes: list[Manifest]) -> None:
    """`nodes` are those that the run starts with."""
    for index, job_class in enumerate(scenario.jobs):
        check_slowdown(job_class.slowdown_across, nodes, f"jobs[{index}].slowdownAcross")
    if (failures := scenario.failures) is None:
        return
    pools = [pool.name for pool in scenario.cluster.node_pools or ()]
    check_failures(failures, nodes, pools, scenario.duration or _expected_s(scenario))
    if not (failures.trace or scenario.duration or any(one.run_for is not None for one in scenario.jobs)):
        raise BadInput('failures: need an end: give the scenario a "duration", or "jobs" with a "runFor"')


def _expected_s(scenario: Scenario) -> float:
    """Roughly how long the run takes if no job waits."""
    ends_s = [scenario.planned_s]
    for one in scenario.jobs:
        arrivals, rate = one.arrivals, mean_rate([one], scenario.rate_scale)
        arriving_s = min(arrivals.duration or math.inf, (arrivals.count or math.inf) / rate) if rate else 0.0
        ends_s.append(arrivals.at + arriving_s + mean_s(one.run_for or 0))
    return max(ends_s)


def _check_times(scenario: Scenario) -> None:
    def within(field: str, time_s: float) -> None:
        if scenario.duration is not None and time_s > scenario.duration:
            raise BadInput(
                f"{field}: reaches {time_s:g}s, after the scenario's duration of {scenario.duration:g}s"
            )

    for index, gangs in enumerate(scenario.gangs):
        within(f"gangs[{index}].at", gangs.at + (gangs.count - 1) * gangs.every)
    for index, step in enumerate(scenario.timeline):
        if step == Step(at=step.at):
            raise BadInput(
                f"timeline[{index}]: does nothing; add fault, heal, apply, patch, delete or expect"
            )
        within(f"timeline[{index}].at", step.at)
        if step.fault is not None:
            within(f"timeline[{index}].fault.for", step.at + (step.fault.duration or 0))
        _check_expectations(step.expect, f"timeline[{index}].expect")


def _check_expectations(expectations: list[Expectation], field: str) -> None:
    for index, expectation in enumerate(expectations):
        amounts = {**expectation.amounts(), **expectation.domains}
        if not amounts:
            raise BadInput(f"{field}[{index}]: expects nothing; add a count such as `running: 4`")
        for name, amount in amounts.items():
            low, high = (amount.min, amount.max) if isinstance(amount, Range) else (amount, amount)
            if low < 0 or (high is not None and high < low):
                raise BadInput(
                    f"{field}[{index}].{name}: invalid value {brief(to_plain(amount))}: no count is that"
                )


async def _dry_run(scenario: Scenario) -> None:
    """Makes the scenario's writes on an API server of its own, to see which would be refused."""
    config = ClusterConfig(node_pools=scenario.cluster.node_pools, node_agents=0, schedulers=0)
    # The gangs of one entry differ only in their names, of which the last is the longest.
    samples = [
        replace(gangs, name=gang_names(gangs)[-1], count=1, size=min(gangs.size, 2))
        for gangs in scenario.gangs
    ]
    faults = sorted((step.at, index) for index, step in enumerate(scenario.timeline) if step.fault)
    async with Simulation(config) as sim:
        sim.pause(CONTROLLERS)  # A Job would make all of its pods.

        async def check_faults_before(time_s: float) -> None:
            while faults and faults[0][0] < time_s:
                index = faults.pop(0)[1]
                fault = scenario.timeline[index].fault
                assert fault is not None
                nodes = await sim.client.list(resources.NODES) if isinstance(fault, NodeFault) else []
                check_fault(fault, component_names(scenario.cluster), nodes, f"timeline[{index}].fault.")

        needs_nodes = scenario.failures is not None or any(one.slowdown_across for one in scenario.jobs)
        for action in actions(replace(scenario, gangs=samples)):
            if needs_nodes and action.at_s:
                needs_nodes = False
                _check_with_nodes(scenario, await sim.client.list(resources.NODES))
            await check_faults_before(action.at_s)
            if isinstance(action.writes, str):
                await apply_items(sim.client, read_items([action.writes]))
                continue
            for index, error in (await sim.client.try_write(action.writes)).items():
                operation = action.writes[index]
                # Pods and groups may be made by a controller, or be among the gangs that were left out.
                made_later = (
                    operation.verb in (Operation.PATCH, Operation.DELETE)
                    and operation.resource in _MADE_LATER
                )
                if not (error.code == 404 and made_later):
                    raise BadInput(f"{action.field}: {error.message}")
        await check_faults_before(math.inf)
        if needs_nodes:
            _check_with_nodes(scenario, await sim.client.list(resources.NODES))
        for index, job_class in enumerate(scenario.jobs):
            for number, gang in enumerate(sample_gangs(job_class, f"jobs[{index}]")):
                manifests = gang_manifests(
                    replace(gang, size=1, min_count=None), f"{job_class.name}-{number:07}-r00000"
                )
                for error in (await sim.client.try_write(map(operations.create, manifests))).values():
                    raise BadInput(f"jobs[{index}]: {error.message}")
