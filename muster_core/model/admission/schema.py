"""Field descriptions that check, default and document a manifest.

As in Kubernetes, a value of the wrong type is a 400, and a wrong value of the right type is a 422 that
names every bad field. Only fields that something reads are described; the others pass through.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from muster_core.model.quantity import parse_quantity
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_time

MAX_PROBLEMS = 20
INT32_MAX = 2**31 - 1
_CACHED_BYTES = 16 * 1024
_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.ASCII)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def show(value: object) -> str:
    text = _encode(value).decode()
    return text if len(text) <= 120 else f"{text[:117]}..."


class WrongType(Exception):
    def __init__(self, path: str, value: object, expected: str) -> None:
        self.without_value = f"{path}: expected {expected}"
        super().__init__(f"{self.without_value}, got {show(value)}")


class Problem(NamedTuple):
    reason: str
    field: str
    message: str


class Problems(list[Problem]):
    """Kubernetes' field.ErrorList."""

    def add(self, reason: str, path: str, *parts: str) -> None:
        self.append(Problem(reason, path, ": ".join(filter(None, parts))))
        if len(self) >= MAX_PROBLEMS:
            raise Invalid(self)

    def required(self, path: str, why: str = "") -> None:
        self.add("FieldValueRequired", path, "Required value", why)

    def invalid(self, path: str, value: object, why: str) -> None:
        self.add("FieldValueInvalid", path, "Invalid value", show(value), why)

    def forbidden(self, path: str, why: str) -> None:
        self.add("FieldValueForbidden", path, "Forbidden", why)

    def duplicate(self, path: str, value: object) -> None:
        self.add("FieldValueDuplicate", path, "Duplicate value", show(value))

    def immutable(self, path: str, old: Manifest, new: Manifest, names: Iterable[str]) -> None:
        for name in names:
            if old.get(name) != new.get(name):
                self.invalid(f"{path}.{name}".lstrip("."), new.get(name), "field is immutable")

    def one_of(self, path: str, value: Manifest, *names: str) -> None:
        if sum(name in value for name in names) != 1:
            self.invalid(path, value, f"must specify exactly one of: {', '.join(f'`{n}`' for n in names)}")

    def check(self) -> None:
        if self:
            raise Invalid(self)


class Invalid(Exception):
    def __init__(self, problems: Problems) -> None:
        super().__init__(problems)
        self.problems = problems


# Says what is wrong with a text, or returns "".
Format = Callable[[str], str]
# Checks how the fields of an otherwise valid object go together, and may fill some in.
Rule = Callable[[Manifest, str, Problems], None]


class Field:
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        """The value with defaults and without nulls. Never changes its argument. Raises WrongType."""
        raise NotImplementedError

    def openapi(self) -> Manifest:
        raise NotImplementedError


class Text(Field):
    def __init__(self, form: Format | None = None) -> None:
        self.form = form

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not str:
            raise WrongType(path, value, "a string")
        if self.form and (why := self.form(value)):
            problems.invalid(path, value, why)
        return value

    def openapi(self) -> Manifest:
        return {"type": "string"}


class Choice(Text):
    def __init__(self, *choices: str) -> None:
        super().__init__()
        self.choices = choices

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if super().clean(value, path, problems) not in self.choices:
            supported = f"supported values: {', '.join(map(show, self.choices))}"
            problems.add("FieldValueNotSupported", path, "Unsupported value", show(value), supported)
        return value

    def openapi(self) -> Manifest:
        return {"type": "string", "enum": list(self.choices)}


class Time(Text):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not str or len(value) > 40 or not _is_time(value):
            raise WrongType(path, value, "a time such as 2026-01-02T15:04:05Z")
        return value

    def openapi(self) -> Manifest:
        return {"type": "string", "format": "date-time"}


@lru_cache(maxsize=1024)
def _is_time(text: str) -> bool:
    try:
        parse_time(text)
    except ValueError:
        return False
    return _RFC3339.fullmatch(text) is not None


class Integer(Field):
    def __init__(self, low: int | None = None, high: int | None = None, bits: int = 32) -> None:
        self.low, self.high, self.bits = low, high, bits

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not int or (value if value >= 0 else ~value).bit_length() >= self.bits:
            raise WrongType(path, value, f"a {self.bits}-bit integer")
        if self.low is not None and value < self.low:
            problems.invalid(path, value, f"must be greater than or equal to {self.low}")
        elif self.high is not None and value > self.high:
            problems.invalid(path, value, f"must be less than or equal to {self.high}")
        return value

    def openapi(self) -> Manifest:
        return {"type": "integer", "format": f"int{self.bits}"}


class Boolean(Field):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not bool:
            raise WrongType(path, value, "true or false")
        return value

    def openapi(self) -> Manifest:
        return {"type": "boolean"}


class Quantity(Field):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        try:
            negative = parse_quantity(value).numerator < 0
        except ValueError:
            raise WrongType(path, value, "a quantity such as 500m, 2 or 16Gi") from None
        if negative:
            problems.invalid(path, str(value), "must be greater than or equal to 0")
        return str(value).strip()

    def openapi(self) -> Manifest:
        return {"oneOf": [{"type": "string"}, {"type": "number"}]}


class CountOrPercent(Field):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not str:
            return COUNT.clean(value, path, problems)
        if not re.fullmatch("[0-9]{1,3}%", value) or int(value[:-1]) > 100:
            problems.invalid(path, value, "must be an integer, or a percentage from 0% to 100%")
        return value

    def openapi(self) -> Manifest:
        return {"oneOf": [{"type": "integer"}, {"type": "string"}], "format": "int-or-string"}


class List(Field):
    """`merge_key` matches items in a strategic merge patch; "" merges a list of scalars as a set."""

    def __init__(
        self, item: Field, *, merge_key: str | None = None, unique: bool = False, most: int | None = None
    ) -> None:
        self.item, self.merge_key, self.unique, self.most = item, merge_key, unique, most

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) not in (list, tuple):
            raise WrongType(path, value, "a list")
        if self.most is not None and len(value) > self.most:
            why = f"must have at most {self.most} item{'s' * (self.most != 1)}"
            problems.add("FieldValueTooMany", path, "Too many", str(len(value)), why)
        items = [self.item.clean(item, f"{path}[{index}]", problems) for index, item in enumerate(value)]
        if self.unique:
            seen = set()
            for index, item in enumerate(items):
                if (key := item.get(self.merge_key)) in seen and key:
                    problems.duplicate(f"{path}[{index}].{self.merge_key}", key)
                seen.add(key)
        return items

    def openapi(self) -> Manifest:
        schema: Manifest = {"type": "array", "items": self.item.openapi()}
        if self.merge_key is not None:
            schema["x-kubernetes-patch-strategy"] = "merge"
        if self.merge_key:
            schema["x-kubernetes-patch-merge-key"] = self.merge_key
        return schema


class Map(Field):
    def __init__(self, key: Format, value: Field) -> None:
        self.key, self.value = key, value

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not dict:
            raise WrongType(path, value, "an object")
        cleaned = {}
        for key, item in value.items():
            if why := self.key(key):
                problems.invalid(path, key, why)
            if item is not None:
                cleaned[key] = self.value.clean(item, f"{path}[{key[:320]}]", problems)
        return cleaned

    def openapi(self) -> Manifest:
        return {"type": "object", "additionalProperties": self.value.openapi()}


class Object(Field):
    """As in Go, null means that a field is absent, and so does "" for all but free text."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        *,
        required: tuple[str, ...] = (),
        defaults: Manifest | None = None,
        rule: Rule | None = None,
    ) -> None:
        self.fields, self.required, self.defaults, self.rule = fields, required, defaults or {}, rule

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is not dict:
            raise WrongType(path, value, "an object")
        before, cleaned, prefix = len(problems), {}, f"{path}." if path else ""
        for name, item in value.items():
            if item is None:
                continue
            field = self.fields.get(name)
            if field is None:
                cleaned[name] = item
            elif item != "" or not isinstance(field, Text) or (field is TEXT and name not in self.defaults):
                cleaned[name] = field.clean(item, prefix + name, problems)
        for name, default in self.defaults.items():
            if name not in cleaned:
                cleaned[name] = self.fields[name].clean(default, prefix + name, problems)
        for name in self.required:
            if cleaned.get(name, "") in ("", []):
                problems.required(prefix + name)
        if self.rule and len(problems) == before:
            self.rule(cleaned, path, problems)
        return cleaned

    def openapi(self) -> Manifest:
        properties = {name: field.openapi() for name, field in self.fields.items()}
        schema = {"type": "object", "properties": properties, "x-kubernetes-preserve-unknown-fields": True}
        return schema | ({"required": list(self.required)} if self.required else {})


class Cached(Field):
    """Remembers valid values by their encoding. Its results are shared: never change them."""

    def __init__(self, inner: Field) -> None:
        self.inner = inner
        self._valid = lru_cache(maxsize=2048)(self._clean_encoded)

    def _clean_encoded(self, data: bytes, path: str) -> Any:
        problems = Problems()
        cleaned = self.inner.clean(_decode(data), path, problems)
        problems.check()
        return cleaned

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        data = _encode(value)
        if len(data) <= _CACHED_BYTES:
            try:
                return self._valid(data, path)
            except Invalid:
                pass  # Checked again below, to report along with the problems of other fields.
        return self.inner.clean(value, path, problems)

    def openapi(self) -> Manifest:
        return self.inner.openapi()


TEXT = Text()
TIME = Time()
BOOLEAN = Boolean()
COUNT = Integer(0)
INT32 = Integer()
INT64 = Integer(bits=64)
ANY_OBJECT = Object({})
