"""Koordinator's gang annotations, and the labels of lightweight coscheduling, which it reads too."""

import msgspec

from muster_core.model.dialects.coscheduling import COSCHEDULING_LABEL
from muster_core.model.dialects.values import Fields, NotHonoured, Strings, count, from_json
from muster_core.model.group import NARROWEST, Role
from muster_core.model.times import parse_duration

KOORDINATOR_GROUPS = "koordinator"
MIN_AVAILABLE = "gang.scheduling.koordinator.sh/min-available"
_NAME = "gang.scheduling.koordinator.sh/name"
_WAIT = "gang.scheduling.koordinator.sh/waiting-time"
_BUNDLE = "gang.scheduling.koordinator.sh/groups"
_TOPOLOGY = "gang.scheduling.koordinator.sh/network-topology-spec"
_NAME_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
_MIN_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
REQUESTS = (MIN_AVAILABLE, _BUNDLE, _TOPOLOGY)
ANNOTATIONS = (_NAME, _WAIT, *REQUESTS)


class _Rule(msgspec.Struct):
    strategy: str
    podCountMultiple: int = 0


class _Topology(msgspec.Struct):
    gatherStrategy: list[_Rule] = []


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    name = labels.get(_NAME_LABEL) or annotations.get(_NAME)
    if COSCHEDULING_LABEL in labels:  # It names a PodGroup, unless the pod gives the minimum itself.
        name = labels[COSCHEDULING_LABEL] if MIN_AVAILABLE in annotations else None
    return KOORDINATOR_GROUPS, name


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    fields: Fields = {"min_count": count(labels, _MIN_LABEL) or count(annotations, MIN_AVAILABLE)}
    if annotations.get(_BUNDLE) and len(set(from_json(annotations, _BUNDLE, list[str]))) > 1:
        raise NotHonoured(_BUNDLE, "to start several gangs together, use a CompositePodGroup")
    if _TOPOLOGY in annotations:
        rules = from_json(annotations, _TOPOLOGY, _Topology).gatherStrategy
        if any(rule.strategy != "PreferGather" or rule.podCountMultiple > 1 for rule in rules):
            why = "Muster does not read Koordinator's layers, so require a node label instead"
            raise NotHonoured(_TOPOLOGY, why)
        fields["placed_as"] = (Role("", preferred_topology=NARROWEST),)
    if annotations.get(_WAIT):
        try:
            fields["permit_timeout_s"] = parse_duration(annotations[_WAIT])
        except ValueError:
            raise NotHonoured(_WAIT, "it is not a duration such as 30s") from None
    return fields
