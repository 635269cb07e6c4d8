"""What readers do to pod templates. A template is never changed in place."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from muster.controllers.names import Suffixes
from muster.controllers.workloads.plan import Workload
from muster_core.model.admission.pod_spec import REQUIRED
from muster_core.model.resources import Manifest


def marks_of(template: Manifest) -> tuple[dict[str, str], dict[str, str]]:
    """Its labels and its annotations."""
    metadata = template.get("metadata") or {}
    return metadata.get("labels") or {}, metadata.get("annotations") or {}


def amended(
    template: Manifest,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Manifest:
    own_labels, own_annotations = marks_of(template)
    marks = {
        "labels": {**own_labels, **(labels or {})},
        "annotations": {**own_annotations, **(annotations or {})},
    }
    metadata = (template.get("metadata") or {}) | {name: value for name, value in marks.items() if value}
    return {"metadata": metadata, "spec": template["spec"] | spec}


def with_defaults(template: Manifest, **spec: object) -> Manifest:
    """Fields of the spec, where the template has none and the value is not empty."""
    return template | {"spec": {name: value for name, value in spec.items() if value} | template["spec"]}


def alone_in_domain(template: Manifest, topology: str, label: str, value: str) -> Manifest:
    """The pods with this value of the label share a domain, which those with other values stay out of."""
    same = [{"key": label, "operator": "In", "values": [value]}]
    other = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [value]}]
    affinity = dict(template["spec"].get("affinity") or {})
    for name, expressions in (("podAffinity", same), ("podAntiAffinity", other)):
        rules = affinity.get(name) or {}
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology}
        affinity[name] = rules | {REQUIRED: [*rules.get(REQUIRED, ()), term]}
    return amended(template, affinity=affinity)


def name_hash(workload: Workload, name: str) -> str:
    """The key that JobSet and LeaderWorkerSet give a Job or a replica."""
    text = f"{workload.metadata['namespace']}/{name}"
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def revision_of(value: object) -> str:
    """A hash that ignores the empty fields which a Go client adds."""
    digest = hashlib.sha256(msgspec.json.encode(_pruned(value), order="sorted")).hexdigest()
    return Suffixes(digest[:32]).of(0) + Suffixes(digest[32:]).of(0)


def revisions_of(workload: Workload, value: object) -> tuple[tuple[str, ...], Manifest]:
    """The revisions that are up to date, and what the status has to remember for that.

    A pod from another cluster has no revision. It is up to date until the template changes.
    """
    revision = revision_of(value)
    first = workload.status.get("firstRevision", revision)
    return (revision, "") if first == revision else (revision,), {"firstRevision": first}


def share_of(amount: int | str, total: int, *, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    return (int(amount.removesuffix("%")) * total + (99 if round_up else 0)) // 100


def _pruned(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_pruned, value))
    if not isinstance(value, dict):
        return value
    fields = ((name, _pruned(item)) for name, item in value.items())
    return {name: item for name, item in fields if item not in (None, {}, []) or name.endswith("Selector")}
