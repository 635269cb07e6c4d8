"""What a component needs from the network, and what it is built from."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

from muster_core.config import ClusterConfig
from muster_core.rpc.errors import Unavailable as Unavailable
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.stalls import Stalls
from muster_core.rpc.tracing import Tracer

# Components are addressed by name. The others are "scheduler-<n>" and "nodeagent-<n>", from 0.
APISERVER = "apiserver"
QUEUE = "queue"
CONTROLLERS = "controllers"

Handlers = Mapping[Method[Any, Any], Callable[[Any], Awaitable[Any]]]


def component_names(config: ClusterConfig) -> list[str]:
    return [
        APISERVER,
        *([QUEUE] if config.schedulers else []),
        *(f"scheduler-{index}" for index in range(config.schedulers)),
        *(f"nodeagent-{index}" for index in range(config.node_agents)),
        CONTROLLERS,
    ]


class Transport(Protocol):
    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        """Raises Unavailable, or the ApiError that the handler raised.

        A call without a timeout is a long poll: it ends with an answer or with the connection.
        """


class Checkpoint(Protocol):
    async def __call__(self, point: str, /) -> None:
        """Marks a named point in a component's work, where a fault may kill or pause it."""


async def no_faults(point: str, /) -> None:
    pass


@dataclass(frozen=True)
class Context:
    name: str
    config: ClusterConfig
    transport: Transport
    random: Random  # differs between restarts
    checkpoint: Checkpoint = no_faults
    stalls: Stalls = field(default_factory=Stalls)
    # Awaited with each unit's key, as part of its cycle. Empty unless a fault makes cycles slow.
    cycle_hooks: list[Callable[[str], Awaitable[None]]] = field(default_factory=list)
    explains: bool = True  # False if nobody will read why pods wait, so that it need not be written
    tracer: Tracer = field(default_factory=Tracer)


class Component(Protocol):
    """An asyncio service, built from a Context. A host serves its handlers and awaits `run`."""

    @property
    def ready(self) -> bool:
        """Whether it has read the cluster's state and is at work."""

    def handlers(self) -> Handlers: ...

    def inspect(self, topic: str, argument: str) -> Any:
        """Answers Control.Inspect with plain data, or None for a topic that it does not know."""

    async def run(self) -> None:
        """Owns every task of the component. Ends only by cancellation or a bug."""
