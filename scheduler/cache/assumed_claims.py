"""The claims of the plans that are on their way, laid over the objects as the watch shows them."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from muster_core.model.claims import Claim, ObjectKey
from muster_core.model.resources import Manifest
from muster_core.model.state import ClusterState


@dataclass(slots=True)
class _Overlay:
    watched: Manifest | None
    claims: list[Claim]  # oldest first


class AssumedClaims:
    def __init__(self, state: ClusterState, show: Callable[[str, str, Manifest | None], None]) -> None:
        """`show` puts an object in the cache."""
        self._state, self._show = state, show
        self._overlays: dict[ObjectKey, _Overlay] = {}
        self._committed: deque[tuple[int, Sequence[Claim]]] = deque()  # with the version that shows them
        self._version = 0

    def observe(self, resource: str, key: str, manifest: Manifest | None) -> None:
        """Takes an object from the watch."""
        overlay = self._overlays.get((resource, key))
        if overlay is None:
            self._show(resource, key, manifest)
        else:
            overlay.watched = manifest
            self._refresh((resource, key), overlay)

    def advance(self, version: int) -> None:
        self._version = version
        while self._committed and self._committed[0][0] <= version:
            self.forget(self._committed.popleft()[1])

    def assume(self, claims: Sequence[Claim]) -> bool:
        """Returns whether they count on those of an earlier plan."""
        dependent = any(claim.object_key in self._overlays for claim in claims)
        for claim in claims:
            if claim.patch:
                shown = self._state.objects.get(claim.resource, {}).get(claim.key)
                overlay = self._overlays.setdefault(claim.object_key, _Overlay(shown, []))
                overlay.claims.append(claim)
                self._refresh(claim.object_key, overlay)
        return dependent

    def confirm(self, claims: Sequence[Claim], version: int) -> None:
        """They were written. From `version` on the watch knows better, even if it never showed them."""
        self._committed.append((version, claims))
        self.advance(self._version)

    def forget(self, claims: Sequence[Claim]) -> None:
        """Safe to repeat."""
        for claim in claims:
            overlay = self._overlays.get(claim.object_key)
            if overlay is not None and claim in overlay.claims:
                overlay.claims.remove(claim)
                self._refresh(claim.object_key, overlay)

    def forget_all(self) -> None:
        self.forget([claim for overlay in self._overlays.values() for claim in overlay.claims])

    def _refresh(self, object_key: ObjectKey, overlay: _Overlay) -> None:
        manifest, claims = overlay.watched, overlay.claims
        while claims and claims[0].applied_to(manifest) is manifest:
            del claims[0]  # The watch shows it, or its object is gone.
        for claim in claims:
            manifest = claim.left_to_write(manifest).applied_to(manifest) or manifest
        if not claims:
            del self._overlays[object_key]
        self._show(*object_key, manifest)
