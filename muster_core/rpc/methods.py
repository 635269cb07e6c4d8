"""The RPCs of proto/, each with its request and response type."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import Message

from muster_core.rpc.generated import apiserver_pb2 as api
from muster_core.rpc.generated import control_pb2 as control
from muster_core.rpc.generated import queue_pb2 as queue

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True, eq=False)
class Method(Generic[Request, Response]):
    service: str
    name: str
    request: type[Request]
    response: type[Response]

    @property
    def path(self) -> str:
        return f"/muster.v1.{self.service}/{self.name}"


LIST = Method("ApiServer", "List", api.ListRequest, api.Changes)
WATCH = Method("ApiServer", "Watch", api.WatchRequest, api.Changes)
WRITE = Method("ApiServer", "Write", api.WriteRequest, api.WriteResponse)
COMMIT = Method("ApiServer", "Commit", api.CommitRequest, api.CommitResponse)
FENCE = Method("ApiServer", "Fence", api.FenceRequest, api.FenceResponse)
LEASE = Method("Queue", "Lease", queue.LeaseRequest, queue.LeaseResponse)
REPORT = Method("Queue", "Report", queue.ReportRequest, queue.ReportResponse)
INSPECT = Method("Control", "Inspect", control.InspectRequest, control.InspectResponse)
SET_FAULTS = Method("Control", "SetFaults", control.SetFaultsRequest, control.SetFaultsResponse)
CHECK_TRACING = Method("Control", "CheckTracing", control.CheckTracingRequest, control.CheckTracingResponse)
