"""The history file: everything that a run wrote, was promised and suffered, as JSON lines.

In order: one header, the fault marks, the acknowledgements, the API server's writes, one ending.
Marks and acknowledgements come first so that a reader can judge the writes in one pass.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

import msgspec

from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.model.parsing import check_json_values

FORMAT_VERSION = 1
MAX_LINE_BYTES = 64 * 2**20
_LONG_LINE_BYTES = 2**20  # A shorter one cannot hold too many values.


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel", tag_field="type"):
    pass


class Header(_Record, frozen=True, kw_only=True, tag="header"):
    format_version: int = FORMAT_VERSION
    config: ClusterConfig
    name: str = ""
    seed: int | None = None  # None: the run used real processes
    # By the name of a plugin under a profile's multiPoint: the extension points that naming it changes.
    multi_points: dict[str, list[str]] = {}


class FaultMark(_Record, frozen=True, kw_only=True, tag="fault"):
    """A fault was in force from `time` to `until`. A kill lasts until its target is back."""

    time: float
    until: float | None = None  # None: never healed
    kind: str
    target: str = ""
    control_plane: bool = True  # whether it can hold up a component; a fault of nodes or pods cannot


class Ack(_Record, frozen=True, kw_only=True, tag="ack"):
    """A client was told that a write which changed something had succeeded."""

    time: float
    verb: str  # create, update or delete
    resource: str
    key: str
    version: int  # from the answer: the write's own version, or a later one
    uid: str = ""


class Ending(_Record, frozen=True, kw_only=True, tag="end"):
    """What the components said about themselves when the run stopped."""

    time: float
    # Faults were healed and the cluster had time to come to rest. Only then is progress judged.
    settled: bool = False
    components: dict[str, dict[str, Any] | None] = {}  # the "status" topic; None: no answer
    caches: dict[str, dict[str, str]] = {}  # by scheduler, the "cache" topic: pod key -> node


class PlanNote(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    entry: str = ""
    snapshot_version: int = 0


class Write(msgspec.Struct, frozen=True, gc=False):
    """One durable write, as the API server keeps it."""

    version: int
    time: float
    txn: int  # the first version of its transaction
    writer: str
    verb: Literal["create", "update", "status", "delete", "bind", "nominate", "reserve", "preempt"]
    resource: str
    key: str
    object: msgspec.Raw  # for a deletion, the last state
    deleted: bool = False
    plan: PlanNote | None = None


Record = Header | FaultMark | Ack | Write | Ending


class _AnyHeader(msgspec.Struct, rename="camel"):
    type: str
    format_version: Any = None


def _as_float(kind: type, value: Any) -> Any:
    # Durations are the only custom type in a config.
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e10:
        raise ValueError(f"{str(value)[:64]!r} is not a number of seconds")
    return kind(value)


_encode = msgspec.json.Encoder(enc_hook=float, order="deterministic").encode
_decode_write = msgspec.json.Decoder(Write).decode
_decode_other = msgspec.json.Decoder(Header | FaultMark | Ack | Ending, dec_hook=_as_float).decode


def history_lines(
    header: Header, marks: Iterable[FaultMark], acks: Iterable[Ack], writes: Iterable[bytes], ending: Ending
) -> Iterator[bytes]:
    """The lines of a history, without line ends. `writes` are the lines that the API server kept."""
    yield _encode(header)
    yield from map(_encode, marks)
    yield from map(_encode, acks)
    yield from (line.rstrip(b"\n") for line in writes)
    yield _encode(ending)


def save_history(path: Path, lines: Iterable[bytes]) -> None:
    """Writes a history, compressed if the name ends in .gz."""
    try:
        with path.open("wb") as file:
            if path.suffix == ".gz":
                # No name and no time in the gzip header: equal histories give equal files.
                with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                    packed.writelines(line + b"\n" for line in lines)
            else:
                file.writelines(line + b"\n" for line in lines)
    except OSError as error:
        raise BadInput(f"{path}: cannot write the history: {error.strerror}") from None


def load_history(path: Path) -> Iterator[Record]:
    """Streams the records of a file, compressed or not. Raises BadInput."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            yield from parse_history(_lines(gzip.GzipFile(fileobj=file) if packed else file), str(path))
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise BadInput(f"{path}: cannot read the history: {why}") from None


def _lines(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    while line := file.readline(MAX_LINE_BYTES + 1):
        yield line


def parse_history(lines: Iterable[bytes], source: str = "history") -> Iterator[Record]:
    """The records of a history, header first. Raises BadInput."""
    order = {Header: 0, FaultMark: 1, Ack: 1, Write: 2, Ending: 3}
    last: type[Record] | None = None
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            raise BadInput(f"{source}: line {number} is longer than {MAX_LINE_BYTES >> 20} MiB")
        if len(line) > _LONG_LINE_BYTES:
            check_json_values(line.decode("latin-1"), f"{source}: line {number}")
        if line.isspace() or not line:
            continue
        try:
            record = _parse_line(line) if last is not None else _parse_header(line, source)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"{source}: line {number}: {str(error)[:200]}") from None
        kind = type(record)
        if last is not None and (order[kind] < order[last] or kind is Header or last is Ending):
            raise BadInput(
                f"{source}: line {number} is out of order: a history has a header, "
                "then faults and acknowledgements, then writes, then one ending"
            )
        last = kind
        yield record
    if last is None:
        raise BadInput(f"{source}: is empty, and a history starts with a header")


def _parse_header(line: bytes, source: str) -> Record:
    line = line.removeprefix(b"\xef\xbb\xbf")
    try:
        found = msgspec.json.decode(line, type=_AnyHeader)
    except msgspec.DecodeError:
        found = None
    if found is None or found.type != "header":
        raise BadInput(f"{source}: is not a Muster history: its first line is no header")
    if found.format_version != FORMAT_VERSION:
        raise BadInput(
            f"{source}: formatVersion: {found.format_version!r:.64} is not the version"
            f" that this Muster reads, {FORMAT_VERSION}"
        )
    return _parse_line(line)


def _parse_line(line: bytes) -> Record:
    try:
        return _decode_write(line)
    except msgspec.ValidationError:
        if b'"txn"' in line and not line.startswith(b'{"type"'):
            raise
    record: Record = _decode_other(line)
    return record
