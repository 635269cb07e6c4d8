"""The kinds that CustomResourceDefinitions add, as a client looks them up."""

from collections.abc import Callable, Iterable
from functools import cached_property

from muster.client.items import Item
from muster_core.model.definitions import defined_resource
from muster_core.model.resources import DEFINITIONS, Manifest, Resource


def spellings(resource: Resource) -> list[str]:
    """kubectl's words for it."""
    words = filter(None, (resource.plural, resource.kind.lower(), *resource.short_names))
    return [spelling for word in words for spelling in (word, f"{word}.{resource.group}".rstrip("."))]


def definitions_among(items: Iterable[Item]) -> list[Manifest]:
    return [item.manifest for item in items if item.resource.name == DEFINITIONS]


class DefinedKinds:
    def __init__(self, load: Callable[[], Iterable[Manifest]] = tuple) -> None:
        """`load` gives the definitions, of which the first wins. It is called only if they are needed."""
        self._load = load

    @cached_property
    def resources(self) -> list[Resource]:
        return list(filter(None, map(defined_resource, self._load())))

    def named(self, word: str) -> Resource | None:
        return next((resource for resource in self.resources if word in spellings(resource)), None)

    def of(self, manifest: Manifest) -> Resource | None:
        wanted = (manifest.get("apiVersion"), manifest.get("kind"))
        for resource in self.resources:
            if wanted in [(resource.api_version(version), resource.kind) for version in resource.versions]:
                return resource
        return None

    def resolve(self, items: Iterable[Item]) -> None:
        """Gives each item of a defined kind its resource, in place of a guess."""
        for item in items:
            if not item.is_known and (resource := self.of(item.manifest)):
                item.resource, item.is_known = resource, True
                if not resource.namespaced:
                    item.metadata.pop("namespace", None)
