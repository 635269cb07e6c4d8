"""What the commands for a real Kubernetes cluster share: their options, and how they start and stop."""

import asyncio
import logging
import re
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import uvloop

from muster.inputs.documents import brief, load_document
from muster.kube.credentials import load_credentials
from muster.kube.failures import first_failure
from muster.kube.rest import Rest, connect
from muster_core.model.errors import BadInput

T = TypeVar("T")

_LEASE = re.compile(r"[a-z0-9][-a-z0-9]{0,62}/[a-z0-9][-a-z0-9.]{0,252}")


def check_lease(lease: str) -> None:
    if not _LEASE.fullmatch(lease):
        raise BadInput(f"--lease: invalid value {brief(lease)}: expected NAMESPACE/NAME")


def run_connected(
    kubeconfig: Path | None, context: str | None, work: Callable[[Rest], Awaitable[T]], *, read_only: bool
) -> T:
    """Raises BadInput."""
    if kubeconfig is not None and not isinstance(load_document(kubeconfig), dict):
        raise BadInput(f"{kubeconfig}: is not a kubeconfig")

    async def connected() -> T:
        async with connect(partial(load_credentials, kubeconfig, context), read_only=read_only) as rest:
            with first_failure(rest.url):
                return await work(rest)

    return uvloop.run(connected())


async def until_signal(work: Coroutine[None, None, None]) -> None:
    """Logs to standard error. SIGINT and SIGTERM cancel the work."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
