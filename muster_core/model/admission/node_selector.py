"""A selector of nodes, as pods, volumes and devices have it."""

from muster_core.model.admission.meta import LABEL_KEY, SET_OPERATORS, expressions
from muster_core.model.admission.schema import Choice, List, Object

NODE_TERM = Object(
    {
        "matchExpressions": expressions(LABEL_KEY, *SET_OPERATORS, "Gt", "Lt"),
        "matchFields": expressions(Choice("metadata.name"), "In", "NotIn"),
    }
)
NODE_SELECTOR = Object({"nodeSelectorTerms": List(NODE_TERM)}, required=("nodeSelectorTerms",))
