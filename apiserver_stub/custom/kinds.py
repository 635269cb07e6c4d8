"""The kinds that one cluster's definitions add. They are read from the store, so they roll back with it."""

from collections.abc import Iterator, Mapping

from apiserver_stub.custom.admission import admit_definition
from apiserver_stub.custom.kind import CustomKind
from apiserver_stub.storage.stored import Stored
from muster_core.model import errors
from muster_core.model.admission import refusal
from muster_core.model.admission.schema import Invalid, WrongType
from muster_core.model.definitions import is_established
from muster_core.model.resources import BY_KIND, DEFINITIONS, RESOURCES, Manifest, Resource

MAX_DEFINITIONS = 1000


class CustomKinds:
    def __init__(self, definitions: Mapping[str, Stored]) -> None:
        self._definitions = definitions  # a definition has the name of its resource
        self._compiled: dict[str, CustomKind] = {}

    def __iter__(self) -> Iterator[CustomKind]:
        return filter(None, map(self.find, self._definitions))

    def find(self, resource: str) -> CustomKind | None:
        """None for a built-in resource, even if its definition has been applied."""
        stored = self._definitions.get(resource)
        if stored is None or resource in RESOURCES or not is_established(stored.manifest):
            return None
        spec, kind = stored.manifest["spec"], self._compiled.get(resource)
        if kind is None or kind.spec is not spec:
            self._compiled = {name: old for name, old in self._compiled.items() if name in self._definitions}
            kind = self._compiled[resource] = CustomKind(spec)
        return kind

    def resource(self, name: str) -> Resource:
        """Built-in or custom. Raises ApiError."""
        if built_in := RESOURCES.get(name):
            return built_in
        if kind := self.find(name):
            return kind.resource
        raise errors.not_found(DEFINITIONS, name)

    def resource_of(self, api_version: str, kind: str) -> Resource | None:
        wanted = (api_version.partition("/")[0], kind)
        custom = (item.resource for item in self if (item.resource.group, item.resource.kind) == wanted)
        return BY_KIND.get((api_version, kind)) or next(custom, None)

    def check_open(self, resource: str, name: str) -> None:
        if "deletionTimestamp" in self._definitions[resource].manifest["metadata"]:
            why = "create not allowed while custom resource definition is terminating"
            raise errors.forbidden(resource, name, why)

    def admit_definition(self, new: Manifest, old: Manifest | None, now: str) -> Manifest:
        name = new["metadata"]["name"]
        if old is None and len(self._definitions) >= MAX_DEFINITIONS:
            raise errors.forbidden(DEFINITIONS, name, f"Muster holds at most {MAX_DEFINITIONS} definitions")
        try:
            return admit_definition(new, old, (item.manifest for item in self._definitions.values()), now)
        except (WrongType, Invalid) as error:
            raise refusal(RESOURCES[DEFINITIONS], name, error) from None
