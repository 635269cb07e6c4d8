"""What has changed since a pod was bound, so that `explain` can score the nodes as they were."""

from typing import Any

from apiserver_stub.storage.store import Store
from apiserver_stub.storage.stored import Change
from muster_core.commit.index import ClusterIndex
from muster_core.model.pod import decode_pod
from muster_core.model.resources import NODES, PODS

_MAX_ARRIVED = 50_000
_MAX_LEFT_BYTES = 4 * 2**20


def since_binding(key: str, store: Store, index: ClusterIndex) -> dict[str, Any] | None:
    """The fields of the scheduler's `Since`. None if the binding is too old, or too much changed."""
    first: dict[str, Change] = {}  # of each pod that is or was on a node
    removed_nodes = 0
    for change in store.log_backwards():
        if change.resource == NODES:
            removed_nodes += change.deleted
        elif change.resource == PODS and change.node:
            first[change.key] = change
            if change.key == key and change.previous is None:
                return {"unscheduled": True}  # It was created on its node.
            if change.key == key and change.previous and not (waiting := decode_pod(change.previous)).node:
                break
    else:
        return None
    arrived, left = [], []
    for other, earliest in first.items():
        was = None if earliest.binding or not earliest.previous else decode_pod(earliest.previous)
        now = index.state.pods.get(other)
        stayed = was and now and (was.uid, was.holds_room) == (now.uid, now.holds_room)
        if not stayed and now and now.holds_room:
            arrived.append(other)
        if not stayed and was and was.holds_room:
            left.append(was.data.decode())
    if len(arrived) > _MAX_ARRIVED or sum(map(len, left)) > _MAX_LEFT_BYTES:
        return None
    changed = [name for name, version in index.node_changed_at.items() if version > change.version]
    added = [name for name in changed if store.objects[NODES][name].id > change.version]
    return {
        "arrived": arrived,
        "left": left,
        "added_nodes": added,
        "changed_nodes": len(changed) - len(added) + removed_nodes,
        "nominated": waiting.nominated_node == change.node,
    }
