"""Refuses a fault that could never strike, and finds the nodes that a fault means."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

from muster.faults.server import WHOLE_CALLS
from muster.inputs.cluster_config import RACK
from muster.inputs.documents import brief, nearest
from muster_core.model.errors import BadInput
from muster_core.model.node import ZONE
from muster_core.model.resources import RESOURCES, Manifest
from muster_core.rpc import faults
from muster_core.rpc.faults import CLIENT, Fault, NodeFault, matches_name, role_of
from muster_core.rpc.retry import is_transient_code
from muster_core.rpc.transport import APISERVER

KINDS: dict[str, type[Fault]] = {str(kind.__struct_config__.tag): kind for kind in get_args(Fault)}
POINTS = {
    "after-assume": "scheduler",
    "permit-wait": "scheduler",
    "between-binds": "scheduler",
    "after-commit": "scheduler",
    "before-commit-reply": APISERVER,
}

_REST_CALLERS = ("kubectl", "kube-scheduler")
_ZONE_LABELS = (ZONE, "cortex/topology-zone")
_SHORTEST_FLAP_S = 0.1


def check_kind(data: Any, where: str) -> None:
    """Before conversion, to name the nearest kind."""
    if isinstance(data, dict) and isinstance(kind := data.get("kind"), str):
        _choose(kind, KINDS, f"{where}kind")


def check_fault(fault: Fault, components: Sequence[str], nodes: Sequence[Manifest], where: str = "") -> None:
    """`where` goes before a field's name in the message of the BadInput."""
    targets = [*components, *map(role_of, components)]
    if fault.duration is not None and fault.duration <= 0:
        raise BadInput(f"{where}for: invalid value 0: a fault must last; leave it out to last until healed")
    if isinstance(fault, faults.ProcessFault):
        _choose(fault.target, targets, f"{where}target")
        if isinstance(fault, faults.Restart) and (fault.point or fault.duration):
            raise BadInput(
                f'{where}{"point" if fault.point else "for"}: does not go with restart; use "kill"'
            )
        if fault.point:
            _choose(fault.point, POINTS, f"{where}point")
            if POINTS[fault.point] != role_of(fault.target):
                raise BadInput(f"{where}point: only the {POINTS[fault.point]} passes {brief(fault.point)}")
    elif isinstance(fault, faults.SlowCycles):
        _choose(fault.target, [name for name in targets if role_of(name) == "scheduler"], f"{where}target")
    elif isinstance(fault, faults.LinkFault):
        _choose(fault.source, ["*", CLIENT, *targets], f"{where}source")
        _choose(fault.target, ["*", CLIENT, *targets], f"{where}target")
        _check_link(fault, components, where)
    elif isinstance(fault, faults.WatchFault):
        _choose(fault.target, ["*", *(name for name in targets if name != APISERVER)], f"{where}target")
    elif isinstance(fault, faults.ApiErrors):
        plurals = [resource.plural for resource in RESOURCES.values()]
        _choose(fault.resource, ["*", *RESOURCES, *plurals], f"{where}resource")
        _choose(fault.source, ["*", CLIENT, *targets, *_REST_CALLERS], f"{where}source")
        whole = [verb for verb in fault.verbs if verb in WHOLE_CALLS]
        if whole and not is_transient_code(fault.code):
            raise BadInput(f"{where}code: invalid value {fault.code}: {whole[0]} fails only with 429 or 5xx")
    elif isinstance(fault, NodeFault):
        _check_node_fault(fault, components, nodes, where)


def _check_link(fault: faults.LinkFault, components: Sequence[str], where: str) -> None:
    links = [(name, APISERVER) for name in (CLIENT, *components) if name != APISERVER]
    links += [(name, "queue") for name in components if role_of(name) == "scheduler"]
    if isinstance(fault, faults.Partition):
        links += [(server, caller) for caller, server in links]
    if not any(faults.names(fault.source, one) and faults.names(fault.target, other) for one, other in links):
        raise BadInput(
            f"{where}target: {brief(fault.source)} makes no calls to {brief(fault.target)}; "
            "everything calls apiserver, and schedulers also call queue"
        )


def _check_node_fault(
    fault: NodeFault, components: Sequence[str], nodes: Sequence[Manifest], where: str
) -> None:
    needs_kubelets = not isinstance(fault, faults.DrainNodes | faults.FailProvisioning)
    if needs_kubelets and "nodeagent" not in map(role_of, components):
        raise BadInput(f"{where}kind: {fault.kind} needs kubelets, and the cluster has nodeAgents: 0")
    if isinstance(fault, faults.FlapNodes) and min(fault.down, fault.up) < _SHORTEST_FLAP_S:
        field = "down" if fault.down < fault.up else "up"
        raise BadInput(f"{where}{field}: invalid value {min(fault.down, fault.up):g}: must be at least 100ms")
    labels = [node["metadata"].get("labels") or {} for node in nodes]
    names = [node["metadata"].get("name") or "" for node in nodes]
    if not any(matches_name(fault.node, name) for name in names):
        _choose(fault.node, names, f"{where}node")
    if fault.rack:
        _choose(fault.rack, (one[RACK] for one in labels if RACK in one), f"{where}rack")
    if fault.zone:
        _choose(
            fault.zone, (one[key] for one in labels for key in _ZONE_LABELS if key in one), f"{where}zone"
        )
    if not matching_nodes(fault, nodes):
        raise BadInput(
            f"{where}labels: no node matches all of node, rack, zone and labels {brief(fault.labels)}"
        )


def matching_nodes(fault: NodeFault, nodes: Iterable[Manifest]) -> list[Manifest]:
    def matches(name: str, labels: dict[str, str]) -> bool:
        return (
            matches_name(fault.node, name)
            and fault.rack in ("", labels.get(RACK))
            and fault.zone in ("", *map(labels.get, _ZONE_LABELS))
            and fault.labels.items() <= labels.items()
        )

    return [
        node
        for node in nodes
        if matches(node["metadata"].get("name") or "", node["metadata"].get("labels") or {})
    ]


def _choose(value: str, choices: Iterable[str], field: str) -> None:
    known = dict.fromkeys(choices)
    if value not in known:
        raise BadInput(f"{field}: unknown value {brief(value)}; {nearest(value, list(known)[:2000])}")
