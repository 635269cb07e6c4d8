"""The writes that a scenario makes, in the order of their times."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from kubemodel import resources
from kubemodel.errors import BadInput
from kubemodel.group import PREFERRED_TOPOLOGY
from kubemodel.patch import merge_patch
from kubemodel.pod import RUN_FOR, STOP_TAKES
from kubemodel.resources import RESOURCES, Manifest
from muster.client import full_key
from muster.documents import brief, nearest
from muster.scenario.format import Gangs, Scenario, Step
from wire import operations
from wire.generated.apiserver_pb2 import Operation

# Where a word fits several resources, as "podgroup" does, the first one wins.
_RESOURCE_BY_WORD = {
    word: resource.name
    for resource in reversed(RESOURCES.values())
    for word in (resource.name, resource.plural, resource.kind.lower(), *resource.short_names)
}


class Action(NamedTuple):
    at_s: float
    field: str  # of the scenario, for messages
    writes: list[Operation] | str  # or the path of a file to apply


def actions(scenario: Scenario) -> Iterator[Action]:
    """At equal times: manifests, then gangs, then the timeline. Raises BadInput."""
    steps = sorted(enumerate(scenario.timeline), key=lambda pair: pair[1].at)
    return heapq.merge(
        _applies(0.0, "manifests", scenario.manifests),
        *(_arrivals(gangs, f"gangs[{index}]") for index, gangs in enumerate(scenario.gangs)),
        (action for index, step in steps for action in _step_actions(step, f"timeline[{index}]")),
        key=lambda action: action.at_s,
    )


def gang_names(gangs: Gangs) -> list[str]:
    return [gangs.name] if gangs.count == 1 else [f"{gangs.name}-{index}" for index in range(gangs.count)]


def gang_manifests(gangs: Gangs, name: str) -> list[Manifest]:
    """The PodGroup, then its pods."""
    minimum = gangs.size if gangs.min_count is None else gangs.min_count
    priority = {} if gangs.priority is None else {"priority": gangs.priority}
    policy: Manifest = {"schedulingPolicy": {"gang": {"minCount": minimum}} if minimum else {"basic": {}}}
    if gangs.required_topology:
        policy["schedulingConstraints"] = {"topology": [{"key": gangs.required_topology}]}
    if gangs.disrupt_all:
        policy["disruptionMode"] = {"all": {}}
    group = {
        "apiVersion": RESOURCES[resources.POD_GROUPS].api_version(),
        "kind": "PodGroup",
        "metadata": _metadata(name, {PREFERRED_TOPOLOGY: gangs.preferred_topology}),
        "spec": policy | priority,
    }
    amounts = {resource: str(quantity) for resource, quantity in gangs.requests.items()}
    container = {"name": "main", "image": "worker", "resources": {"requests": amounts, "limits": amounts}}
    spec = {"containers": [container], "schedulingGroup": {"podGroupName": name}} | priority
    spec = merge_patch(spec, gangs.pod_spec)
    timing = {RUN_FOR: gangs.run_for, STOP_TAKES: gangs.stop_takes}
    annotations = {
        key: f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"
        for key, seconds in timing.items()
        if seconds is not None
    }
    pods = (
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _metadata(f"{name}-{index}", annotations),
            "spec": spec,
        }
        for index in range(gangs.size)
    )
    return [group, *pods]


def _metadata(name: str, annotations: dict[str, str]) -> Manifest:
    given = {key: value for key, value in annotations.items() if value}
    return {"name": name, "annotations": given} if given else {"name": name}


def _arrivals(gangs: Gangs, field: str) -> Iterator[Action]:
    for index, name in enumerate(gang_names(gangs)):
        creates = [operations.create(manifest) for manifest in gang_manifests(gangs, name)]
        yield Action(gangs.at + index * gangs.every, field, creates)


def _step_actions(step: Step, field: str) -> Iterator[Action]:
    yield from _applies(step.at, f"{field}.apply", step.apply)
    for index, patch in enumerate(step.patch):
        where = f"{field}.patch[{index}]"
        yield Action(
            step.at, where, [operations.patch(*_locate(patch.object, f"{where}.object"), patch.merge)]
        )
    for index, name in enumerate(step.delete):
        where = f"{field}.delete[{index}]"
        yield Action(step.at, where, [operations.delete(*_locate(name, where))])


def _applies(at_s: float, field: str, items: list[Manifest | str]) -> Iterator[Action]:
    for index, item in enumerate(items):
        where = f"{field}[{index}]"
        if isinstance(item, str):
            yield Action(at_s, where, item)
        elif (str(item.get("apiVersion")), str(item.get("kind"))) in resources.BY_KIND:
            yield Action(at_s, where, [operations.apply(item)])
        else:
            kind, version = brief(item.get("kind")), brief(item.get("apiVersion"))
            raise BadInput(f"{where}: Muster has no kind {kind} in apiVersion {version}")


def _locate(name: str, field: str) -> tuple[str, str]:
    """The resource and the key of KIND/NAME or KIND/NAMESPACE/NAME."""
    word, _, key = name.partition("/")
    resource = _RESOURCE_BY_WORD.get(word.lower())
    if resource is None:
        raise BadInput(f"{field}: unknown kind {brief(word)}; {nearest(word, _RESOURCE_BY_WORD)}")
    if not all(key.split("/")) or key.count("/") > RESOURCES[resource].namespaced:
        raise BadInput(f"{field}: invalid value {brief(name)}: expected KIND/NAME or KIND/NAMESPACE/NAME")
    return resource, full_key(resource, key)
