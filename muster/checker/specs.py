"""The checker's own reading of a pod spec: amounts, selectors and the rules that are required."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

Plain = dict[str, Any]
Labels = Mapping[str, str]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_VOLUME_SOURCES = (
    "persistentVolumeClaim",
    "ephemeral",
    "awsElasticBlockStore",
    "gcePersistentDisk",
    "iscsi",
    "rbd",
)
_NUMBER = re.compile(r"([+-]?[0-9.]{1,64})(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE])i|([numkMGTPE]?))")
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@lru_cache(maxsize=4096)
def _units(text: str, per_unit: int) -> int:
    found = _NUMBER.fullmatch(text.strip())
    if found is None:
        raise ValueError(f"{text[:64]!r} is not a quantity")
    digits, exponent, binary, decimal = found.groups()
    if binary:
        scale = Fraction(2) ** (10 * ("KMGTPE".index(binary) + 1))
    else:
        scale = Fraction(10) ** (int(exponent) if exponent else _EXPONENTS[decimal])
    return math.ceil(Fraction(digits) * scale * per_unit)


def read_amounts(quantities: Plain | None) -> dict[str, int]:
    """Millicores for cpu and whole units for the rest, rounded up."""
    return {
        name: _units(str(value), 1000 if name == "cpu" else 1) for name, value in (quantities or {}).items()
    }


class Test(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def passes(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        if value is None:
            return self.operator in ("NotIn", "DoesNotExist")
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Gt", "Lt"):
            try:
                difference = int(value) - int(self.values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if self.operator == "Gt" else difference < 0
        return self.operator == "Exists"


Tests = tuple[Test, ...]


def passes(tests: Tests | None, labels: Labels) -> bool:
    """No tests pass everything; an absent selector passes nothing."""
    return tests is not None and all(test.passes(labels) for test in tests)


def _tests(equal: Labels | None, expressions: Iterable[Plain] | None) -> Tests:
    return (
        *(Test(key, "In", (value,)) for key, value in (equal or {}).items()),
        *(Test(item["key"], item["operator"], tuple(item.get("values") or ())) for item in expressions or ()),
    )


def read_selector(selector: Plain | None) -> Tests | None:
    return None if selector is None else _tests(selector.get("matchLabels"), selector.get("matchExpressions"))


class Term(NamedTuple):
    """Some pods, and the node label whose values are their domains."""

    key: str
    tests: Tests | None
    namespaces: tuple[str, ...]
    namespace_tests: Tests | None = None


class Spreading(NamedTuple):
    term: Term
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """Pods whose specs are equal usually share one of these; it is compared by identity."""

    scheduler: str
    priority: int
    may_preempt: bool
    requests: dict[str, int]
    ports: tuple[tuple[str, int, str], ...]  # protocol, port, address
    node_tests: Tests
    node_choices: tuple[tuple[Tests, Tests], ...] | None  # on labels and on fields; one choice must pass
    tolerations: tuple[Plain, ...]
    affinity: tuple[Term, ...]
    anti_affinity: tuple[Term, ...]
    spreading: tuple[Spreading, ...]
    gated: bool
    has_claims: bool  # on volumes or on devices
    needs_devices: bool
    claims: tuple[tuple[str, bool], ...]  # on volumes: a claim's name, or True and an ephemeral volume's
    has_disks: bool  # that it names itself
    restarts: bool  # its restartPolicy is Always
    deadline_s: float  # infinite without activeDeadlineSeconds

    @property
    def has_pod_rules(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spreading)


def read_spec(namespace: str, spec: Plain) -> Spec:
    def required(kind: str) -> Any:
        return ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED)

    on_nodes = required("nodeAffinity")
    lasting = [item for item in spec.get("initContainers") or () if item.get("restartPolicy") == "Always"]
    lasting += spec.get("containers") or ()
    return Spec(
        scheduler=spec.get("schedulerName") or "default-scheduler",
        priority=int(spec.get("priority") or 0),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        requests=_requests(spec),
        ports=tuple(
            (port.get("protocol") or "TCP", port["hostPort"], port.get("hostIP") or "0.0.0.0")
            for container in lasting
            for port in container.get("ports") or ()
            if port.get("hostPort")
        ),
        node_tests=_tests(spec.get("nodeSelector"), None),
        node_choices=None
        if on_nodes is None
        else tuple(
            (_tests(None, term.get("matchExpressions")), _tests(None, term.get("matchFields")))
            for term in on_nodes.get("nodeSelectorTerms") or ()
        ),
        tolerations=tuple(spec.get("tolerations") or ()),
        affinity=tuple(_term(namespace, term) for term in required("podAffinity") or ()),
        anti_affinity=tuple(_term(namespace, term) for term in required("podAntiAffinity") or ()),
        spreading=tuple(
            Spreading(
                Term(item["topologyKey"], read_selector(item.get("labelSelector")), (namespace,)),
                int(item["maxSkew"]),
                int(item.get("minDomains") or 1),
                honors_affinity=item.get("nodeAffinityPolicy") != "Ignore",
                honors_taints=item.get("nodeTaintsPolicy") == "Honor",
            )
            for item in spec.get("topologySpreadConstraints") or ()
            if item.get("whenUnsatisfiable") != "ScheduleAnyway"
        ),
        gated=bool(spec.get("schedulingGates")),
        has_claims=bool(spec.get("resourceClaims"))
        or any(
            volume.get(kind) is not None for volume in spec.get("volumes") or () for kind in _VOLUME_SOURCES
        ),
        claims=tuple(dict.fromkeys(filter(None, map(_claim, spec.get("volumes") or ())))),
        has_disks=any(
            volume.get(kind) for volume in spec.get("volumes") or () for kind in _VOLUME_SOURCES[2:]
        ),
        needs_devices=bool(spec.get("resourceClaims")),
        restarts=spec.get("restartPolicy") == "Always",
        deadline_s=float(spec.get("activeDeadlineSeconds") or math.inf),
    )


def _claim(volume: Plain) -> tuple[str, bool] | None:
    if (source := volume.get("persistentVolumeClaim")) is not None:
        return str(source.get("claimName")), False
    return None if volume.get("ephemeral") is None else (str(volume.get("name")), True)


def _term(namespace: str, term: Plain) -> Term:
    named, tests = tuple(term.get("namespaces") or ()), read_selector(term.get("namespaceSelector"))
    scope = named if named or tests is not None else (namespace,)
    return Term(term["topologyKey"], read_selector(term.get("labelSelector")), scope, tests)


def _requests(spec: Plain) -> dict[str, int]:
    """Follows the pod's life, stage by stage, and keeps the peak of each resource."""

    def asked(holder: Plain) -> dict[str, int]:
        return read_amounts((holder.get("resources") or {}).get("requests"))

    stages: list[list[dict[str, int]]] = []
    running: list[dict[str, int]] = []
    for container in spec.get("initContainers") or ():
        stages.append([*running, asked(container)])
        if container.get("restartPolicy") == "Always":
            running = stages[-1]
    stages.append([*running, *map(asked, spec.get("containers") or ())])
    names = dict.fromkeys(name for stage in stages for part in stage for name in part)
    peak = {name: max(sum(part.get(name, 0) for part in stage) for stage in stages) for name in names}
    for name, value in asked(spec).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            peak[name] = value
    for name, value in read_amounts(spec.get("overhead")).items():
        peak[name] = peak.get(name, 0) + value
    return {name: value for name, value in peak.items() if value > 0} | {"pods": 1}
