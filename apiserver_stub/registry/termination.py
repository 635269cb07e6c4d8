"""When an object that is marked for deletion may go. Namespaces and definitions wait for their objects."""

from apiserver_stub.registry.status import revised
from apiserver_stub.storage.store import Store
from apiserver_stub.storage.stored import Stored
from muster_core.model.resources import DEFINITIONS, NAMESPACES, RESOURCES, Manifest


class Termination:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By terminating namespace: what was in it when we last looked.
        self._remaining: dict[str, list[tuple[str, str]]] = {}
        store.after_undo.append(self._remaining.clear)

    def left_definition(self, definition: str) -> None:
        """A terminating definition goes with its last object."""
        manifest = self._store.objects[DEFINITIONS][definition].manifest
        if self.may_go(DEFINITIONS, definition, manifest):
            self._store.put(DEFINITIONS, definition, revised(manifest), "delete", deleted=True)

    def left_namespace(self, namespace: str) -> None:
        """A terminating namespace goes with the last object in it."""
        home = self._store.objects[NAMESPACES][namespace].manifest
        if self.may_go(NAMESPACES, namespace, home):
            self._store.put(NAMESPACES, namespace, revised(home), "delete", deleted=True)

    def may_go(self, resource: str, key: str, manifest: Manifest) -> bool:
        metadata = manifest["metadata"]
        if metadata.get("deletionGracePeriodSeconds") != 0 or metadata.get("finalizers"):
            return False
        if resource == DEFINITIONS:
            return not self.defined_objects(key)
        return resource != NAMESPACES or self._is_empty(key)

    def _is_empty(self, namespace: str) -> bool:
        """Asked after each removal from a terminating namespace, so it avoids searching every time."""
        remaining = self._remaining.pop(namespace, [])
        while remaining and remaining[-1][1] not in self._store.objects[remaining[-1][0]]:
            remaining.pop()
        if remaining := remaining or self.contents(namespace):
            self._remaining[namespace] = remaining
        return not remaining

    def contents(self, namespace: str) -> list[tuple[str, str]]:
        prefix, stored = f"{namespace}/", self._store.objects.items()
        return [(resource, key) for resource, objects in stored for key in objects if key.startswith(prefix)]

    def defined_objects(self, definition: str) -> dict[str, Stored]:
        """The objects of a built-in kind do not depend on its definition."""
        return {} if definition in RESOURCES else self._store.objects.get(definition, {})
