"""Notes what the API server has promised a client, for the checker to hold it to."""

import msgspec

from muster.checker.history import Ack
from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s
from muster_core.rpc.generated.apiserver_pb2 import Operation, WriteRequest, WriteResponse
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.retry import is_transient_code
from muster_core.rpc.transport import Transport

_VERBS = {"created": "create", "configured": "update", "deleted": "delete"}
# The outcome of these does not say whether they changed anything.
_UNTOLD = (Operation.PATCH, Operation.UPDATE, Operation.STATUS)


class _Metadata(msgspec.Struct, gc=False):
    name: str
    uid: str
    namespace: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Object).decode


class AckRecorder:
    """A transport."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self.acks: list[Ack] = []

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        if isinstance(request, WriteRequest):
            request.return_objects = True
        response = await self._inner.call(target, method, request, timeout_s)
        if isinstance(request, WriteRequest) and isinstance(response, WriteResponse):
            self._record(request, response)
        return response

    def _record(self, request: WriteRequest, response: WriteResponse) -> None:
        if request.atomic and response.refusals:
            if is_transient_code((refusal := response.refusals[0]).code):
                raise ApiError(refusal.code, refusal.reason, refusal.message)  # so that it is tried again
            return
        time_s = now_s()
        for operation, outcome, data in zip(
            request.operations, response.outcomes, response.objects, strict=True
        ):
            if outcome in _VERBS and operation.verb not in _UNTOLD:
                metadata = _decode(data).metadata
                self.acks.append(
                    Ack(
                        time=time_s,
                        verb=_VERBS[outcome],
                        resource=operation.resource,
                        key=f"{metadata.namespace}/{metadata.name}".removeprefix("/"),
                        version=response.version,
                        uid=metadata.uid,
                    )
                )
