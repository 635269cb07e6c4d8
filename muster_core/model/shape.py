"""A shape is everything in a pod's spec that affects placement. Equal pods share one Shape object."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from muster_core.model.node import Node
from muster_core.model.requests import effective_requests, scoring_requests
from muster_core.model.resources import Manifest
from muster_core.model.selectors import (
    NodeTerm,
    Selector,
    Toleration,
    equality_selector,
    label_selector,
    matches,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PLACED_SOURCES = (
    "persistentVolumeClaim",
    "ephemeral",
    "awsElasticBlockStore",
    "gcePersistentDisk",
    "iscsi",
    "rbd",
)


class HostPort(NamedTuple):
    protocol: str
    port: int
    ip: str

    def clashes(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (self.ip == other.ip or "0.0.0.0" in (self.ip, other.ip))


class PodTerm(NamedTuple):
    """An inter-pod affinity term. Admission has already merged matchLabelKeys into the selector."""

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None

    def selects(self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        in_scope = namespace in self.namespaces or matches(self.namespace_selector, namespace_labels)
        return in_scope and matches(self.selector, labels)


class Spread(NamedTuple):
    topology_key: str
    max_skew: int
    selector: Selector | None
    required: bool
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False

    @classmethod
    def parse(cls, constraint: Manifest) -> "Spread":
        return cls(
            constraint["topologyKey"],
            constraint["maxSkew"],
            label_selector(constraint.get("labelSelector")),
            constraint.get("whenUnsatisfiable") != "ScheduleAnyway",
            constraint.get("minDomains") or 1,
            constraint.get("nodeAffinityPolicy") != "Ignore",
            constraint.get("nodeTaintsPolicy") == "Honor",
        )


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Shape:
    """Compared by identity: `compile_shape` returns the same object for equal specs."""

    namespace: str
    scheduler_name: str
    priority: int
    may_preempt: bool
    requests: dict[str, int]  # positive amounts only; includes {"pods": 1}
    incoming_cpu: int  # this and the next three: see `scoring_requests`
    incoming_memory: int
    scoring_cpu: int
    scoring_memory: int
    node_name: str
    node_selector: Selector
    node_terms: tuple[NodeTerm, ...] | None  # one must match
    preferred_node_terms: tuple[tuple[int, NodeTerm], ...]
    tolerations: tuple[Toleration, ...]
    host_ports: tuple[HostPort, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    preferred_terms: tuple[tuple[int, PodTerm], ...]  # anti-affinity has negative weights
    spread: tuple[Spread, ...]
    images: tuple[str, ...]
    gates: tuple[str, ...]
    has_claims: bool  # whether it names volume or resource claims, so that pods of this shape may differ
    has_volumes: bool  # whether some of its volumes bear on where it may run
    needs_devices: bool  # whether it names resource claims
    has_pod_rules: bool  # whether other pods' labels can rule a node out
    owner: str  # "<resource>/<namespace>/<name>" of its controller, if that is one of POD_OWNERS

    def selects_node(self, node: Node) -> bool:
        return matches(self.node_selector, node.labels) and (
            self.node_terms is None or any(term.accepts(node.name, node.labels) for term in self.node_terms)
        )

    def cares_about(self, labels: Mapping[str, str]) -> bool:
        """Whether a pod with these labels could count in one of the required rules."""
        return any(matches(term.selector, labels) for term in self.affinity + self.anti_affinity) or any(
            spread.required and matches(spread.selector, labels) for spread in self.spread
        )


_shapes: WeakValueDictionary[tuple[Any, ...], Shape] = WeakValueDictionary()


def compile_shape(namespace: str, spec: Manifest, owner: str = "") -> Shape:
    """The shape of a defaulted, valid pod spec."""
    affinity = spec.get("affinity") or {}
    to_nodes, to_pods, from_pods = (
        affinity.get(name) or {} for name in ("nodeAffinity", "podAffinity", "podAntiAffinity")
    )
    required_nodes = to_nodes.get(_REQUIRED)
    incoming, scoring = scoring_requests(spec)
    requests = {name: value for name, value in sorted(effective_requests(spec).items()) if value > 0}
    spread = tuple(map(Spread.parse, spec.get("topologySpreadConstraints") or ()))
    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    has_volumes = restrict_placement(spec.get("volumes"))
    fields: dict[str, Any] = {
        "namespace": namespace,
        "scheduler_name": spec.get("schedulerName") or "default-scheduler",
        "priority": spec.get("priority") or 0,
        "may_preempt": spec.get("preemptionPolicy") != "Never",
        "incoming_cpu": incoming.get("cpu", 0),
        "incoming_memory": incoming.get("memory", 0),
        "scoring_cpu": scoring.get("cpu", 0),
        "scoring_memory": scoring.get("memory", 0),
        "node_name": spec.get("nodeName") or "",
        "node_selector": equality_selector(spec.get("nodeSelector")),
        "node_terms": None
        if required_nodes is None
        else tuple(map(NodeTerm.parse, required_nodes.get("nodeSelectorTerms") or ())),
        "preferred_node_terms": tuple(
            (item["weight"], NodeTerm.parse(item.get("preference") or {}))
            for item in to_nodes.get(_PREFERRED) or ()
        ),
        "tolerations": tuple(map(Toleration.parse, spec.get("tolerations") or ())),
        "host_ports": _host_ports(spec),
        "affinity": tuple(_pod_term(namespace, term) for term in to_pods.get(_REQUIRED) or ()),
        "anti_affinity": tuple(_pod_term(namespace, term) for term in from_pods.get(_REQUIRED) or ()),
        "preferred_terms": tuple(
            (sign * item["weight"], _pod_term(namespace, item["podAffinityTerm"]))
            for sign, rules in ((1, to_pods), (-1, from_pods))
            for item in rules.get(_PREFERRED) or ()
        ),
        "spread": spread,
        "images": tuple(container.get("image") or "" for container in containers),
        "gates": tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        "has_claims": bool(spec.get("resourceClaims") or has_volumes),
        "has_volumes": has_volumes,
        "needs_devices": bool(spec.get("resourceClaims")),
        "has_pod_rules": bool(to_pods.get(_REQUIRED) or from_pods.get(_REQUIRED))
        or any(constraint.required for constraint in spread),
        "owner": owner,
    }
    return _interned({"pods": 1} | requests, fields)


@lru_cache(maxsize=4096)
def without_pod_rules(shape: Shape) -> Shape:
    """The same without an owner, affinity to pods or spreading. Many apps differ in nothing else."""
    if not (shape.owner or shape.affinity or shape.anti_affinity or shape.preferred_terms or shape.spread):
        return shape
    fields = {name: getattr(shape, name) for name in Shape.__match_args__}
    fields |= dict.fromkeys(("affinity", "anti_affinity", "preferred_terms", "spread"), ())
    return _interned(fields.pop("requests"), fields | {"has_pod_rules": False, "owner": ""})


def _interned(requests: dict[str, int], fields: dict[str, Any]) -> Shape:
    identity = (*requests.items(), *fields.values())
    shape = _shapes.get(identity)
    if shape is None:
        shape = _shapes[identity] = Shape(requests=requests, **fields)
    return shape


def _pod_term(namespace: str, term: Manifest) -> PodTerm:
    namespaces = tuple(term.get("namespaces") or ())
    namespace_selector = label_selector(term.get("namespaceSelector"))
    if not namespaces and namespace_selector is None:
        namespaces = (namespace,)
    return PodTerm(
        term["topologyKey"], label_selector(term.get("labelSelector")), namespaces, namespace_selector
    )


def _host_ports(spec: Manifest) -> tuple[HostPort, ...]:
    sidecars = [item for item in spec.get("initContainers") or () if item.get("restartPolicy") == "Always"]
    return tuple(
        HostPort(port.get("protocol") or "TCP", port["hostPort"], port.get("hostIP") or "0.0.0.0")
        for container in (*sidecars, *(spec.get("containers") or ()))
        for port in container.get("ports") or ()
        if port.get("hostPort")
    )


def restrict_placement(volumes: list[Manifest] | None) -> bool:
    return any(volume.get(source) is not None for volume in volumes or () for source in _PLACED_SOURCES)
