"""The active faults of a cluster, kept outside its components so that they outlive a restart."""

import asyncio
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

import msgspec

from muster_core.model.errors import BadInput
from muster_core.rpc.clock import Signal
from muster_core.rpc.faults import ActiveFault, RequestFault

FORMAT_VERSION = 1
_POLL_S = 0.05


class Firing(msgspec.Struct, frozen=True, rename="camel"):
    """A fault that strikes a limited number of times has done so."""

    component: str
    time_s: float


class Faults(msgspec.Struct, rename="camel"):
    version: int = FORMAT_VERSION
    revision: int = 0  # counts the edits
    last_id: int = 0
    active: list[ActiveFault] = []
    fired: dict[int, Firing] = {}

    def in_force(self) -> list[ActiveFault]:
        """Without those that have refused as many requests as they may."""
        return [
            one for one in self.active if not (one.id in self.fired and isinstance(one.fault, RequestFault))
        ]


encode_faults = msgspec.json.Encoder(enc_hook=float).encode
decode_faults = msgspec.json.Decoder(Faults, dec_hook=lambda duration, seconds: duration(seconds)).decode


class FaultTable(Protocol):
    def read(self) -> Faults: ...

    def edit(self) -> AbstractContextManager[Faults]:
        """The table to change in place, with nobody else changing it meanwhile."""

    async def changed(self) -> None:
        """Returns when the table may have changed."""


class MemoryFaultTable:
    def __init__(self) -> None:
        self._faults = Faults()
        self._changed = Signal()

    def read(self) -> Faults:
        return self._faults

    @contextmanager
    def edit(self) -> Iterator[Faults]:
        yield self._faults
        self._faults.revision += 1
        self._changed.notify()

    async def changed(self) -> None:
        await self._changed.wait()


class FileFaultTable:
    """Lives in a state directory, shared by the processes of one machine."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "faults"
        self._path = self._folder / "active.json"

    def read(self) -> Faults:
        try:
            faults = decode_faults(self._path.read_bytes())
        except FileNotFoundError:
            return Faults()
        except msgspec.DecodeError as error:
            raise BadInput(f"{self._path}: {error}; delete the file to forget all faults") from None
        if faults.version != FORMAT_VERSION:
            raise BadInput(f"{self._path}: version: {faults.version} is not {FORMAT_VERSION}")
        return faults

    @contextmanager
    def edit(self) -> Iterator[Faults]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            faults = self.read()
            yield faults
            faults.revision += 1
            draft = self._path.with_suffix(".new")
            draft.write_bytes(encode_faults(faults))
            draft.replace(self._path)

    async def changed(self) -> None:
        await asyncio.sleep(_POLL_S)

    def clear(self) -> None:
        """For a cluster that starts afresh."""
        shutil.rmtree(self._folder, ignore_errors=True)
