"""Checks a value against a structural schema, in Kubernetes' words.

JSON Schema libraries lack what matters here: nullable, list types, ratcheting and a bound on the work.
"""

import base64
import ipaddress
import operator
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from fractions import Fraction
from typing import Any
from uuid import UUID

from apiserver_stub.custom.budget import Budget
from apiserver_stub.custom.schema import EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, Schema, canonical
from muster_core.model.admission.schema import Invalid, Problems, show
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_time

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_BYTES_PER_STEP = 256
_MATCH_WORK_PER_STEP = 2000  # characters times instructions: RE2's worst case
# Each raises ValueError for a text that is not of the format. Other formats are not checked.
_FORMATS: dict[str, Callable[[str], object]] = {
    "date-time": parse_time,
    "date": date.fromisoformat,
    "byte": lambda text: base64.b64decode(text, validate=True),
    "uuid": UUID,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "cidr": ipaddress.ip_interface,
}
_BOUNDS = {
    ("minimum", False): (operator.ge, "greater than or equal to"),
    ("minimum", True): (operator.gt, "greater than"),
    ("maximum", False): (operator.le, "less than or equal to"),
    ("maximum", True): (operator.lt, "less than"),
}


class Validation:
    def __init__(self, problems: Problems, budget: Budget) -> None:
        self._problems = problems
        self._budget = budget

    def check(self, schema: Schema, value: Any, path: str, old: Any = None) -> None:
        """What an update leaves as it was in `old` passes, even if the schema has since become stricter."""
        self._budget.spend(1)
        if old is not None and self._canonical(value) == self._canonical(old):
            return
        if not self._has_type(schema.keywords, value, path) or value is None:
            return
        if schema.choices and self._canonical(value) not in schema.choices:
            supported = f"supported values: {', '.join(map(show, schema.keywords['enum'][:50]))}"
            self._budget.spend(len(supported))
            self._problems.add("FieldValueNotSupported", path, "Unsupported value", show(value), supported)
        if isinstance(value, dict):
            self._object(schema, value, path, old if isinstance(old, dict) else {})
        elif isinstance(value, list):
            self._list(schema, value, path, old if isinstance(old, list) else [])
        elif isinstance(value, str):
            self._text(schema, value, path)
        elif not isinstance(value, bool):
            self._number(schema.keywords, value, path)
        for junctor, branches in schema.junctors.items():
            self._junctor(junctor, branches, value, path)

    def _has_type(self, keywords: Manifest, value: Any, path: str) -> bool:
        wanted = "integer,string" if keywords.get(INT_OR_STRING) else keywords.get("type")
        actual = "integer" if type(value) is float and value.is_integer() else _TYPES.get(type(value), "null")
        if not wanted or actual in wanted.split(",") or (wanted, actual) == ("number", "integer"):
            return True
        if value is None and keywords.get("nullable"):
            return True
        why = f'{path} in body must be of type {wanted}: "{actual}"'
        self._problems.add("FieldValueTypeInvalid", path, "Invalid value", show(actual), why)
        return False

    def _object(self, schema: Schema, value: Manifest, path: str, old: Manifest) -> None:
        prefix, required = f"{path}." if path else "", schema.keywords.get("required", [])
        if schema.keywords.get(EMBEDDED):
            required = [*required, "apiVersion", "kind"]
        self._budget.spend((len(required) + len(value)) // 4)
        for name, item in value.items():
            if inner := schema.properties.get(name, schema.additional):
                self.check(inner, item, prefix + name[:200], old.get(name))
        for name in required:
            if name not in value:
                self._problems.required(prefix + name)
        self._size(schema.keywords, "Properties", len(value), path)

    def _list(self, schema: Schema, value: list[Any], path: str, old: list[Any]) -> None:
        list_type, seen = schema.keywords.get(LIST_TYPE), set()
        before = {}
        if list_type == "map":
            before = {self._canonical(self._identity(schema, item)): item for item in old}
        for index, item in enumerate(value):
            key = b""
            if list_type in ("map", "set"):
                if (key := self._canonical(self._identity(schema, item))) in seen:
                    self._problems.duplicate(f"{path}[{index}]", self._identity(schema, item))
                seen.add(key)
            if schema.items is None:
                self._budget.spend(1)
            else:
                self.check(schema.items, item, f"{path}[{index}]", before.get(key))
        self._size(schema.keywords, "Items", len(value), path)

    def _identity(self, schema: Schema, item: Any) -> Any:
        keys = schema.keywords.get(LIST_KEYS)
        if not keys or not isinstance(item, dict):
            return item
        self._budget.spend(len(keys) // 4)
        return {name: item.get(name) for name in keys}

    def _size(self, keywords: Manifest, unit: str, size: int, path: str) -> None:
        if size > (most := keywords.get(f"max{unit}", size)):
            why = f"must have at most {most} items"
            self._problems.add("FieldValueTooMany", path, "Too many", str(size), why)
        if size < (least := keywords.get(f"min{unit}", size)):
            self._invalid(path, size, f"should have at least {least} {unit.lower()}")

    def _text(self, schema: Schema, value: str, path: str) -> None:
        keywords = schema.keywords
        self._budget.spend(len(value) // _BYTES_PER_STEP)
        if len(value) > (most := keywords.get("maxLength", len(value))):
            self._problems.add("FieldValueTooLong", path, "Too long", f"may not be more than {most} bytes")
            return
        if len(value) < (least := keywords.get("minLength", 0)):
            self._invalid(path, value, f"should be at least {least} chars long")
        if schema.pattern is not None:
            self._budget.spend(2 + len(value) * schema.pattern.programsize // _MATCH_WORK_PER_STEP)
            if not schema.pattern.search(value):
                self._invalid(path, value, f"should match '{keywords['pattern']}'")
        if parse := _FORMATS.get(keywords.get("format", "")):
            try:
                parse(value)
            except ValueError:
                self._invalid(path, value, f"must be of type {keywords['format']}: {show(value)}")

    def _number(self, keywords: Manifest, value: float, path: str) -> None:
        for name in ("minimum", "maximum"):
            if name in keywords:
                holds, words = _BOUNDS[name, keywords.get(f"exclusive{name.capitalize()}", False)]
                if not holds(value, keywords[name]):
                    self._invalid(path, value, f"should be {words} {keywords[name]}")
        if "multipleOf" in keywords and Fraction(str(value)) % Fraction(str(keywords["multipleOf"])):
            self._invalid(path, value, f"should be a multiple of {keywords['multipleOf']}")
        limit = 2**31 if keywords.get("format") == "int32" else 2**63
        if keywords.get("type") == "integer" and not -limit <= value < limit:
            self._invalid(path, value, f"must be of type int{limit.bit_length()}")

    def _junctor(self, junctor: str, branches: list[Schema], value: Any, path: str) -> None:
        if junctor == "allOf":
            for branch in branches:
                self.check(branch, value, path)
            return
        passed = sum(self._passes(branch, value, path) for branch in branches)
        if junctor == "anyOf" and not passed:
            self._invalid(path, value, "must validate at least one schema (anyOf)")
        elif junctor == "oneOf" and passed != 1:
            self._invalid(path, value, f"must validate one and only one schema (oneOf), not {passed}")
        elif junctor == "not" and passed:
            self._invalid(path, value, "must not validate the schema (not)")

    def _passes(self, schema: Schema, value: Any, path: str) -> bool:
        problems = Problems()
        with suppress(Invalid):
            Validation(problems, self._budget).check(schema, value, path)
        self._budget.spend(2 * len(problems))
        return not problems

    def _invalid(self, path: str, value: Any, why: str) -> None:
        self._canonical(value)  # Showing it costs as much.
        self._problems.invalid(path, value, f"{path} in body {why}")

    def _canonical(self, value: Any) -> bytes:
        data = canonical(value)
        self._budget.spend(len(data) // _BYTES_PER_STEP)
        return data
