"""Every use of Ray's private and unstable names. test_ray_internals.py checks each of them."""

import logging
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from muster.runtime.launcher.ports import LOOPBACK

_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum; nothing is stored there
_AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
_POLL_S = 0.05


class RayDied(Exception):
    """One of Ray's processes ended before the raylet had registered."""


def start_head(scratch: Path, *, agents_may_be_slow: bool = False) -> object:
    """Starts a Ray on loopback and connects to it. The caller keeps the result for as long as Ray runs.

    ray.init() alone would also start an autoscaler, a log monitor and, even with the dashboard off, the
    dashboard's process: three interpreters that do nothing here.

    The raylet gives its agents a fixed time to say which ports they took, and then dies. With
    `agents_may_be_slow` it is told the ports instead, at the small risk that another program takes one.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    def start_and_wait(head: Any) -> None:
        Node.start_ray_processes(head)  # type: ignore[no-untyped-call]
        _wait_for_raylet(head)

    overrides = {"start_api_server": lambda *args, **kwargs: None, "start_ray_processes": start_and_wait}
    head_class: Any = type("Head", (Node,), overrides)
    parameters_class: Any = RayParams
    parameters = parameters_class(
        node_ip_address=LOOPBACK,
        num_cpus=0,
        num_gpus=0,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        temp_dir=str(scratch),
        **(_free_agent_ports() if agents_may_be_slow else {}),
    )
    head = head_class(parameters, head=True, shutdown_at_exit=False, spawn_reaper=False)
    connect_driver(head.gcs_address, LOOPBACK, _temp_dir=str(scratch))
    return head


def _wait_for_raylet(head: Any) -> None:
    """For as long as it lives. Ray itself waits a fixed 30 s, whether it is slow or dead."""
    while not (dead := head.dead_processes()):
        if head.get_gcs_client().get_all_node_info():
            return
        time.sleep(_POLL_S)
    raise RayDied(", ".join(f"{name} ended with status {process.returncode}" for name, process in dead))


def _free_agent_ports() -> dict[str, int]:
    with ExitStack() as stack:
        held = {name: stack.enter_context(socket.create_server((LOOPBACK, 0))) for name in _AGENT_PORTS}
        return {name: server.getsockname()[1] for name, server in held.items()}


def connect_driver(address: str, own_host: str, **options: Any) -> None:
    import ray

    ray.init(
        address, _node_ip_address=own_host, log_to_driver=False, logging_level=logging.WARNING, **options
    )
