"""Takes, renews and gives up a Lease, by the rules of Kubernetes' own leader election."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from muster.kube.rest import Rest, path_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import LEASES, RESOURCES, Manifest
from muster_core.rpc.clock import stopwatch
from muster_core.rpc.retry import is_transient
from muster_core.rpc.transport import Unavailable

_TRUSTED_SHARE = 2 / 3  # of the duration. The rest lets our last writes land before a rival starts.
_TRIES_PER_DURATION = 7
_STANDBY_POLL_S = 1.0
_REQUESTS_PER_TRUST = 3  # so that two can hang, and a third still renew in time
_MIN_REQUEST_S = 1.0
_RETRY_SHARE = 1 / 60  # of the duration
_RELEASE_PATIENCE_S = 2.0

log = logging.getLogger(__name__)


class LeaseLock:
    """No clocks are compared: a Lease has expired when we have seen it unchanged for its duration."""

    def __init__(self, rest: Rest, key: str, identity: str, duration_s: int) -> None:
        self._rest, self._key, self._identity, self._duration_s = rest, key, identity, duration_s
        self._path = path_of(RESOURCES[LEASES], key=key)
        self._clock = stopwatch()
        self._seen: Manifest = {}
        self._seen_since_s = 0.0
        self._trusted_until_s = 0.0
        self._answered = False
        self._said = ""
        self._request_s = max(duration_s * _TRUSTED_SHARE / _REQUESTS_PER_TRUST, _MIN_REQUEST_S)
        self._written: Manifest = {}  # the Lease as our last try left it, if that succeeded
        self.holder = ""  # as last seen

    def is_leader(self) -> bool:
        return self._clock() < self._trusted_until_s

    async def acquire(self) -> None:
        """Raises ApiError if the first try is refused: that is a wrong credential or a missing right."""
        while not await self._try(self._duration_s * _TRUSTED_SHARE):
            await asyncio.sleep(min(self._duration_s / _TRIES_PER_DURATION, _STANDBY_POLL_S))

    async def keep(self, wanted: Callable[[], bool] = lambda: True) -> None:
        """Returns when the Lease is lost, or no longer wanted."""
        renewed = True
        while self.is_leader() and wanted():
            pause_s = self._duration_s * (1 / _TRIES_PER_DURATION if renewed else _RETRY_SHARE)
            await asyncio.sleep(min(pause_s, self._trusted_until_s - self._clock()))
            if self.is_leader():
                renewed = await self._try(self._trusted_until_s - self._clock())
        self._written = {}

    async def release(self) -> None:
        """Spares the next copy the wait."""
        was_leader, self._trusted_until_s = self.is_leader(), 0.0
        with suppress(Unavailable, ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_PATIENCE_S):
                lease = await self._read() if was_leader else {}
                if lease.get("spec", {}).get("holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._rest.request("PUT", self._path, lease)

    async def _try(self, timeout_s: float) -> bool:
        started_s = self._clock()
        try:
            async with asyncio.timeout(timeout_s):
                holder = await self._claim()
        except (Unavailable, ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and not (
                self._answered or error.code == 409 or is_transient(error)
            ):
                raise
            self._say(f"cannot write the Lease {self._key}: {str(error) or 'no answer in time'}")
            return False
        self._answered, self.holder = True, holder
        ours = holder == self._identity
        self._trusted_until_s = started_s + self._duration_s * _TRUSTED_SHARE if ours else 0.0
        self._say(f"{'this copy' if ours else repr(holder)} holds the Lease {self._key}")
        return ours

    async def _claim(self) -> str:
        """Takes or renews the Lease unless it is another's. Returns the holder."""
        written, self._written = self._written, {}
        lease = written or await self._read()
        spec = lease.get("spec") or {}
        if spec != self._seen:
            self._seen, self._seen_since_s = spec, self._clock()
        holder: str = spec.get("holderIdentity") or ""
        expired = self._clock() >= self._seen_since_s + (spec.get("leaseDurationSeconds") or 0)
        if holder not in ("", self._identity) and not expired:
            return holder
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = {"holderIdentity": self._identity, "leaseDurationSeconds": self._duration_s, "renewTime": now}
        if holder != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:  # Its resourceVersion makes all but one of the rivals fail.
            self._written = await self._request("PUT", self._path, lease | {"spec": spec | ours})
        else:
            collection, _, name = self._path.rpartition("/")
            fresh = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}
            self._written = await self._request("POST", collection, fresh | {"spec": ours})
        return self._identity

    async def _read(self) -> Manifest:
        try:
            return await self._request("GET", self._path)
        except ApiError as error:
            if error.code == 404:
                return {}
            raise

    async def _request(self, method: str, path: str, body: Manifest | None = None) -> Manifest:
        async with asyncio.timeout(self._request_s):
            answer = await self._rest.request(method, path, body)
        try:
            return msgspec.json.decode(answer, type=Manifest)
        except msgspec.DecodeError:
            raise Unavailable(f"{self._rest.url} does not answer as a Kubernetes API server") from None

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            log.info("%s", text)
