"""The scale subresource: an object seen as an autoscaling/v1 Scale, and a Scale written back into it."""

from typing import Any, NamedTuple

from apiserver_stub.custom.json_path import value_at
from muster_core.model import resources
from muster_core.model.admission import admit_options
from muster_core.model.admission.meta import METADATA
from muster_core.model.admission.schema import COUNT, Object
from muster_core.model.patch import merge_patch
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Requirement, equality_selector, label_selector

_HEADER = {"apiVersion": "autoscaling/v1", "kind": "Scale"}
_SHOWN = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
_SCALE = Object(
    {"metadata": METADATA, "spec": Object({"replicas": COUNT}, defaults={"replicas": 0})},
    defaults={"spec": {}},
)


class Scale(NamedTuple):
    """Where a kind keeps the three things that a Scale shows. Paths are written as in a CRD."""

    spec_path: str = ".spec.replicas"
    status_path: str = ".status.replicas"
    selector_path: str = ".spec.selector"

    def of(self, manifest: Manifest) -> Manifest:
        metadata = manifest["metadata"]
        status = {"replicas": value_at(manifest, self.status_path) or 0}
        if self.selector_path and (selector := value_at(manifest, self.selector_path)):
            status["selector"] = _selector_text(selector)
        replicas = value_at(manifest, self.spec_path)
        return _HEADER | {
            "metadata": {name: metadata[name] for name in _SHOWN if name in metadata},
            "spec": {"replicas": replicas} if replicas else {},
            "status": status,
        }

    def written(self, manifest: Manifest, scale: Manifest) -> Manifest:
        """The object with the Scale's replicas, and with its uid and version as preconditions."""
        scale = admit_options("Scale", _SCALE, scale)
        change: Any = scale["spec"]["replicas"]
        for name in reversed(self.spec_path.split(".")[1:]):
            change = {name: change}
        given = scale["metadata"]
        change["metadata"] = {name: given[name] for name in ("uid", "resourceVersion") if given.get(name)}
        changed: Manifest = merge_patch(manifest, change)
        return changed


SCALES = dict.fromkeys((resources.DEPLOYMENTS, *resources.POD_OWNERS), Scale()) | {
    resources.LEADER_WORKER_SETS: Scale(selector_path=".status.hpaPodSelector")
}


def _selector_text(selector: Any) -> str:
    """A custom kind holds the text itself, and a ReplicationController plain labels."""
    if not isinstance(selector, dict):
        return str(selector)
    plain = all(isinstance(value, str) for value in selector.values())
    return ",".join(map(_term_text, (equality_selector if plain else label_selector)(selector) or ()))


def _term_text(term: Requirement) -> str:
    if not term.values:
        return term.key if term.operator == "Exists" else f"!{term.key}"
    if term.operator == "In" and len(term.values) == 1:
        return f"{term.key}={term.values[0]}"
    return f"{term.key} {term.operator.lower()} ({','.join(term.values)})"
