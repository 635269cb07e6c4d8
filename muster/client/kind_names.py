"""Kinds and objects by the names that kubectl gives them."""

from muster.client.defined_kinds import DefinedKinds, spellings
from muster.inputs.documents import brief, nearest
from muster_core.model.errors import BadInput
from muster_core.model.resources import RESOURCES, Resource

# Where a word fits several resources, as "podgroup" does, the first one wins.
_BY_WORD = {
    spelling: resource for resource in reversed(RESOURCES.values()) for spelling in spellings(resource)
}


def resource_named(word: str, defined: DefinedKinds | None = None) -> Resource:
    """By any of kubectl's words: "pods", "Pod", "po", "podgroup.scheduling.k8s.io". Raises BadInput."""
    defined = defined or DefinedKinds()
    if found := _BY_WORD.get(word.lower()) or defined.named(word.lower()):
        return found
    plurals = [resource.plural for resource in (*RESOURCES.values(), *defined.resources)]
    raise BadInput(f"unknown kind {brief(word)}; {nearest(word, plurals)}")


def display_name(resource: Resource, name: str) -> str:
    """As kubectl prints it: "pod/a", "podgroup.scheduling.k8s.io/b"."""
    return f"{f'{resource.kind.lower()}.{resource.group}'.rstrip('.')}/{name}"
