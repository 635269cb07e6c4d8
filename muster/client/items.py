"""An object that a user's file holds."""

from dataclasses import dataclass
from typing import Any

from muster_core.model.resources import RESOURCES, Manifest, Resource


@dataclass
class Item:
    """An object, and the file that it came from."""

    source: str
    resource: Resource
    manifest: Manifest
    is_known: bool = True  # If not, `resource` is a guess from its apiVersion and kind.

    @property
    def metadata(self) -> Manifest:
        return self.manifest["metadata"]  # type: ignore[no-any-return]

    @property
    def key(self) -> str:
        name = str(self.metadata.get("name") or "")
        return f"{self.metadata['namespace']}/{name}" if self.resource.namespaced else name

    @property
    def is_exported(self) -> bool:
        """Whether a cluster wrote it, rather than a person."""
        return bool(self.metadata.get("uid") or self.metadata.get("resourceVersion"))

    def implied(self, resource_name: str, name: str, **fields: Any) -> "Item":
        """An object that this one needs, and its file lacks."""
        resource = RESOURCES[resource_name]
        manifest = {"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}}
        return Item(self.source, resource, manifest | fields)
