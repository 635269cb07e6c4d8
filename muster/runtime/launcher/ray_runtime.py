"""Starts Ray and the actors. Ray is imported late, because it reads the environment as it loads."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import psutil

from muster.inputs.documents import brief
from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher.assignment import Assignment
from muster.runtime.launcher.messages import STAGE_PATIENCE_S
from muster.runtime.launcher.ports import PortHolder
from muster.runtime.launcher.ray_internals import RayDied, connect_driver, start_head
from muster.runtime.launcher.worker import Worker
from muster.runtime.state_dir import Member, Process, StateDir
from muster_core.model.errors import BadInput
from muster_core.rpc.transport import APISERVER

_CONNECT_TIMEOUT_S = 5.0
_START_ATTEMPTS = 3

_ONE_BLAS_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", **_ONE_BLAS_THREAD}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    # Left to itself, glibc hands each large message's memory back, and the next one faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
    "RAY_memory_monitor_refresh_ms": "0",
    # A busy or suspended machine is not a dead one.
    "RAY_health_check_failure_threshold": "1000000",
    "RAY_gcs_server_port_wait_time_s": str(STAGE_PATIENCE_S),
    "RAY_gcs_server_request_timeout_seconds": str(STAGE_PATIENCE_S),
    "RAY_gcs_rpc_server_connect_timeout_s": str(STAGE_PATIENCE_S),
    "RAY_gcs_rpc_server_reconnect_timeout_s": str(STAGE_PATIENCE_S),
    "RAY_py_gcs_connect_timeout_s": str(STAGE_PATIENCE_S),
    "RAY_raylet_start_wait_time_s": str(STAGE_PATIENCE_S),
    "RAY_worker_register_timeout_seconds": str(STAGE_PATIENCE_S),
    "RAY_agent_register_timeout_ms": str(STAGE_PATIENCE_S * 1000),
    # No idle workers, and no bookkeeping that nothing reads.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_maximum_startup_concurrency": "16",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
}

log = logging.getLogger(__name__)


class Actor:
    def __init__(self, name: str, handle: Any) -> None:
        self._name = name
        self._handle = handle

    async def process(self) -> Process:
        """Waits out a restart."""
        from ray.exceptions import ActorUnavailableError, RayError

        while True:
            try:
                return Process(*await self._handle.process.remote())
            except ActorUnavailableError:
                await asyncio.sleep(0.02)
            except RayError as error:
                raise ClusterFailed(f"Ray has given up on {self._name}: {error}") from error

    async def run(self, process: Process) -> None:
        """Runs the component, and returns when that process has died."""
        from ray.exceptions import RayActorError

        with suppress(RayActorError):
            await self._handle.run.remote(process.pid)


class RayRuntime:
    """A private Ray on this machine's loopback, or a job on a Ray cluster that exists."""

    def __init__(self, state: StateDir, scratch: Path) -> None:
        self._state = state
        self._scratch = scratch
        self._shared = False
        self._here = ""
        self._head: object = None
        self._ports = PortHolder()
        self._handles: list[Any] = []
        self._nodes: dict[str, str] = {}  # Ray's node id, by component

    def start(self, address: str | None, on_stage: Callable[[str], None]) -> None:
        if address is None:
            self._start_private(on_stage)
        else:
            on_stage(f"Joining Ray at {address}")
            join(address)
            self._shared = True

    def _start_private(self, on_stage: Callable[[str], None]) -> None:
        for name in [
            name for name in os.environ if name.startswith("RAY_") or name.lower().endswith("_proxy")
        ]:
            del os.environ[name]
        # Without this file in HOME, Ray asks the clouds' metadata addresses where it runs.
        (self._state.ray_home / "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(
            _ALWAYS | _PRIVATE, HOME=str(self._state.ray_home), RAY_AUTH_TOKEN=secrets.token_hex(32)
        )
        for attempt in range(1, _START_ATTEMPTS + 1):
            on_stage("Starting Ray" if attempt == 1 else f"Starting Ray, attempt {attempt}")
            try:
                self._head = start_head(self._scratch, agents_may_be_slow=attempt > 1)
                return
            except RayDied as error:
                log.warning("%s", error)
                failure = error
                _end_children()
        raise ClusterFailed(f"Ray did not start in {_START_ATTEMPTS} attempts: {failure}")

    async def place(self, names: list[str]) -> dict[str, Member]:
        """The API server stays with the state directory. The rest are dealt over all of Ray's nodes."""
        import ray

        here = self._here = ray.get_runtime_context().get_node_id()
        nodes: Any = ray.nodes()  # type: ignore[no-untyped-call]
        hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in nodes if node["Alive"]}
        others = sorted(hosts.keys() - {here}, key=hosts.__getitem__)
        turns = cycle([*others, here])
        self._nodes = {name: here if name == APISERVER else next(turns) for name in names}
        holders = {node: self._spawn(PortHolder, node) for node in others if node in self._nodes.values()}
        members = {}
        for name, node in self._nodes.items():
            host = hosts[node]
            port = self._ports.hold(host) if node == here else await holders[node].hold.remote(host)
            members[name] = Member(host, port, local=node == here)
        return members

    def create(self, name: str, assignment: Assignment) -> Actor:
        node = self._nodes[name]
        return Actor(name, self._spawn(Worker, node, name, assignment, node == self._here))

    def _spawn(self, kind: type, node: str, *arguments: Any) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        remote: Any = ray.remote
        handle = (
            remote(kind)
            .options(
                num_cpus=0,
                max_restarts=-1,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                runtime_env={"env_vars": _ONE_BLAS_THREAD} if self._shared else None,
            )
            .remote(*arguments)
        )
        self._handles.append(handle)
        return handle

    def end_remote_actors(self) -> None:
        """Leaves a shared Ray cluster as it was. A private one ends with the reaper's session."""
        if self._shared:
            import ray

            for handle in self._handles:
                ray.kill(handle)
            ray.shutdown()


def join(address: str) -> None:
    """Makes this process a job on a Ray cluster that exists. Raises BadInput."""
    own_host = _own_host_towards(address)
    os.environ.update(_ALWAYS)
    import ray

    try:
        connect_driver(address, own_host)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        why = str(error).strip().partition("\n")[0][:200]
        raise BadInput(
            f"--ray-address {address}: cannot join ({why}); run this on a machine of that Ray cluster"
        ) from error


def _end_children() -> None:
    """Those that they have orphaned end with the reaper's session."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()


def _own_host_towards(address: str) -> str:
    """The address by which this machine reaches Ray's head. Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise BadInput(f"--ray-address: invalid value {brief(address)}: expected the head's HOST:PORT")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S) as probe:
            return str(probe.getsockname()[0])
    except (OSError, UnicodeError) as error:
        raise BadInput(f"--ray-address {address}: no Ray cluster answers there: {error}") from None
