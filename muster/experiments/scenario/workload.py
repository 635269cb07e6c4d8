"""The writes that a scenario makes, in the order of their times."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from muster.client.defined_kinds import DefinedKinds, definitions_among
from muster.client.items import Item
from muster.client.kind_names import resource_named
from muster.client.manifests import read_items, resource_of, warnings_about
from muster.experiments.load.gangs import Gangs, gang_manifests, gang_names
from muster.experiments.load.job import Job, Submission
from muster.experiments.scenario.format import Scenario, Step
from muster.inputs.documents import brief
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation


class Action(NamedTuple):
    at_s: float
    field: str  # of the scenario, for messages
    writes: list[Operation] | str  # or the path of a file to apply


def actions(scenario: Scenario) -> Iterator[Action]:
    """At equal times: manifests, then gangs, then the timeline. Raises BadInput."""
    defined = _defined_by(scenario)
    steps = sorted(enumerate(scenario.timeline), key=lambda pair: pair[1].at)
    return heapq.merge(
        _applies(0.0, "manifests", scenario.manifests, defined),
        *(_arrivals(gangs, f"gangs[{index}]") for index, gangs in enumerate(scenario.gangs)),
        (action for index, step in steps for action in _step_actions(step, f"timeline[{index}]", defined)),
        key=lambda action: action.at_s,
    )


def inline_warnings(scenario: Scenario) -> list[str]:
    """About the manifests in the scenario itself. Those in files are warned of as they are read."""
    given, defined = _applied_by(scenario), _defined_by(scenario)
    return warnings_about(
        Item(scenario.name, resource_of(one, scenario.name, defined), one)
        for one in given
        if not isinstance(one, str)
    )


def _applied_by(scenario: Scenario) -> list[Manifest | str]:
    return [*scenario.manifests, *(item for step in scenario.timeline for item in step.apply)]


def _defined_by(scenario: Scenario) -> DefinedKinds:
    def definitions() -> Iterator[Manifest]:
        for item in _applied_by(scenario):
            if isinstance(item, str):
                yield from definitions_among(read_items([item]))
            elif item.get("kind") == "CustomResourceDefinition":
                yield item

    return DefinedKinds(definitions)


def gang_submissions(scenario: Scenario) -> Iterator[Submission]:
    """When each of the scenario's `gangs` is meant to arrive."""
    for gangs in scenario.gangs:
        for index, name in enumerate(gang_names(gangs)):
            at_s = gangs.at + index * gangs.every
            yield Submission(Job(name=name, job_class=gangs.name, at_s=at_s, gang=gangs), name, at_s)


def _arrivals(gangs: Gangs, field: str) -> Iterator[Action]:
    for index, name in enumerate(gang_names(gangs)):
        creates = [operations.create(manifest) for manifest in gang_manifests(gangs, name)]
        yield Action(gangs.at + index * gangs.every, field, creates)


def _step_actions(step: Step, field: str, defined: DefinedKinds) -> Iterator[Action]:
    yield from _applies(step.at, f"{field}.apply", step.apply, defined)
    for index, patch in enumerate(step.patch):
        where = f"{field}.patch[{index}]"
        yield Action(
            step.at,
            where,
            [operations.patch(*locate(patch.object, f"{where}.object", defined), patch.merge)],
        )
    for index, name in enumerate(step.delete):
        where = f"{field}.delete[{index}]"
        yield Action(step.at, where, [operations.delete(*locate(name, where, defined))])


def _applies(at_s: float, field: str, items: list[Manifest | str], defined: DefinedKinds) -> Iterator[Action]:
    for index, item in enumerate(items):
        where = f"{field}[{index}]"
        if isinstance(item, str):
            yield Action(at_s, where, item)
        else:
            resource = resource_of(item, where, defined)
            yield Action(at_s, where, [operations.apply(item, resource.name)])


def locate(name: str, field: str, defined: DefinedKinds) -> tuple[str, str]:
    """The resource and the key of KIND/NAME or KIND/NAMESPACE/NAME."""
    word, _, key = name.partition("/")
    try:
        resource = resource_named(word, defined)
    except BadInput as error:
        raise BadInput(f"{field}: {error}") from None
    if not all(key.split("/")) or key.count("/") > resource.namespaced:
        raise BadInput(f"{field}: invalid value {brief(name)}: expected KIND/NAME or KIND/NAMESPACE/NAME")
    return resource.name, f"default/{key}" if resource.namespaced and "/" not in key else key
