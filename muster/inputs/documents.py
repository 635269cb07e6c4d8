"""Reads users' YAML and JSON within fixed limits, and converts it to typed settings."""

import difflib
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import webencodings
import yaml

from muster.inputs.msgspec_errors import read_error
from muster_core.config import Duration
from muster_core.model.errors import BadInput, did_you_mean
from muster_core.model.parsing import brief, parse_documents, plain_scalar
from muster_core.model.times import parse_duration

__all__ = [
    "brief",
    "convert",
    "dump_yaml",
    "load_document",
    "load_documents",
    "nearest",
    "parse_documents",
    "read_bytes",
    "read_text",
    "source_name",
    "to_plain",
]

T = TypeVar("T")

MAX_FILE_BYTES = 256 * 2**20

_GZIP = b"\x1f\x8b"
_COLLECTIONS = (msgspec.inspect.StructType, msgspec.inspect.CollectionType, msgspec.inspect.DictType)
_type_info: Callable[[type], msgspec.inspect.Type] = lru_cache(msgspec.inspect.type_info)


def read_bytes(path: str | Path) -> bytes:
    """Of a file, or of standard input for "-", unpacked if it is gzipped."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if data.startswith(_GZIP) and len(data) <= MAX_FILE_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"{source_name(path)}: cannot be read: {reason}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{source_name(path)}: is larger than {MAX_FILE_BYTES >> 20} MiB")
    return data


def read_text(path: str | Path) -> str:
    """UTF-8, or the UTF-16 that a byte order mark announces."""
    try:
        return webencodings.decode(read_bytes(path), "utf-8", errors="strict")[0]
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


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error about `word`: the likeliest choice, and what else there is when none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    if hint := did_you_mean(word, by_lower.values()):
        return hint
    ranked = difflib.get_close_matches(word[:100].lower(), by_lower, n=20, cutoff=0)
    return f"valid ones, nearest first: {', '.join(by_lower[name] for name in ranked) or 'none'}"


def convert(data: Any, kind: type[T], source: str) -> T:
    """Typed settings from plain data. An error names the source, the field and the value."""
    data = _without_empty_sections(data, _type_info(kind))
    try:
        return msgspec.convert(data, kind, dec_hook=_decode_duration)
    except msgspec.ValidationError as error:
        problem = read_error(error)
    value, info = _locate(data, _type_info(kind), problem.path)
    path = list(problem.path)
    if path and path[-1] is None and isinstance(value, dict):
        # msgspec stops at the first value of a wrong type, which tells the key.
        key = next((key for key, item in value.items() if type(item) is problem.wrong_type), None)
        if key is not None:
            path[-1], value = key, value[key]
    where = f"{source}: {_show_path(path)}" if path else source
    if problem.unknown_key is not None:
        keys = [field.encode_name for struct in _structs(info, value) for field in struct.fields]
        raise BadInput(
            f"{where}: unknown key {brief(problem.unknown_key)}; {nearest(problem.unknown_key, keys)}"
        )
    if problem.missing_key is not None:
        raise BadInput(f'{where}: the key "{problem.missing_key}" is required')
    why = problem.message
    if problem.not_a_choice:
        choices = [str(choice) for option in _options(info) for choice in getattr(option, "values", ())]
        why = f"expected one of {', '.join(choices)}" if choices else "not a known value"
    raise BadInput(f"{where}: invalid value {brief(value)}: {why}")


def _show_path(path: Iterable[str | int | None]) -> str:
    text = ""
    for step in path:
        if step is None:
            text += "[...]"
        else:
            text += f"[{step}]" if isinstance(step, int) else f".{step}"
    return text.lstrip(".")


def _without_empty_sections(value: Any, info: Any) -> Any:
    """A section whose entries are all commented out reads as null, and means the same as none at all."""
    if isinstance(value, list) and isinstance(info, msgspec.inspect.CollectionType):
        return [_without_empty_sections(item, info.item_type) for item in value]
    if isinstance(info, msgspec.inspect.UnionType):
        return reduce(_without_empty_sections, _options(info), value)
    if not (isinstance(value, dict) and (structs := _structs(info, value))):
        return value
    types = {field.encode_name: field.type for field in structs[0].fields}
    return {
        key: _without_empty_sections(item, types.get(key))
        for key, item in value.items()
        if not (item is None and isinstance(types.get(key), _COLLECTIONS))
    }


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


def _locate(value: Any, info: Any, path: Iterable[str | int | None]) -> tuple[Any, Any]:
    """The value and the type at a Problem's path. At a key with no name, the whole mapping is the value."""
    for step in path:
        if isinstance(step, str) and isinstance(value, dict):
            fields = (field for struct in _structs(info, value) for field in struct.fields)
            info = next((field.type for field in fields if field.encode_name == step), None)
            value = value.get(step)
        elif isinstance(step, int) and isinstance(value, list | tuple):
            info = next((one.item_type for one in _options(info) if hasattr(one, "item_type")), None)
            value = value[step]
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
            "tag:yaml.org,2002:str", text, None if isinstance(plain_scalar(text[:100]), str) else "'"
        ),
    )
    return dumper
