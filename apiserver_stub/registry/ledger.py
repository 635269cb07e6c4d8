"""What the API server knows about placement, kept in step with the store to recheck plans."""

from collections import deque

from apiserver_stub.storage.stored import Stored
from muster_core.model import resources
from muster_core.model.pod import Pod
from muster_core.model.state import GROUP_RESOURCES, ClusterState

_MAX_CLAIMS = 100_000


# A pod was bound, nominated, or relabelled while bound: the version, the writer and the pod.
Claim = tuple[int, str, Pod]


class Occupancy:
    __slots__ = ("pods", "used")

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.used: dict[str, int] = {}


EMPTY_NODE = Occupancy()


class Ledger:
    def __init__(self) -> None:
        self.state = ClusterState()
        self.occupancy: dict[str, Occupancy] = {}  # by node name
        # The version at which a node, group or pod last changed in a way that could spoil a plan.
        self.node_changed_at: dict[str, int] = {}
        self.group_changed_at: dict[str, int] = {}
        self.pod_changed_at: dict[str, int] = {}
        self.complete_after = 0  # claims are known for every version after this
        self.admission_changes = 0  # to the namespaces and classes that admission reads
        self._claims: deque[Claim] = deque()

    def observe(self, resource: str, key: str, stored: Stored | None, writer: str, progress: str) -> None:
        if resource == resources.PODS:
            self._observe_pod(key, stored, writer)
            return
        self.admission_changes += resource in (resources.NAMESPACES, resources.PRIORITY_CLASSES)
        if not progress and self.state.set_object(resource, key, None if stored is None else stored.manifest):
            if resource == resources.NODES:
                _note(self.node_changed_at, key, stored)
            elif resource in GROUP_RESOURCES:
                _note(self.group_changed_at, f"{resource}/{key}", stored)

    def claims_after(self, version: int, but_by: str) -> list[Pod]:
        found = []
        for claimed_at, writer, pod in reversed(self._claims):
            if claimed_at <= version:
                break
            if writer != but_by:
                found.append(pod)
        return found

    def _observe_pod(self, key: str, stored: Stored | None, writer: str) -> None:
        pod = None if stored is None else stored.pod
        old = self.state.set_pod(key, pod)
        if old is not None and old.node and old.holds_room:
            self._count(old, -1)
        if not writer and self._claims and self._claims[-1][2] is old:
            self._claims.pop()  # The write that made the claim is being undone.
        if stored is None or pod is None:
            self.pod_changed_at.pop(key, None)
            return
        changed = old is not None and (old.shape is not pod.shape or old.label_key != pod.label_key)
        if changed:
            self.pod_changed_at[key] = stored.version
        if pod.node or pod.nominated_node:
            if pod.holds_room:
                self._count(pod, 1)
            moved = old is None or old.node != pod.node or old.nominated_node != pod.nominated_node
            if writer and (moved or changed):
                self._claims.append((stored.version, writer, pod))
                if len(self._claims) > _MAX_CLAIMS:
                    self.complete_after = self._claims.popleft()[0]

    def _count(self, pod: Pod, sign: int) -> None:
        occupancy = self.occupancy.get(pod.node)
        if occupancy is None:
            occupancy = self.occupancy[pod.node] = Occupancy()
        used = occupancy.used
        for resource, amount in pod.shape.requests.items():
            used[resource] = used.get(resource, 0) + sign * amount
        if sign > 0:
            occupancy.pods[pod.key] = pod
        else:
            del occupancy.pods[pod.key]
            if not occupancy.pods:
                del self.occupancy[pod.node]


def _note(changed_at: dict[str, int], key: str, stored: Stored | None) -> None:
    if stored is None:
        changed_at.pop(key, None)
    else:
        changed_at[key] = stored.version
