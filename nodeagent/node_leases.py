"""What kubelets write for an outside node controller. Muster's own needs only one Lease for each agent."""

from collections.abc import Container, Iterator, Mapping

import msgspec

from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.node_conditions import ready_condition
from muster_core.model.times import format_time
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from nodeagent.status import NODE_READY

NAMESPACE = "kube-node-lease"
_DURATION_S = 40
_GIVEN_UP = "NodeStatusUnknown"
_mentions_giving_up = mentioning(_GIVEN_UP)


def node_heartbeats(
    nodes: Mapping[str, bytes], silent: Container[str], now_s: float
) -> Iterator[tuple[str, Operation]]:
    """By slot: each live node's Lease, and its Ready condition if the controller had given up on it."""
    yield (
        NAMESPACE,
        operations.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
    )
    renewed = f"{format_time(now_s)[:-1]}.000000Z"
    for name, data in nodes.items():
        if name in silent:
            continue
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": ""}  # The server fills in the uid.
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "namespace": NAMESPACE, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": _DURATION_S, "renewTime": renewed},
        }
        yield f"lease/{name}", operations.apply(lease)
        if (
            _mentions_giving_up(data)
            and ready_condition(msgspec.json.decode(data)).get("reason") == _GIVEN_UP
        ):
            yield f"ready/{name}", operations.set_status(resources.NODES, name, NODE_READY)
