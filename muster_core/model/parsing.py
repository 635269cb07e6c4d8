"""YAML and JSON text as plain data, within fixed limits."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from muster_core.model.errors import BadInput

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000  # what a file's aliases may expand to; 100 characters of text count as one
# A value takes 50 to 200 bytes of memory however short its text, so both their number and their density
# are limited. Kubernetes' objects have one for every 10 to 30 characters.
MAX_VALUES = 20_000_000
MIN_CHARACTERS_PER_VALUE = 5
_DENSE_VALUES = 1_000_000  # that a file may have at any density

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, bool | None] = {
    spelling(word): value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~ "))
    for word in words.split(" ")
    for spelling in (str.lower, str.title, str.upper)
}
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]{1,21})|0x[0-9a-fA-F]{1,16}|0|[1-9][0-9_]{0,40})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,3})?")
_PLAIN_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
_MERGE = "<<"


def parse_documents(text: str, source: str) -> list[Any]:
    """Plain JSON data: keys and timestamps stay text, and no two places share a list or a mapping."""
    if text.lstrip()[:1] in ("{", "["):
        check_json_values(text, source)
        try:
            document = msgspec.json.decode(text)
        except msgspec.DecodeError:
            pass  # YAML's flow style starts the same way, and its errors give a line.
        except RecursionError:
            raise BadInput(f"{source}: is nested more than {MAX_DEPTH} levels deep") from None
        else:
            check_depth(document, source)
            return [document]
    if _marks(text) + max(text.count("\n"), text.count("\r")) + text.count("- ") > MAX_VALUES:
        raise BadInput(f"{source}: {_too_many(MAX_VALUES)}")
    try:
        return list(_YamlBuilder().documents(yaml.parse(text, _LOADER)))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        lines, mark = text.split("\n"), error.problem_mark
        if mark and mark.line < len(lines) and lines[mark.line].lstrip(" ").startswith("\t"):
            raise BadInput(f"{source}: {line}is indented with a tab, and YAML takes only spaces") from None
        raise BadInput(f"{source}: {line}{error.problem} {error.context or ''}".strip()) from None
    except yaml.YAMLError as error:
        raise BadInput(f"{source}: {str(error).splitlines()[0]}") from None


def check_json_values(text: str, source: str, dense_values: int = _DENSE_VALUES) -> None:
    """Refuses JSON with too many values, without building any."""
    limit = min(dense_values + len(text) // MIN_CHARACTERS_PER_VALUE, MAX_VALUES)
    if _marks(text) <= limit:
        return
    # The marks may stand in strings. Taking those out is quick while they are few.
    if text.count('"') > min(limit, _DENSE_VALUES * 4) or _marks(_JSON_STRING.sub("", text)) > limit:
        raise BadInput(f"{source}: {_too_many(limit)}")


def _marks(text: str) -> int:
    """One of these comes before each value of a list or a mapping."""
    return text.count(",") + text.count("[") + text.count("{")


def _too_many(limit: int) -> str:
    return f"has more than {limit:,} values, the limit for its size"


def check_depth(document: Any, source: str) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    if level:
        raise BadInput(f"{source}: is nested more than {MAX_DEPTH} levels deep")


@lru_cache(maxsize=4096)
def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if match := _INTEGER.fullmatch(text):
        return int(text.replace("_", ""), 8 if match[1] else 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text


@dataclass(slots=True)
class _Anchor:
    json: bytes
    weight: int
    height: int


class _YamlBuilder:
    """Builds from libyaml's events, so that a limit is met before the work that it guards against.

    PyYAML's own loaders limit neither depth nor aliases, and let the last of two equal keys win in silence.
    They are slower too: a pod takes 130 µs here, 240 with CSafeLoader and 1,800 with SafeLoader.
    """

    def __init__(self) -> None:
        self._anchors: dict[str, _Anchor] = {}
        self._weight = 0
        self._aliased = 0
        self._deepest = 0
        self._allowed_weight = _DENSE_VALUES

    def documents(self, events: Iterator[Any]) -> Iterator[Any]:
        for event in events:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                if (document := self._value(next(events), events, 0)) is not None:
                    yield document

    def _value(self, event: Any, events: Iterator[Any], depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        weight, deepest = self._weight, self._deepest
        self._weight += 1
        if weight > self._allowed_weight:
            self._check_density(event)
        value: Any
        if kind is yaml.ScalarEvent:
            self._deepest = depth
            self._weight += len(event.value) // 100
            plain = event.implicit[0] or event.tag in _PLAIN_TAGS
            value = plain_scalar(event.value) if plain and len(event.value) < 100 else event.value
        else:
            self._reach(depth + 1, event)
            build = self._mapping if kind is yaml.MappingStartEvent else self._sequence
            value = build(events, depth + 1)
        if event.tag and not event.tag.endswith((":str", ":map", ":seq", ":timestamp", *_PLAIN_TAGS)):
            raise _refusal(event, f"the tag {brief(event.tag)} is not supported")
        if event.anchor:
            height = self._deepest - depth
            self._anchors[event.anchor] = _Anchor(msgspec.json.encode(value), self._weight - weight, height)
        self._deepest = max(self._deepest, deepest)
        return value

    def _check_density(self, event: Any) -> None:
        limit = min(_DENSE_VALUES + event.start_mark.index // MIN_CHARACTERS_PER_VALUE, MAX_VALUES)
        self._allowed_weight = limit + self._aliased
        if self._weight > self._allowed_weight:
            raise _refusal(event, _too_many(limit))

    def _reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise _refusal(event, f"is nested more than {MAX_DEPTH} levels deep")
        self._deepest = depth

    def _alias(self, event: Any, depth: int) -> Any:
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise _refusal(event, f"the alias {brief(event.anchor)} names no earlier anchor")
        self._weight += anchor.weight
        self._aliased += anchor.weight
        if self._aliased > MAX_ALIASED_VALUES:
            raise _refusal(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        self._reach(max(self._deepest, depth + anchor.height), event)
        return msgspec.json.decode(anchor.json)

    def _sequence(self, events: Iterator[Any], depth: int) -> list[Any]:
        items = []
        while type(event := next(events)) is not yaml.SequenceEndEvent:
            items.append(self._value(event, events, depth))
        return items

    def _mapping(self, events: Iterator[Any], depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := next(events)) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise _refusal(key, "a key must be plain text")
            if key.value in mapping:
                raise _refusal(key, f"the key {brief(key.value)} is given twice")
            self._weight += len(key.value) // 100
            value = self._value(next(events), events, depth)
            if key.value != _MERGE or not key.implicit[0]:
                mapping[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _refusal(key, f"{_MERGE} needs a mapping or a list of mappings")
                merged |= {name: item for name, item in base.items() if name not in merged}
        return merged | mapping if merged else mapping


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def brief(value: object) -> str:
    """A user's value, short enough for one line of an error."""
    text = msgspec.json.encode(value, enc_hook=str).decode()
    return text if len(text) <= 80 else f"{text[:77]}..."
