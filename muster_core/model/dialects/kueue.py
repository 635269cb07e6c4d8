"""Kueue's plain pod groups, which have no object, and its topology annotations, which any pod may carry."""

from itertools import pairwise
from typing import Annotated

import msgspec

from muster_core.model.dialects.values import Fields, NotHonoured, Strings, count, from_json, label_key
from muster_core.model.group import Role, Slice

KUEUE_GROUPS = "kueue"
QUEUE_NAME = "kueue.x-k8s.io/queue-name"  # a label, as is the next
PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"  # on a Job
QUEUED_SINCE = "muster/queued-since"  # on a pod: its workload's age, so that an evicted one keeps its place
KUEUE_LABEL = "kueue.x-k8s.io/pod-group-name"  # or an annotation
KUEUE_COUNT = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_REQUIRED = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_SLICE = "kueue.x-k8s.io/podset-slice-required-topology"
KUEUE_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
_LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
_FAST = "kueue.x-k8s.io/pod-group-fast-admission"
_ROLE = "kueue.x-k8s.io/role-hash"
POD_SET = "kueue.x-k8s.io/podset"  # a label
POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"
REQUESTS = (KUEUE_COUNT, KUEUE_REQUIRED, KUEUE_PREFERRED, KUEUE_SLICE, KUEUE_SLICE_SIZE, _LAYERS)
ANNOTATIONS = (KUEUE_LABEL, POD_SET_GROUP, *REQUESTS)

_MAX_LAYERS = 3


class _Layer(msgspec.Struct, forbid_unknown_fields=True):
    topology: Annotated[str, msgspec.Meta(min_length=1)]
    size: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    return KUEUE_GROUPS, labels.get(KUEUE_LABEL) or annotations.get(KUEUE_LABEL)


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    required, preferred = label_key(annotations, KUEUE_REQUIRED), label_key(annotations, KUEUE_PREFERRED)
    name = annotations.get(_ROLE) or labels.get(POD_SET, "")
    fields: Fields = {
        "min_count": count(annotations, KUEUE_COUNT),
        "starts_early": annotations.get(_FAST) == "true",
    }
    if shared := annotations.get(POD_SET_GROUP):
        fields["spans_roles"] = True
        fields["placed_as"] = (Role(shared, 0, required, preferred),)
        required = preferred = ""
    if (role := Role(name, 0, required, preferred, _slices(annotations))).has_topology:
        fields["placed_as"] = (*fields.get("placed_as", ()), role)
    return fields


def _slices(annotations: Strings) -> tuple[Slice, ...]:
    topology, size = label_key(annotations, KUEUE_SLICE), count(annotations, KUEUE_SLICE_SIZE)
    if _LAYERS not in annotations:
        if bool(topology) != bool(size):
            given, missing = (KUEUE_SLICE, KUEUE_SLICE_SIZE) if topology else (KUEUE_SLICE_SIZE, KUEUE_SLICE)
            raise NotHonoured(given, f"it needs {missing}")
        return (Slice(topology, size),) if size else ()
    if topology or size:
        raise NotHonoured(_LAYERS, f"it cannot be combined with {KUEUE_SLICE}")
    layers = from_json(annotations, _LAYERS, list[_Layer])
    if not 1 <= len(layers) <= _MAX_LAYERS:
        raise NotHonoured(_LAYERS, f"it must have from 1 to {_MAX_LAYERS} layers")
    if any(outer.size % inner.size for outer, inner in pairwise(layers)):
        raise NotHonoured(_LAYERS, "each layer's size must divide the one before it")
    return tuple(Slice(layer.topology, layer.size) for layer in layers)
