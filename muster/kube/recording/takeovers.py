"""A scheduler's time limits start again when another copy takes over, so a history must say when one did."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from muster.checker.history import FaultMark
from muster.kube.rest import Rest, path_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import LEASES, RESOURCES
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import Unavailable

_POLL_S = 1.0  # A watch of Leases would bring every node's heartbeat.

log = logging.getLogger(__name__)


class _Spec(msgspec.Struct, rename="camel"):
    holder_identity: str | None = None
    renew_time: str | None = None


class _Lease(msgspec.Struct):
    spec: _Spec


async def mark_takeovers(rest: Rest, lease: str, mark: Callable[[FaultMark], None]) -> None:
    """Each fault lasts from the old holder's last renewal until there is a new one."""
    path, holder, renewed, renewed_s, warned = path_of(RESOURCES[LEASES], key=lease), "", None, 0.0, False
    while True:
        try:
            spec = msgspec.json.decode(await rest.request("GET", path), type=_Lease).spec
        except (Unavailable, ApiError, msgspec.DecodeError) as error:
            if isinstance(error, ApiError) and error.code == 403 and not (holder or warned):
                log.warning("takeovers are not recorded: %s", error)
                warned = True
        else:
            if spec.holder_identity and spec.renew_time != renewed:
                if holder and holder != spec.holder_identity:
                    mark(FaultMark(time=renewed_s, until=now_s(), kind="takeover", target=lease))
                holder, renewed, renewed_s = spec.holder_identity, spec.renew_time, now_s()
        await asyncio.sleep(_POLL_S)
