"""Ports that stay a cluster's own while their servers restart."""

import os
import socket

from muster_core.model.errors import BadInput
from muster_core.rpc.grpc_transport import REUSE_PORT

LOOPBACK = "127.0.0.1"


def hold_port(host: str, port: int = 0) -> socket.socket:
    """Bound but not listening: a server can bind beside it, and the system lends the port to no one else."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, int(port != 0))
        holder.bind((host, port))
    except OSError:
        holder.close()
        raise
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if REUSE_PORT:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return holder


def hold_rest_port(port: int) -> socket.socket:
    try:
        return hold_port(LOOPBACK, port)
    except OSError as error:
        raise BadInput(
            f"apiServer.port: cannot listen on {port} ({os.strerror(error.errno or 0).lower()}): "
            "choose another port, or leave the key out to get a free one"
        ) from None


class PortHolder:
    """Holds free ports for as long as it lives. On another machine it is an actor."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def hold(self, host: str) -> int:
        self._held.append(hold_port(host))
        return int(self._held[-1].getsockname()[1])
