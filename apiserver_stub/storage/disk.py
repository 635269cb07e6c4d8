"""Where the store's objects survive a restart: SQLite, or memory in a simulation."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from muster_core.model.errors import BadInput

FORMAT_VERSION = 1

Row = tuple[int, str, bytes]  # id (the version that created the object), resource, JSON

_SCHEMA = f"""
BEGIN;
CREATE TABLE objects (id INTEGER PRIMARY KEY, resource TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE history (id INTEGER PRIMARY KEY, line BLOB NOT NULL);
CREATE TABLE log (version INTEGER NOT NULL);
INSERT INTO log VALUES (0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ROWS_PER_STATEMENT = 1024
_FEW_ROWS = 128


class Batch(NamedTuple):
    version: int
    rows: list[Row]
    removed: list[int]
    history: list[bytes]


class Disk(Protocol):
    def load(self) -> tuple[int, list[Row]]:
        """The last version, and every object in order of creation."""

    async def write(self, batch: Batch) -> None:
        """All of the batch is durable on return, or none of it on OSError."""


class MemoryDisk:
    def __init__(self) -> None:
        self._version = 0
        self._rows: dict[int, Row] = {}
        self.history: list[bytes] = []

    def load(self) -> tuple[int, list[Row]]:
        return self._version, sorted(self._rows.values())

    async def write(self, batch: Batch) -> None:
        self._version = batch.version
        for row in batch.rows:
            self._rows[row[0]] = row
        for row_id in batch.removed:
            self._rows.pop(row_id, None)
        self.history += batch.history


class SqliteDisk:
    def __init__(self, path: Path | str) -> None:
        """Raises BadInput if the file is not a database that this release can read."""
        self._path = Path(path)
        self._db = _open(self._path)
        self._thread = ThreadPoolExecutor(1, "sqlite")

    def load(self) -> tuple[int, list[Row]]:
        try:
            (version,) = self._db.execute("SELECT version FROM log").fetchone()
            return version, self._db.execute("SELECT id, resource, data FROM objects ORDER BY id").fetchall()
        except sqlite3.Error as error:
            raise BadInput(f"{self._path} cannot be read as a Muster database: {error}") from error

    async def write(self, batch: Batch) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._write, batch)

    def close(self) -> None:
        self._thread.shutdown()
        self._db.close()

    def _write(self, batch: Batch) -> None:
        try:
            with self._db:
                self._db.execute("UPDATE log SET version = ?", (batch.version,))
                self._many("INSERT OR REPLACE INTO objects VALUES {}", "(?,?,?)", batch.rows)
                self._many("DELETE FROM objects WHERE id IN ({})", "?", [(row,) for row in batch.removed])
                self._many("INSERT INTO history (line) VALUES {}", "(?)", [(line,) for line in batch.history])
        except sqlite3.Error as error:
            raise OSError(str(error)) from error

    def _many(self, statement: str, placeholder: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # Not executemany: that would queue for the interpreter lock once a row, behind a busy event loop.
        start = 0
        while start < len(rows):
            size = len(rows) - start
            if size > _FEW_ROWS:  # Powers of two, so that the prepared statements are few and stay cached.
                size = min(_ROWS_PER_STATEMENT, 1 << size.bit_length() - 1)
            values = list(chain.from_iterable(rows[start : start + size]))
            self._db.execute(statement.format(",".join([placeholder] * size)), values)
            start += size


def read_history(path: Path | str) -> Iterator[bytes]:
    """The writes that a cluster with `apiServer.history` kept, oldest first."""
    with closing(sqlite3.connect(path)) as db:
        for (line,) in db.execute("SELECT line FROM history ORDER BY id"):
            yield line


def _open(path: Path) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, check_same_thread=False, cached_statements=4 * _FEW_ROWS)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT_VERSION:
            db.close()
            raise BadInput(
                f"{path} has format {found}, and this Muster reads up to {FORMAT_VERSION}: upgrade it"
            )
        db.execute("PRAGMA page_size = 16384")  # For a new file. Each page costs system calls.
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute(
            "PRAGMA wal_autocheckpoint = 128"
        )  # A log that is reused syncs sooner than one that grows.
        db.execute("PRAGMA journal_size_limit = 33554432")
        if found == 0:
            db.executescript(_SCHEMA)
    except sqlite3.Error as error:
        raise BadInput(f"{path} cannot be opened as a Muster database: {error}") from error
    return db
