"""The bodies and options of requests that are not stored objects."""

from muster_core.model.admission.meta import METADATA, SUBDOMAIN
from muster_core.model.admission.schema import BOOLEAN, INT64, TEXT, Choice, List, Object, Text

_DRY_RUN = List(Choice("All"))

_MANAGER = Text(
    lambda name: "" if len(name) <= 128 and name.isprintable() else "must be at most 128 printable characters"
)

WRITE_OPTIONS = Object(
    {
        "dryRun": _DRY_RUN,
        "fieldValidation": Choice("Ignore", "Strict", "Warn"),
        "fieldManager": _MANAGER,
        "force": Text(lambda _: "may not be specified for non-apply patch"),
    }
)
APPLY_OPTIONS = Object({"fieldManager": _MANAGER}, required=("fieldManager",))
# The body of a PUT, for the kinds that take no unconditional update.
VERSIONED = Object({"metadata": Object({"resourceVersion": TEXT}, required=("resourceVersion",))})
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
