"""What every actor is told when it starts."""

from dataclasses import dataclass, field
from typing import Any

from muster_core.rpc.grpc_transport import Address
from muster_core.rpc.tls import KeyPair


@dataclass(frozen=True)
class Assignment:
    config: dict[str, Any]
    addresses: dict[str, Address]
    rest_port: int
    keys: KeyPair
    authority: bytes
    token: str = field(repr=False)
    state_dir: str
