"""The bodies and options of requests that are not stored objects."""

from muster_core.model.admission.meta import METADATA, SUBDOMAIN
from muster_core.model.admission.schema import BOOLEAN, INT64, TEXT, Choice, List, Object

_DRY_RUN = List(Choice("All"))

WRITE_OPTIONS = Object({"dryRun": _DRY_RUN, "fieldValidation": Choice("Ignore", "Strict", "Warn")})
DELETE_OPTIONS = Object(
    {
        "dryRun": _DRY_RUN,
        "gracePeriodSeconds": INT64,
        "orphanDependents": BOOLEAN,
        "propagationPolicy": Choice("Foreground", "Background", "Orphan"),
        "preconditions": Object({"uid": TEXT, "resourceVersion": TEXT}),
    }
)
EVICTION = Object({"metadata": METADATA, "deleteOptions": DELETE_OPTIONS}, defaults={"deleteOptions": {}})
BINDING = Object(
    {"metadata": METADATA, "target": Object({"kind": Choice("Node"), "name": SUBDOMAIN}, required=("name",))},
    defaults={"target": {}},
)
