"""Owner references by name alone, for a client that applies owners and dependents in one transaction."""

from collections.abc import Callable

from apiserver_stub.custom.kinds import CustomKinds
from apiserver_stub.storage.stored import Stored
from muster_core.model.resources import Manifest


def link_owners(metadata: Manifest, kinds: CustomKinds, find: Callable[[str, str], Stored | None]) -> None:
    """Gives each reference whose uid is "" that of the object which it names. Admission refuses the rest."""
    references = metadata.get("ownerReferences")
    if not isinstance(references, list):
        return
    for reference in references:
        if not isinstance(reference, dict) or reference.get("uid") != "":
            continue
        if resource := kinds.resource_of(str(reference.get("apiVersion")), str(reference.get("kind"))):
            prefix = f"{metadata.get('namespace')}/" if resource.namespaced else ""
            if owner := find(resource.name, f"{prefix}{reference.get('name')}"):
                reference["uid"] = owner.uid
