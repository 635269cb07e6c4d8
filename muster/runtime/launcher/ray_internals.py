"""Every use of Ray's private and unstable names. test_ray_internals.py checks each of them."""

import logging
from pathlib import Path
from typing import Any

from muster.runtime.launcher.ports import LOOPBACK

_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum; nothing is stored there


def start_head(scratch: Path) -> object:
    """Starts a Ray on loopback and connects to it. The caller keeps the result for as long as Ray runs.

    ray.init() alone would also start an autoscaler, a log monitor and, even with the dashboard off, the
    dashboard's process: three interpreters that do nothing here.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head_class: Any = type("Head", (Node,), {"start_api_server": lambda *args, **kwargs: None})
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
    )
    head = head_class(parameters, head=True, shutdown_at_exit=False, spawn_reaper=False)
    connect_driver(head.gcs_address, LOOPBACK, _temp_dir=str(scratch))
    return head


def connect_driver(address: str, own_host: str, **options: Any) -> None:
    import ray

    ray.init(
        address, _node_ip_address=own_host, log_to_driver=False, logging_level=logging.WARNING, **options
    )
