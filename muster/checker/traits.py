"""The checker's own reading of what a pod's metadata says about its life, its Job and its preferences."""

import math
import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from muster.checker.specs import Labels

_INDEX = "batch.kubernetes.io/job-completion-index"
_JOB_LABELS = ("batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name", "job-name")
_SERVICE_KINDS = ("DaemonSet", "ReplicaSet", "StatefulSet")
_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]+)?)([nuµm]?s|[mhd]|$)")


class Traits(NamedTuple):
    expected_runtime_s: float  # infinite where the pod does not say
    run_for_s: float
    service: bool  # its owner keeps it running
    job: str  # the uid of its Job, or failing that the name
    completion_index: str
    preferred_topology: str
    role: str
    admission: str  # what the scheduler wrote when it admitted the pod to a queue
    volcano_queue: str
    admitted_by_kueue: bool


class _Owner(msgspec.Struct):
    kind: str = ""
    name: str = ""
    uid: str = ""


_decode_map = msgspec.json.Decoder(dict[str, str] | None).decode
_decode_owners = msgspec.json.Decoder(list[_Owner] | None).decode


@lru_cache(maxsize=16384)
def read_traits(label_data: bytes, annotation_data: bytes, owner_data: bytes) -> Traits:
    labels = _decode_map(label_data or b"null") or {}
    annotations = _decode_map(annotation_data or b"null") or {}
    owners = _decode_owners(owner_data or b"null") or []
    jobs = [owner.uid or owner.name for owner in owners if owner.kind == "Job"]
    jobs += [labels[key] for key in _JOB_LABELS if key in labels]
    return Traits(
        expected_runtime_s=_duration_s(annotations.get("muster/expected-runtime", "")),
        run_for_s=_duration_s(annotations.get("muster/run-for", "")),
        service=any(owner.kind in _SERVICE_KINDS for owner in owners),
        job=jobs[0] if jobs else "",
        completion_index=annotations.get(_INDEX) or labels.get(_INDEX, ""),
        preferred_topology=preferred_topology(annotations),
        role=annotations.get("kueue.x-k8s.io/role-hash") or annotations.get("volcano.sh/task-spec", ""),
        admission=annotations.get("muster/admission", ""),
        volcano_queue=annotations.get("scheduling.volcano.sh/queue-name", ""),
        admitted_by_kueue="kueue.x-k8s.io/managed" in labels or "kueue.x-k8s.io/workload" in annotations,
    )


def preferred_topology(annotations: Labels) -> str:
    ours = annotations.get("muster/preferred-topology")
    return ours or annotations.get("kueue.x-k8s.io/podset-preferred-topology", "")


def _duration_s(text: str) -> float:
    parts = _AMOUNT.findall(text[:64])
    return sum(float(number) * _UNITS_S[unit] for number, unit in parts) if parts else math.inf


@lru_cache(maxsize=4096)
def read_time_s(text: str | None) -> float:
    """Unix seconds; 0 for what is no timestamp."""
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except ValueError:
        return 0.0
