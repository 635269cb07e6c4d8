"""The coscheduling plugin of scheduler-plugins."""

from muster_core.model import resources
from muster_core.model.dialects.values import Fields, NotHonoured, Strings
from muster_core.model.resources import Manifest

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
OLD_LABEL = "pod-group.scheduling.sigs.k8s.io"


def group_of(labels: Strings, annotations: Strings) -> tuple[str, str | None]:
    return resources.COSCHEDULING_GROUPS, labels.get(COSCHEDULING_LABEL)


def read_group(manifest: Manifest) -> Fields:
    spec = manifest.get("spec") or {}
    return {
        "min_count": spec.get("minMember") or 0,
        "permit_timeout_s": spec.get("scheduleTimeoutSeconds"),
        "mixed_priorities": True,
    }


def read_wishes(labels: Strings, annotations: Strings) -> Fields:
    if OLD_LABEL in labels and COSCHEDULING_LABEL not in labels:
        raise NotHonoured(f"the label {OLD_LABEL}", f"its API is retired, so use {COSCHEDULING_LABEL}")
    return {}
