"""Reads users' YAML and JSON within fixed limits, and converts it to typed settings."""

import difflib
import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from kubemodel.config import Duration
from kubemodel.errors import BadInput
from kubemodel.times import parse_duration

T = TypeVar("T")

MAX_FILE_BYTES = 256 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000  # what a file's aliases may expand to; 100 characters of text count as one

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


def read_text(path: str | Path) -> str:
    """The text of a file, or of standard input for "-"."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{source_name(path)}: is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{source_name(path)}: is not UTF-8 text (byte {error.start})") from None


def source_name(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def load_documents(path: str | Path) -> list[Any]:
    """Every non-empty document of a YAML or JSON file."""
    return parse_documents(read_text(path), source_name(path))


def load_document(path: str | Path) -> Any:
    """The one document of a file; {} when the file is empty."""
    documents = load_documents(path)
    if len(documents) > 1:
        raise BadInput(f"{source_name(path)}: holds {len(documents)} documents, where one is expected")
    return documents[0] if documents else {}


def parse_documents(text: str, source: str) -> list[Any]:
    """Plain JSON data: keys and timestamps stay text, and no two places share a list or a mapping."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            document = msgspec.json.decode(text)
        except msgspec.DecodeError:
            pass  # YAML's flow style starts the same way, and its errors give a line.
        except RecursionError:
            raise BadInput(f"{source}: is nested more than {MAX_DEPTH} levels deep") from None
        else:
            _check_depth(document, source)
            return [document]
    try:
        return list(_YamlBuilder().documents(yaml.parse(text, _LOADER)))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadInput(f"{source}: {line}{error.problem} {error.context or ''}".strip()) from None
    except yaml.YAMLError as error:
        raise BadInput(f"{source}: {str(error).splitlines()[0]}") from None


def _check_depth(document: Any, source: str) -> None:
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
def _plain_scalar(text: str) -> Any:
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
    """Builds from the parser's events, so that a limit is met before the work that it guards against."""

    def __init__(self) -> None:
        self._anchors: dict[str, _Anchor] = {}
        self._weight = 0
        self._aliased = 0
        self._deepest = 0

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
        value: Any
        if kind is yaml.ScalarEvent:
            self._deepest = depth
            self._weight += len(event.value) // 100
            plain = event.implicit[0] or event.tag in _PLAIN_TAGS
            value = _plain_scalar(event.value) if plain and len(event.value) < 100 else event.value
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


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error about `word`: the likeliest choice, and what else there is when none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word[:100].lower(), by_lower, n=1):
        return f'did you mean "{by_lower[close[0]]}"?'
    ranked = difflib.get_close_matches(word[:100].lower(), by_lower, n=20, cutoff=0)
    return f"valid ones, nearest first: {', '.join(by_lower[name] for name in ranked) or 'none'}"


def convert(data: Any, kind: type[T], source: str) -> T:
    """Typed settings from plain data. An error names the source, the field and the value."""
    try:
        return msgspec.convert(data, kind, dec_hook=_decode_duration)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    value, info = _locate(data, msgspec.inspect.type_info(kind), path)
    where = f"{source}: {path.lstrip('.')}" if path else source
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        keys = [field.encode_name for struct in _structs(info, value) for field in struct.fields]
        raise BadInput(f"{where}: unknown key {brief(unknown[1])}; {nearest(unknown[1], keys)}")
    if missing := re.fullmatch("Object missing required field `(.*)`", problem):
        raise BadInput(f'{where}: the key "{missing[1]}" is required')
    if problem.startswith(("Invalid enum value", "Invalid value")):
        choices = [str(choice) for option in _options(info) for choice in getattr(option, "values", ())]
        problem = f"expected one of {', '.join(choices)}" if choices else "not a known value"
    raise BadInput(f"{where}: invalid value {brief(value)}: {_in_yaml_words(problem)}")


def _in_yaml_words(problem: str) -> str:
    words = {"object": "mapping", "array": "list", "str": "text", "int": "integer", "float": "number"}
    problem = re.sub(
        "`([^`]*)`", lambda kinds: " or ".join(words.get(one, one) for one in kinds[1].split(" | ")), problem
    )
    return problem[:1].lower() + problem[1:]


def _decode_duration(kind: type, value: Any) -> Duration:
    if kind is not Duration:
        raise NotImplementedError(kind)
    try:
        return Duration(parse_duration(value))
    except ValueError:
        raise ValueError("expected a duration such as 30s, 5m or 1h30m, from 0 to 100 years") from None


def _options(info: Any) -> list[Any]:
    if isinstance(info, msgspec.inspect.Metadata):
        return _options(info.type)
    if isinstance(info, msgspec.inspect.UnionType):
        return [option for member in info.types for option in _options(member)]
    return [info]


def _structs(info: Any, value: Any) -> list[msgspec.inspect.StructType]:
    return [
        option
        for option in _options(info)
        if isinstance(option, msgspec.inspect.StructType)
        and (option.tag_field is None or value.get(option.tag_field, option.tag) == option.tag)
    ]


def _locate(value: Any, info: Any, path: str) -> tuple[Any, Any]:
    """The value and the type at one of msgspec's paths, which hide a mapping's key behind "[...]"."""
    for name, index in re.findall(r"\.([^.\[]+)|\[(\d+|\.\.\.)\]", path):
        if name and isinstance(value, dict):
            fields = (field for struct in _structs(info, value) for field in struct.fields)
            info = next((field.type for field in fields if field.encode_name == name), None)
            value = value.get(name)
        elif index.isdigit() and isinstance(value, list | tuple):
            info = next((one.item_type for one in _options(info) if hasattr(one, "item_type")), None)
            value = value[int(index)]
        else:
            return value, next((one.value_type for one in _options(info) if hasattr(one, "value_type")), None)
    return value, info


def to_plain(settings: Any) -> Any:
    """The inverse of `convert`: JSON data, with durations in seconds."""
    return msgspec.json.decode(msgspec.json.encode(settings, enc_hook=float))


def dump_yaml(data: Any) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(data, Dumper=_quoting(dumper), sort_keys=False, allow_unicode=True))


@lru_cache
def _quoting(base: Any) -> Any:
    """PyYAML would leave the text "1e3" bare, which Kubernetes and `parse_documents` read as a number."""
    dumper: Any = type("Dumper", (base,), {"ignore_aliases": lambda self, data: True})
    dumper.add_representer(
        str,
        lambda self, text: self.represent_scalar(
            "tag:yaml.org,2002:str", text, None if isinstance(_plain_scalar(text[:100]), str) else "'"
        ),
    )
    return dumper
