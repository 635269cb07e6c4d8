"""A node agent's heartbeat: one Lease for all of its nodes, which lists those that are silent."""

from collections.abc import Iterable

from muster_core.model.resources import Manifest
from muster_core.model.times import format_time
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation

NAMESPACE = "kube-system"


def renewal(holder: str, now_s: float, silent_nodes: Iterable[str] = ()) -> Operation:
    renewed = f"{format_time(now_s)[:-1]}.{int(now_s % 1 * 1e6):06d}Z"
    return operations.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": holder, "namespace": NAMESPACE},
            "spec": {"holderIdentity": holder, "renewTime": renewed, "silentNodes": sorted(silent_nodes)},
        }
    )


def silent_nodes(lease: Manifest) -> list[str]:
    found = (lease.get("spec") or {}).get("silentNodes")
    return [name for name in found if isinstance(name, str)] if isinstance(found, list) else []
