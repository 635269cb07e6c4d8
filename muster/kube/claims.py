"""Writes a plan's claims to Kubernetes, each only if its object is still as our view shows it."""

from collections.abc import Sequence

from muster.kube.pool import for_each
from muster.kube.view import View
from muster.kube.writes import Writes
from muster_core.commit.recheck import claimed_object
from muster_core.commit.refusals import Guard, stale
from muster_core.model.claims import Claim, ObjectKey
from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import Unavailable

_OBJECTS_AT_ONCE = 64
_ATTEMPTS = 5
_WATCH_PATIENCE_S = 30.0


async def write_claims(claims: Sequence[Claim], view: View, writes: Writes) -> None:
    """Returns once the view shows them all. There is no transaction: after an error, some may be written."""
    by_object: dict[ObjectKey, list[Claim]] = {}
    for claim in claims:
        by_object.setdefault(claim.object_key, []).append(claim)

    async def write_in_order(of_one_object: list[Claim]) -> None:
        for claim in of_one_object:
            await _write(claim, view, writes)

    await for_each(list(by_object.values()), write_in_order, _OBJECTS_AT_ONCE)


async def _write(claim: Claim, view: View, writes: Writes) -> None:
    name = f"{claim.resource}/{claim.key}"
    for _ in range(_ATTEMPTS):
        manifest = view.state.objects.get(claim.resource, {}).get(claim.key)
        if claim.is_moot(manifest) or claimed_object(claim, manifest) is manifest:
            return
        seen = int(view.resource_versions[name])
        try:
            if claim.first_half:
                seen = await writes.patch_object(claim.resource, claim.key, claim.first_half, seen)
                claim = claim.second_half()
            written = await writes.patch_object(claim.resource, claim.key, claim.patch, seen)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            await _watch_reaches(view, name, seen + 1)  # It may have changed in a field of no concern.
        else:
            await _watch_reaches(view, name, written)
            return
    raise stale(Guard.CLAIM, f"{name} keeps changing")


async def _watch_reaches(view: View, name: str, resource_version: int) -> None:
    deadline_s = now_s() + _WATCH_PATIENCE_S
    while int(view.resource_versions.get(name, resource_version)) < resource_version:
        if now_s() >= deadline_s:
            raise Unavailable(f"the watch does not show the write to {name}")
        await view.changed.wait(deadline_s - now_s())
