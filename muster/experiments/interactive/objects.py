"""A simulation's objects, read from its disk: looking changes nothing, and needs no API server."""

from collections import defaultdict

import msgspec

from muster.checker.history import Write
from muster.client.defined_kinds import DefinedKinds
from muster_core.model import resources
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import Manifest

_decode_write = msgspec.json.Decoder(Write).decode


class Objects:
    def __init__(self, history: list[bytes]) -> None:
        self._history = history
        self._read = 0
        self._json: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self.pods: dict[str, Pod] = {}

    def is_behind(self) -> bool:
        return self._read < len(self._history)

    def catch_up(self) -> bool:
        """Returns whether anything but a heartbeat was written."""
        changed = False
        for write in map(_decode_write, self._history[self._read :]):
            changed |= write.resource != resources.LEASES
            if write.deleted:
                del self._json[write.resource][write.key]
                if write.resource == resources.PODS:
                    del self.pods[write.key]
            else:
                self._json[write.resource][write.key] = data = bytes(write.object)
                if write.resource == resources.PODS:
                    self.pods[write.key] = decode_pod(data)
        self._read = len(self._history)
        return changed

    def get(self, resource: str, key: str) -> Manifest | None:
        data = self._json[resource].get(key)
        return None if data is None else msgspec.json.decode(data, type=Manifest)

    def of(self, resource: str) -> list[Manifest]:
        return [msgspec.json.decode(data) for _, data in sorted(self._json[resource].items())]

    def defined_kinds(self) -> DefinedKinds:
        return DefinedKinds(lambda: self.of(resources.DEFINITIONS))
