"""A handle on a running cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from muster.client.client import Client
from muster.inputs.documents import brief, convert, nearest
from muster.runtime.state_dir import Member, StateDir
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.rpc.grpc_transport import GrpcTransport
from muster_core.rpc.transport import Unavailable

_POLL_S = 0.02
_RESTART_PATIENCE_S = 30.0


class Cluster:
    """Use `launch` or `connect` to get one."""

    def __init__(self, state: StateDir) -> None:
        running = state.running()
        addresses = {name: (member.host, member.port) for name, member in running.members.items()}
        self.state = state
        self.config = convert(running.config, ClusterConfig, str(state.running_file))
        self.url = running.url
        self.kubeconfig = state.kubeconfig
        self.transport = GrpcTransport(addresses, state.ca_file.read_bytes(), state.token())
        self.client = Client(self.transport)

    def members(self) -> dict[str, Member]:
        """As of now: a restart gives a component a new process."""
        return self.state.running().members

    def pids(self) -> dict[str, int]:
        return {name: member.process.pid for name, member in self.members().items() if member.process}

    def memory_bytes(self) -> int:
        """Of all the cluster's processes on this machine, Ray's too. On Linux, shared pages count once."""
        holders, total = self.state.holders(), 0
        for process in {
            *holders,
            *(child for holder in holders for child in holder.children(recursive=True)),
        }:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
        return total

    async def send_signal(self, name: str, signal: int) -> None:
        """Signals a component's process. If that has just died, the signal goes to its successor."""
        for _ in range(int(_RESTART_PATIENCE_S / _POLL_S)):
            members = self.members()
            if name not in members:
                raise BadInput(f"the cluster has no component {brief(name)}; {nearest(name, members)}")
            member = members[name]
            if not member.local:
                raise BadInput(f"{name} runs on {member.host}, and signals reach only this machine")
            if member.process and (process := member.process.find()):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal)
                    return
            await asyncio.sleep(_POLL_S)
        raise ProcessLookupError(f"{name} has no process")

    async def statuses(self, timeout_s: float = 2.0) -> dict[str, dict[str, Any] | None]:
        """What each component says of itself; None for one that does not answer in time."""

        async def ask(name: str) -> Any:
            with suppress(Unavailable):
                return await self.client.inspect(name, timeout_s=timeout_s)

        names = list(self.members())
        return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))

    async def wait_ready(self, timeout_s: float = 120.0) -> None:
        """Returns once every component is at work, and `pids` is up to date. Raises Unavailable."""
        deadline_s = asyncio.get_running_loop().time() + timeout_s
        while True:
            members, statuses = self.members(), await self.statuses()
            late = [
                name
                for name, member in members.items()
                if not (statuses[name] or {}).get("ready")
                or (member.local and not (member.process and member.process.find()))
            ]
            if not late:
                return
            if asyncio.get_running_loop().time() > deadline_s:
                raise Unavailable(f"not ready after {timeout_s:g}s: {', '.join(late)}")
            await asyncio.sleep(_POLL_S)

    async def wait_stopped(self) -> None:
        while self.state.is_locked():
            await asyncio.sleep(0.25)


@asynccontextmanager
async def connect(state_dir: Path | str) -> AsyncIterator[Cluster]:
    """Raises BadInput if no cluster is running there."""
    cluster = Cluster(StateDir(state_dir))
    try:
        yield cluster
    finally:
        await cluster.transport.close()
