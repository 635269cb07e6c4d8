"""How marks get from real processes to whoever records them: through files in the state directory.

A mark is written at once, so that it outlives a kill. Components trace for as long as the process that is
named in `recorder.json` lives, so one that restarts joins in, and none goes on after the recorder was killed.
"""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from muster.runtime.state_dir import Process
from muster_core.model.errors import BadInput
from muster_core.rpc.tracing import Mark, Sink

_CHECK_EVERY_S = 1.0
_decode = msgspec.json.Decoder(Mark).decode


class TraceFolder:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "trace"
        self._recorder_file = self._path / "recorder.json"
        self._sink: _FileSink | None = None

    # For a component

    def sink(self, name: str) -> Sink | None:
        """None unless somebody is recording. The same one for as long as a recording lasts."""
        if self._sink is not None and not self._sink.is_wanted():
            self._sink = None
        if self._sink is None and (recorder := self._recorder()) is not None:
            with suppress(OSError):
                self._sink = _FileSink(self._path / f"{name}.{os.getpid()}.jsonl", recorder)
        return self._sink

    # For the recorder

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if (other := self._recorder()) is not None:
            raise BadInput(f"process {other.pid} is tracing this cluster already")
        shutil.rmtree(self._path, ignore_errors=True)
        try:
            self._path.mkdir(mode=0o700)
            self._recorder_file.write_bytes(msgspec.json.encode(Process.current()))
        except OSError as error:
            raise BadInput(f"{self._path}: cannot be written: {error.strerror}") from None
        try:
            yield
        finally:
            with suppress(OSError):
                self._recorder_file.unlink()  # First, so that no component adds a file meanwhile.
            shutil.rmtree(self._path, ignore_errors=True)

    def read(self) -> list[Mark]:
        """A last line without its end is still being written, or was cut short by a full disk."""
        files = sorted(self._path.glob("*.jsonl"))
        return [_decode(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]

    def _recorder(self) -> Process | None:
        with suppress(OSError, msgspec.DecodeError):
            recorder = msgspec.json.decode(self._recorder_file.read_bytes(), type=Process)
            return recorder if recorder.find() else None
        return None


class _FileSink:
    def __init__(self, path: Path, recorder: Process) -> None:
        self._file = path.open("ab", buffering=0)
        self._recorder = recorder
        self._checked_s = -math.inf

    def is_wanted(self) -> bool:
        """Closes the file if not."""
        if not self._file.closed and not (os.fstat(self._file.fileno()).st_nlink and self._recorder.find()):
            self._file.close()
        return not self._file.closed

    def __call__(self, mark: Mark) -> bool:
        if mark.time_s > self._checked_s + _CHECK_EVERY_S:
            self._checked_s = mark.time_s
            if not self.is_wanted():
                return False
        line = msgspec.json.encode(mark) + b"\n"
        with suppress(OSError):
            return self._file.write(line) == len(line)
        return False
