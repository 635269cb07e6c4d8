"""Services, as far as scheduling reads them: their selectors, by which pods are spread by default."""

from muster_core.model.pod import Pod
from muster_core.model.selector_index import SelectorIndex
from muster_core.model.selectors import Selector


class Services:
    def __init__(self) -> None:
        self._selectors: dict[str, Selector] = {}
        self._by_namespace: dict[str, SelectorIndex[str]] = {}

    def get(self, key: str) -> Selector | None:
        return self._selectors.get(key)

    def replace(self, key: str, selector: Selector | None) -> bool:
        """Stores or, given None, removes a service's selector. Returns whether that is a change."""
        old = self._selectors.pop(key, None)
        index = self._by_namespace.setdefault(key.partition("/")[0], SelectorIndex())
        index.discard(key)
        if selector is not None:
            self._selectors[key] = selector
            index.add(key, selector)
        return old != selector

    def selecting(self, pod: Pod) -> list[Selector]:
        index = self._by_namespace.get(pod.shape.namespace)
        return [self._selectors[key] for key in index.matching(pod.labels)] if index else []
