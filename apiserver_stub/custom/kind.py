"""A kind that a definition adds: conversion between its versions, and admission of its objects."""

from dataclasses import replace
from functools import cached_property

from apiserver_stub.custom.budget import Budget
from apiserver_stub.custom.json_path import value_at
from apiserver_stub.custom.pruning import Pruning
from apiserver_stub.custom.schema import Schema, compile_schema
from apiserver_stub.custom.validation import Validation
from muster_core.model import errors
from muster_core.model.admission import changed_metadata, new_metadata, refusal
from muster_core.model.admission.schema import INT32_MAX, MAX_PROBLEMS, Invalid, Problems, WrongType
from muster_core.model.errors import ApiError, did_you_mean
from muster_core.model.resources import Manifest, Resource


class Version:
    def __init__(self, given: Manifest) -> None:
        self.given = given  # its entry in the definition's spec.versions
        self.has_status = "status" in given.get("subresources", ())
        self.scale: Manifest | None = given.get("subresources", {}).get("scale")

    @cached_property
    def schema(self) -> Schema:
        return compile_schema(self.given["schema"]["openAPIV3Schema"], "", Problems())


class CustomKind:
    def __init__(self, spec: Manifest) -> None:
        self.spec = spec
        # Where a webhook would have moved fields, pruning would lose them.
        self._prunes_across_versions = spec["conversion"]["strategy"] == "None"
        names = spec["names"]
        stored_first = sorted(spec["versions"], key=lambda version: not version["storage"])
        self.versions = {version["name"]: Version(version) for version in stored_first}
        self.resource = Resource(
            f"{names['plural']}.{spec['group']}",
            names["kind"],
            tuple(self.versions),
            spec["scope"] == "Namespaced",
            tuple(names.get("shortNames", ())),
            self.versions[stored_first[0]["name"]].has_status,
        )

    def resource_in(self, version: str) -> Resource:
        return replace(self.resource, has_status=self.versions[version].has_status)

    def in_version(self, stored: Manifest, version: str) -> Manifest:
        """With the defaults that the definition has gained since the object was written."""
        try:
            if self._prunes_across_versions and (written := self.versions.get(_version_name(stored))):
                stored = Pruning(defaults=True).of_object(written.schema, stored)
            return self._converted(stored, version)
        except ApiError:  # Those defaults are over the budget. The object must stay readable.
            return stored | {"apiVersion": self.resource.api_version(version)}

    def unknown_fields(self, manifest: Manifest) -> list[str]:
        """A complaint for each field that admission would drop."""
        pruning = Pruning(defaults=False)
        pruning.of_object(self._version_of(manifest).schema, manifest)
        found = []
        for path, schema in pruning.unknown[:MAX_PROBLEMS]:
            hint = did_you_mean(path.rpartition(".")[2], schema.properties)
            found.append(f'unknown field "{path[:200]}"' + (f" ({hint})" if hint else ""))
        return found

    def admit_create(self, manifest: Manifest) -> Manifest:
        """The object to store. Raises ApiError."""
        try:
            return self._create(manifest)
        except (WrongType, Invalid) as error:
            raise refusal(self.resource, str(manifest["metadata"].get("name", ""))[:253], error) from None

    def admit_update(self, stored: Manifest, given: Manifest, subresource: str) -> Manifest:
        """The object to store, with its generation. Raises ApiError."""
        try:
            return self._update(stored, given, subresource)
        except (WrongType, Invalid) as error:
            raise refusal(self.resource, stored["metadata"]["name"], error) from None

    def _create(self, manifest: Manifest) -> Manifest:
        problems, version = Problems(), self._version_of(manifest)
        new = manifest | {"metadata": new_metadata(self.resource, manifest["metadata"], problems)}
        if version.has_status:
            new.pop("status", None)
        return self._admitted(version, new, None, problems)

    def _update(self, stored: Manifest, given: Manifest, subresource: str) -> Manifest:
        problems, version = Problems(), self._version_of(given)
        old = self.in_version(stored, version.given["name"])
        if subresource == "status":
            new = old | {"metadata": dict(old["metadata"]), "status": given.get("status")}
        else:
            new = given | {"metadata": changed_metadata(old["metadata"], given.get("metadata"), problems)}
            if version.has_status:
                new["status"] = old.get("status")
        if new.get("status") is None:
            new.pop("status", None)
        admitted = self._admitted(version, new, old, problems)
        ignored = dict.fromkeys(("apiVersion", "metadata", *(["status"] if version.has_status else [])))
        if admitted | ignored != self.in_version(stored, self.resource.versions[0]) | ignored:
            admitted["metadata"]["generation"] = old["metadata"]["generation"] + 1
        return admitted

    def _admitted(
        self, version: Version, new: Manifest, old: Manifest | None, problems: Problems
    ) -> Manifest:
        new = new | {
            "apiVersion": self.resource.api_version(version.given["name"]),
            "kind": self.resource.kind,
        }
        new = Pruning(defaults=True).of_object(version.schema, new)
        Validation(problems, Budget()).check(version.schema, new, "", old)
        if version.scale:
            _check_scale(version.scale, new, problems)
        problems.check()
        return self._converted(new, self.resource.versions[0])

    def _converted(self, manifest: Manifest, version: str) -> Manifest:
        if version != _version_name(manifest) and self._prunes_across_versions:
            manifest = Pruning(defaults=False).of_object(self.versions[version].schema, manifest)
        return manifest | {"apiVersion": self.resource.api_version(version)}

    def _version_of(self, manifest: Manifest) -> Version:
        if (version := self.versions.get(_version_name(manifest) or self.resource.versions[0])) is None:
            raise errors.bad_request(f"{self.resource.name} has no version {_version_name(manifest)[:64]!r}")
        return version


def _check_scale(paths: Manifest, manifest: Manifest, problems: Problems) -> None:
    for path in (paths["specReplicasPath"], paths["statusReplicasPath"]):
        count = value_at(manifest, path)
        if count is not None and not (type(count) is int and 0 <= count <= INT32_MAX):
            problems.invalid(path, count, "should be a non-negative 32-bit integer")
    if (path := paths.get("labelSelectorPath")) and not isinstance(value_at(manifest, path), str | None):
        problems.invalid(path, value_at(manifest, path), "should be a string")


def _version_name(manifest: Manifest) -> str:
    return str(manifest.get("apiVersion") or "").rpartition("/")[2]
