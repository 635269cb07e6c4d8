"""Kubernetes' own Workload API, and Muster's annotations."""

from muster_core.model import resources
from muster_core.model.dialects.values import Fields, NotHonoured, Strings, count, label_key
from muster_core.model.group import COMPLETIONS_LEFT, JOB_SIZE, PERMIT_TIMEOUT, PREFERRED_TOPOLOGY, Role
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_duration

ANNOTATIONS = (PREFERRED_TOPOLOGY, PERMIT_TIMEOUT, JOB_SIZE, COMPLETIONS_LEFT)


def read_group(manifest: Manifest) -> Fields:
    """Of a PodGroup or a CompositePodGroup."""
    spec = manifest.get("spec") or {}
    fields = read_policy(spec)
    fields["workload"] = (spec.get("workloadRef") or {}).get("workloadName", "")
    if parent := spec.get("parentCompositePodGroupName"):
        fields["parent"] = f"{resources.COMPOSITES}/{manifest['metadata']['namespace']}/{parent}"
    return fields


def read_policy(spec: Manifest) -> Fields:
    gang = (spec.get("schedulingPolicy") or {}).get("gang") or {}
    topology = (spec.get("schedulingConstraints") or {}).get("topology")
    return {
        "min_count": gang.get("minCount") or gang.get("minGroupCount") or 0,
        "priority": spec.get("priority"),
        "may_preempt": spec.get("preemptionPolicy") != "Never",
        "disrupt_all": (spec.get("disruptionMode") or {}).get("all") is not None,
        "required_topology": topology[0]["key"] if topology else "",
        "unmodelled": "resource claims (DRA)" if spec.get("resourceClaims") else "",
    }


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    fields: Fields = {
        "job_size": count(annotations, JOB_SIZE),
        "counts_completions": COMPLETIONS_LEFT in annotations,
    }
    if preferred := label_key(annotations, PREFERRED_TOPOLOGY):
        fields["placed_as"] = (Role("", preferred_topology=preferred),)
    if PERMIT_TIMEOUT in annotations:
        try:
            fields["permit_timeout_s"] = parse_duration(annotations[PERMIT_TIMEOUT])
        except ValueError:
            raise NotHonoured(PERMIT_TIMEOUT, "it is not a duration such as 30s") from None
    return fields
