"""What controllers know of the cluster. A pod is decoded only once some controller asks about pods."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import Manifest
from muster_core.rpc.faults import ActiveFault
from muster_core.rpc.informer import Change


class _Owner(msgspec.Struct, gc=False):
    uid: str = ""


class _Metadata(msgspec.Struct, gc=False):
    ownerReferences: list[_Owner] | None = None


class _Owned(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_owned = msgspec.json.Decoder(_Owned).decode
_mentions_owners = mentioning("ownerReferences")


def owner_uids(data: bytes) -> list[str]:
    if not _mentions_owners(data):
        return []
    return [owner.uid for owner in _decode_owned(data).metadata.ownerReferences or ()]


class View:
    def __init__(self) -> None:
        self.objects: Mapping[str, Mapping[str, bytes]] = {}  # JSON by resource, then key
        self.faults: Sequence[ActiveFault] = ()  # for the controllers that stand in for hardware
        self.changed_pods = b""  # the JSON of the batch's pods, joined: one search may rule them all out
        self._stale: dict[str, None] = {}
        self._filed: dict[str, list[tuple[str, str]]] = {}  # by pod key: where `_index` has it
        self._index: dict[tuple[str, str], dict[str, Pod]] = {}

    def get(self, resource: str, key: str) -> Manifest | None:
        """A fresh copy."""
        data = self.objects[resource].get(key)
        return None if data is None else msgspec.json.decode(data, type=Manifest)

    def pods_on(self, node: str) -> list[Pod]:
        return self._pods("node", node)

    def pods_of(self, group: str) -> list[Pod]:
        """By group key: "<resource>/<namespace>/<name>"."""
        return self._pods("group", group)

    def pods_owned_by(self, uid: str) -> list[Pod]:
        return self._pods("owner", uid)

    def unsettled_pods_of(self, uid: str) -> list[Pod]:
        """`pods_owned_by`, without those that have not changed since they were given to `settle`."""
        return self._pods("unsettled", uid)

    def settle(self, uid: str, pods: Iterable[Pod]) -> None:
        place = ("unsettled", uid)
        for pod in pods:
            if self._index.get(place, {}).get(pod.key) is pod:
                self._filed[pod.key].remove(place)
                self._unfile(pod.key, place)

    def settled_count(self, uid: str) -> int:
        return len(self._index.get(("owner", uid), ())) - len(self._index.get(("unsettled", uid), ()))

    def on_pod_changes(self, changes: list[Change]) -> None:
        self.changed_pods = b"".join([data for _, _, data, _ in changes])
        for _, key, _, deleted in changes:
            if not deleted:
                self._stale[key] = None
            else:
                self._stale.pop(key, None)
                self._remove(key)

    def _pods(self, by: str, value: str) -> list[Pod]:
        for key in self._stale:
            self._remove(key)
            pod = decode_pod(self.objects[resources.PODS][key])
            places = [
                ("node", pod.node),
                ("group", pod.group),
                *((kind, uid) for uid in owner_uids(pod.data) for kind in ("owner", "unsettled")),
            ]
            self._filed[key] = [place for place in dict.fromkeys(places) if place[1]]
            for place in self._filed[key]:
                self._index.setdefault(place, {})[key] = pod
        self._stale.clear()
        return list(self._index.get((by, value), {}).values())

    def _remove(self, key: str) -> None:
        for place in self._filed.pop(key, ()):
            self._unfile(key, place)

    def _unfile(self, key: str, place: tuple[str, str]) -> None:
        del self._index[place][key]
        if not self._index[place]:
            del self._index[place]
