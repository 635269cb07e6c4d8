"""Follows a cluster's watches, and writes what they show as a history. It only reads."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from muster.checker.history import Ending, FaultMark, Header, history_lines, save_history
from muster.kube.mirror import OPTIONAL_READS
from muster.kube.recording.ordering import Changed, Listed, Ordering
from muster.kube.recording.redaction import redact
from muster.kube.recording.takeovers import mark_takeovers
from muster.kube.recording.transcript import Transcript
from muster.kube.reflector import Reflector, WatchedObject
from muster.kube.rest import Rest
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.model.resources import NAMESPACES, NODES, PODS, RESOURCES, WORKLOADS
from muster_core.model.state import GROUP_RESOURCES
from muster_core.rpc.clock import now_s

_RECORDED = (NAMESPACES, NODES, WORKLOADS, *GROUP_RESOURCES, PODS)
_HOLD_S = 5.0  # for another kind's watch to show what was written earlier
_HOLD_IN_TROUBLE_S = 60.0
_MAX_HELD = 50_000
_TICK_S = 0.25
_STALL_S = 2.0  # A tick this late makes the times of arrival wrong.

log = logging.getLogger(__name__)


class Recorder:
    """The format has its faults before its writes, so the writes gather in FILE.part until the end."""

    def __init__(self, rest: Rest, config: ClusterConfig, lease: str, path: Path) -> None:
        self._rest, self._lease, self._path = rest, lease, path
        self._part = path.with_name(f"{path.name}.part")
        # No watch shows a scheduler's plans, so even Muster is judged as a scheduler from outside.
        self._header = Header(
            config=replace(config, schedulers=0, node_agents=0, node_pools=[]), name="recorded"
        )
        self._reflectors = {
            name: Reflector(
                rest,
                RESOURCES[name],
                partial(self._listed, name),
                partial(self._watched, name),
                without_it="its groups are not recorded" if name in OPTIONAL_READS else "",
            )
            for name in _RECORDED
        }
        self._ordering = Ordering()
        self._transcript = Transcript()
        self._marks: list[FaultMark] = []
        self._blind_since_s: float | None = None  # while the watch of pods is down
        self._pods_heard_s: float | None = None
        self._started = False
        self._disk_failed = False

    async def run(self, duration_s: float | None = None) -> None:
        """Saves the history when the time is up, or when it is cancelled. Raises BadInput and ApiError."""
        with self._spool() as spool:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(reflector.run()) for reflector in self._reflectors.values()]
                running.append(tasks.create_task(mark_takeovers(self._rest, self._lease, self._marks.append)))
                while not all(reflector.synced for reflector in self._reflectors.values()):
                    await asyncio.sleep(_TICK_S)
                self._started = True
                log.info("recording to %s", self._path)
                with suppress(TimeoutError):
                    async with asyncio.timeout(duration_s):
                        await self._keep_writing(spool)
                for task in running:
                    task.cancel()

    @contextmanager
    def _spool(self) -> Iterator[IO[bytes]]:
        if taken := next((path for path in (self._path, self._part) if path.exists()), None):
            raise BadInput(f"{taken}: exists, and a recording is not overwritten")
        with self._disk_errors():
            spool = self._part.open("xb")
        try:
            with self._disk_errors():
                spool.write(next(history_lines(self._header, (), (), (), Ending(time=0))) + b"\n")
            yield spool
        finally:
            with self._disk_errors(), spool:
                if self._started and not self._disk_failed:
                    self._write(spool, now_s())
                    self._save()
            if not (self._started and self._disk_failed):  # Otherwise it is all that is left.
                self._part.unlink()

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._disk_failed = True
            raise BadInput(f"{self._part}: cannot write the history: {error.strerror}") from None

    async def _keep_writing(self, spool: IO[bytes]) -> None:
        ticked_s = now_s()
        while True:
            await asyncio.sleep(_TICK_S)
            if now_s() - ticked_s > _STALL_S:
                self._blind_since_s = self._blind_since_s or ticked_s
            ticked_s = now_s()
            if self._reflectors[PODS].trouble:  # It may have been dead long before that showed.
                self._blind_since_s = self._blind_since_s or self._pods_heard_s
            else:
                self._end_blindness()
            troubled = any(reflector.trouble for reflector in self._reflectors.values())
            hold_s = _HOLD_IN_TROUBLE_S if troubled else _HOLD_S
            with self._disk_errors():
                self._write(spool, now_s() - (0 if len(self._ordering) > _MAX_HELD else hold_s))

    def _write(self, spool: IO[bytes], arrived_by_s: float) -> None:
        for news in self._ordering.release(arrived_by_s):
            spool.writelines(line + b"\n" for line in self._transcript.take(news))
        spool.flush()

    def _save(self) -> None:
        self._end_blindness()
        with self._part.open("rb") as lines:
            writes = islice(lines, 1, None)
            save_history(
                self._path, history_lines(self._header, self._marks, (), writes, Ending(time=now_s()))
            )
        log.info(
            "saved %d writes and %d faults to %s", self._transcript.version, len(self._marks), self._path
        )

    def _end_blindness(self) -> None:
        if self._blind_since_s is not None:
            self._marks.append(
                FaultMark(time=self._blind_since_s, until=now_s(), kind="outage", target="apiserver")
            )
            self._blind_since_s = None

    def _listed(self, resource: str, listed: list[WatchedObject]) -> None:
        kind, version = RESOURCES[resource], self._reflectors[resource].version
        news = Listed(resource, now_s(), {one.key: redact(kind, version, one.data) for one in listed})
        if resource != PODS:
            self._ordering.add(0, news)  # Nodes and groups come before the pods that count on them.
            return
        self._ordering.add(max(map(_revision, listed), default=0), news)
        if self._pods_heard_s is not None:
            log.warning("the watch of pods expired: what happened meanwhile is known only by its result")
            self._blind_since_s = self._blind_since_s or self._pods_heard_s
        self._pods_heard_s = now_s()

    def _watched(self, resource: str, seen: list[WatchedObject]) -> None:
        kind, version = RESOURCES[resource], self._reflectors[resource].version
        for one in seen:
            news = Changed(resource, now_s(), one.key, redact(kind, version, one.data), one.deleted)
            self._ordering.add(_revision(one), news)
        if resource == PODS:
            self._pods_heard_s = now_s()


def _revision(one: WatchedObject) -> int:
    return int(one.resource_version) if one.resource_version.isdecimal() else 0
