"""The endpoints of the kinds that CustomResourceDefinitions add."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from apiserver_stub.apply.layout import Custom, Layout
from apiserver_stub.custom.json_path import JsonPath
from apiserver_stub.custom.kind import CustomKind, Version
from apiserver_stub.custom.schema import canonical
from apiserver_stub.rest.catalog import ENDPOINTS, Endpoint
from apiserver_stub.rest.scale import Scale
from apiserver_stub.rest.tables import format_age
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_time

_VERSION = re.compile(r"v([0-9]+)(?:(alpha|beta)([0-9]+))?")
_CELL_TYPES = {"integer": (int,), "number": (int, float), "boolean": (bool,), "date": (str,)}


@dataclass(frozen=True)
class CustomEndpoint(Endpoint):
    defined: CustomKind

    @property
    def _version(self) -> Version:
        return self.defined.versions[self.version]

    @property
    def is_custom(self) -> bool:
        return True

    @property
    def names(self) -> Manifest:
        names: Manifest = self.defined.spec["names"]
        return names

    @property
    def scale(self) -> Scale | None:
        if (given := self._version.scale) is None:
            return None
        return Scale(
            given["specReplicasPath"], given["statusReplicasPath"], given.get("labelSelectorPath", "")
        )

    @property
    def layout(self) -> Layout:
        return Custom(self._version.schema, root=True)

    @property
    def selectable_fields(self) -> list[str]:
        return [item["jsonPath"][1:] for item in self._version.given.get("selectableFields", ())]

    @property
    def openapi(self) -> Manifest:
        schema: Manifest = self._version.given["schema"]["openAPIV3Schema"]
        header = {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
        }
        return schema | {"properties": header | (schema.get("properties") or {})}

    @property
    def deprecation(self) -> list[str]:
        if not self._version.given.get("deprecated"):
            return []
        usual = f"{self.api_version} {self.kind} is deprecated"
        return [self._version.given.get("deprecationWarning", usual)[:256]]

    def converts(self, data: bytes) -> bool:
        return True

    def outward(self, stored: Manifest) -> Manifest:
        return self.defined.in_version(stored, self.version)

    def with_columns(self, table: Manifest, manifests: list[Manifest], now_s: float) -> Manifest:
        """The definition's printer columns take the place of Age."""
        if not self._columns:
            return table
        table["columnDefinitions"][1:] = [
            {"format": "", "description": "", "priority": 0}
            | {k: v for k, v in column.items() if k != "jsonPath"}
            for column, _ in self._columns
        ]
        for row, manifest in zip(table["rows"], map(self.outward, manifests), strict=True):
            row["cells"][1:] = [
                _cell(column["type"], path.first(manifest) if path else None, now_s)
                for column, path in self._columns
            ]
        return table

    @cached_property
    def _columns(self) -> list[tuple[Manifest, JsonPath | None]]:
        columns = self._version.given.get("additionalPrinterColumns", ())
        return [(column, JsonPath.parse(column["jsonPath"])) for column in columns]


def _cell(kind: str, value: Any, now_s: float) -> Any:
    if kind == "string" and value is not None:
        return (value if isinstance(value, str) else canonical(value).decode())[:4096]
    if type(value) not in _CELL_TYPES.get(kind, ()):
        return None
    if kind != "date":
        return value
    try:
        return format_age(now_s - parse_time(value))
    except ValueError:
        return "<invalid>"


def all_endpoints(kinds: list[CustomKind]) -> dict[str, dict[str, Endpoint]]:
    """Like ENDPOINTS, with those of the custom kinds."""
    custom = [
        CustomEndpoint(kind.resource_in(name), name, kind.resource.name, kind)
        for kind in kinds
        for name, version in kind.versions.items()
        if version.given["served"]
    ]
    found = {prefix: dict(endpoints) for prefix, endpoints in ENDPOINTS.items()}
    for endpoint in sorted(custom, key=lambda item: _preference(item.version)):
        found.setdefault(endpoint.prefix, {}).setdefault(endpoint.resource.plural, endpoint)
    return found


def _preference(version: str) -> tuple[int, int, int, str]:
    """Kubernetes' order: v2, v1, v2beta1, v1beta2, v1alpha1, and then other names."""
    if (parts := _VERSION.fullmatch(version)) is None:
        return 3, 0, 0, version
    return (None, "beta", "alpha").index(parts[2]), -int(parts[1]), -int(parts[3] or 0), ""
