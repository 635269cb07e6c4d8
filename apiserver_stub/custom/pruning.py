"""Drops the fields that a schema does not name, and fills in its defaults."""

from typing import Any

import msgspec

from apiserver_stub.custom.budget import Budget
from apiserver_stub.custom.schema import EMBEDDED, PRESERVE, Schema
from muster_core.model.resources import Manifest

_ENVELOPE = ("apiVersion", "kind", "metadata")
_DEFAULT_BYTES_PER_STEP = 8
_OPAQUE = Schema({})


class Pruning:
    """Never changes what it is given. Raises ApiError past the budget."""

    def __init__(self, *, defaults: bool) -> None:
        self._defaults = defaults
        self._budget = Budget()
        self.unknown: list[tuple[str, Schema]] = []  # each dropped field's path, and the schema that lacks it

    def of_object(self, schema: Schema, manifest: Manifest) -> Manifest:
        return self._fields(schema, manifest, "", whole=True, preserved=False)

    def of_value(self, schema: Schema, value: Any, path: str, *, preserved: bool = False) -> Any:
        """The items of a list that preserves unknown fields are `preserved` too."""
        if isinstance(value, dict):
            whole = bool(schema.keywords.get(EMBEDDED))
            return self._fields(schema, value, f"{path}.", whole=whole, preserved=preserved)
        if not isinstance(value, list):
            return value
        self._budget.spend(len(value))
        items, preserved = schema.items or _OPAQUE, preserved or bool(schema.keywords.get(PRESERVE))
        return [
            self.of_value(items, item, f"{path}[{index}]", preserved=preserved)
            for index, item in enumerate(value)
        ]

    def _fields(
        self, schema: Schema, given: Manifest, path: str, *, whole: bool, preserved: bool
    ) -> Manifest:
        self._budget.spend(len(given))
        kept = {}
        for name, value in given.items():
            inner = schema.properties.get(name, schema.additional)
            if whole and name in _ENVELOPE:
                kept[name] = value
            elif inner is not None:
                if value is not None or inner.keywords.get("nullable"):
                    kept[name] = self.of_value(inner, value, path + name[:200])
            elif preserved or schema.keywords.get(PRESERVE):
                kept[name] = value
            else:
                self.unknown.append((path + name[:200], schema))
        if self._defaults:
            for name, data in schema.defaults.items():
                if name not in kept:
                    self._budget.spend(1 + (len(name) + len(data)) // _DEFAULT_BYTES_PER_STEP)
                    kept[name] = self.of_value(
                        schema.properties[name], msgspec.json.decode(data), path + name
                    )
        return kept
