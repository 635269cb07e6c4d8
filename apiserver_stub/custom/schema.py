"""A definition's OpenAPI schema, checked to be structural and compiled within limits."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import re2  # type: ignore[import-untyped]

from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    INT64,
    TEXT,
    Choice,
    Field,
    List,
    Object,
    Problems,
    WrongType,
)
from muster_core.model.resources import Manifest

MAX_DEPTH = 40
MAX_PATTERN_CHARACTERS = 4096
MAX_INSTRUCTIONS = 200_000  # in the compiled patterns of one schema
_PATTERN_MEMORY_BYTES = 2**20
_UNSUPPORTED = (
    "$ref",
    "$schema",
    "id",
    "definitions",
    "dependencies",
    "patternProperties",
    "additionalItems",
)
_JUNCTORS = ("allOf", "anyOf", "oneOf")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
INT_OR_STRING = "x-kubernetes-int-or-string"
PRESERVE = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"

canonical = msgspec.json.Encoder(order="sorted").encode


class _Number(Field):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) not in (int, float):
            raise WrongType(path, value, "a number")
        return value


class _Anything(Field):
    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        return value


_KEYWORDS = Object(
    {
        "type": Choice("array", "boolean", "integer", "number", "object", "string"),
        **dict.fromkeys(("format", "pattern"), TEXT),
        **dict.fromkeys(("nullable", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems"), BOOLEAN),
        **dict.fromkeys((INT_OR_STRING, PRESERVE, EMBEDDED), BOOLEAN),
        **dict.fromkeys(("minimum", "maximum", "multipleOf"), _Number()),
        **dict.fromkeys(_SIZES, INT64),
        **dict.fromkeys(("required", LIST_KEYS), List(TEXT)),
        **dict.fromkeys(("enum", *_JUNCTORS), List(_Anything())),
        "properties": ANY_OBJECT,
        LIST_TYPE: Choice("atomic", "map", "set"),
        MAP_TYPE: Choice("atomic", "granular"),
    }
)


@dataclass(eq=False, slots=True)
class Schema:
    keywords: Manifest  # as written, with their types checked
    properties: dict[str, "Schema"] = field(default_factory=dict)
    additional: "Schema | None" = None
    items: "Schema | None" = None
    junctors: dict[str, list["Schema"]] = field(default_factory=dict)  # allOf, anyOf, oneOf and not
    defaults: dict[str, bytes] = field(default_factory=dict)  # of its properties, as JSON
    choices: frozenset[bytes] = frozenset()  # `enum`, as canonical JSON
    pattern: Any = None  # RE2's: the syntax of Go, matched in time linear in the text


def compile_schema(given: Any, path: str, problems: Problems) -> Schema:
    """Raises WrongType. The result is of use only if no problem was added."""
    schema = _Compiler(problems).compile(given, path, 0, structural=True)
    if schema.keywords.get("type", "object") != "object":
        problems.invalid(f"{path}.type", schema.keywords["type"], "must be object at the root")
    return schema


class _Compiler:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._patterns: dict[str, Any] = {}
        self._instructions = 0

    def compile(self, given: Any, path: str, depth: int, *, structural: bool) -> Schema:
        """Below allOf and the like a schema is not `structural`: it only validates."""
        if depth > MAX_DEPTH:
            self._problems.forbidden(path, f"Muster takes schemas of at most {MAX_DEPTH} levels")
            return Schema({})
        keywords = _KEYWORDS.clean(given, path, self._problems)
        schema, depth = Schema(keywords), depth + 1
        for name, inner in keywords.get("properties", {}).items():
            where = f"{path}.properties[{name[:200]}]"
            schema.properties[name] = self.compile(inner, where, depth, structural=structural)
            if (default := schema.properties[name].keywords.get("default")) is not None:
                schema.defaults[name] = canonical(default)
        if (inner := keywords.get("additionalProperties")) is True:
            schema.additional = Schema({"nullable": True})
        elif inner not in (None, False):
            where = f"{path}.additionalProperties"
            schema.additional = self.compile(inner, where, depth, structural=structural)
            if schema.properties:
                self._problems.forbidden(where, "additionalProperties and properties are mutual exclusive")
        if isinstance(inner := keywords.get("items"), list):
            self._problems.forbidden(f"{path}.items", "items must be a schema object and not an array")
        elif inner is not None:
            schema.items = self.compile(inner, f"{path}.items", depth, structural=structural)
        for name in _JUNCTORS:
            for index, inner in enumerate(keywords.get(name, ())):
                branch = self.compile(inner, f"{path}.{name}[{index}]", depth, structural=False)
                schema.junctors.setdefault(name, []).append(branch)
        if keywords.get("not") is not None:
            schema.junctors["not"] = [self.compile(keywords["not"], f"{path}.not", depth, structural=False)]
        schema.choices = frozenset(map(canonical, keywords.get("enum", ())))
        if keywords.get("pattern"):
            schema.pattern = self._pattern(keywords["pattern"], f"{path}.pattern")
        self._check_supported(keywords, path)
        if structural:
            self._check_structural(schema, path)
        return schema

    def _pattern(self, text: str, path: str) -> Any:
        if len(text) > MAX_PATTERN_CHARACTERS:
            self._problems.forbidden(path, f"may have at most {MAX_PATTERN_CHARACTERS} characters in Muster")
        elif text not in self._patterns:
            options = re2.Options()
            options.max_mem, options.log_errors, options.never_capture = _PATTERN_MEMORY_BYTES, False, True
            try:
                self._patterns[text] = re2.compile(text, options)
            except re2.error as error:
                why = error.args[0].decode(errors="replace")[:200]
                self._problems.invalid(path, text, f"must be a valid regular expression, but isn't: {why}")
                return None
            self._instructions += self._patterns[text].programsize + 50
            if self._instructions > MAX_INSTRUCTIONS:
                why = f"the schema's patterns compile to more than Muster's {MAX_INSTRUCTIONS} instructions"
                self._problems.forbidden(path, why)
                self._problems.check()
        return self._patterns.get(text)

    def _check_supported(self, keywords: Manifest, path: str) -> None:
        for name in _UNSUPPORTED:
            if keywords.get(name):
                self._problems.forbidden(f"{path}.{name}", f"{name} is not supported")
        if keywords.get("uniqueItems"):
            why = f"uniqueItems cannot be set to true: use {LIST_TYPE}: set"
            self._problems.forbidden(f"{path}.uniqueItems", why)
        if keywords.get("multipleOf", 1) <= 0:
            self._problems.invalid(f"{path}.multipleOf", keywords["multipleOf"], "must be greater than 0")

    def _check_structural(self, schema: Schema, path: str) -> None:
        keywords, problems = schema.keywords, self._problems
        if not (keywords.get("type") or keywords.get(INT_OR_STRING) or keywords.get(PRESERVE)):
            problems.required(f"{path}.type", "must not be empty for specified fields")
        if keywords.get("type") == "array" and schema.items is None:
            problems.required(f"{path}.items", "must be specified")
        if keywords.get(LIST_TYPE) != "map" or schema.items is None:
            return
        if not keywords.get(LIST_KEYS):
            problems.required(f"{path}.{LIST_KEYS}", f"must not be empty if {LIST_TYPE} is map")
        assured = {*schema.items.defaults, *schema.items.keywords.get("required", ())}
        for name in keywords.get(LIST_KEYS, ()):
            if name not in schema.items.properties:
                why = "entries must all be names of item properties"
                problems.invalid(f"{path}.{LIST_KEYS}", name, why)
            elif name not in assured:
                why = f"this property is in {LIST_KEYS}, so it must have a default or be a required property"
                problems.required(f"{path}.items.properties[{name}].default", why)
