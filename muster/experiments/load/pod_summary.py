"""How far a pod has come, read from its JSON in 1.4 µs of CPU time where `decode_pod` takes 4."""

import msgspec

from muster_core.model.pod import Progress, progress_fields


class _Metadata(msgspec.Struct, gc=False):
    deletionTimestamp: str | None = None


class _Spec(msgspec.Struct, gc=False):
    nodeName: str | None = None


class _Status(msgspec.Struct, frozen=True, gc=False):
    phase: str | None = None
    nominatedNodeName: str | None = None


class _Pod(msgspec.Struct, gc=False):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


_decode = msgspec.json.Decoder(_Pod).decode


def pod_summary(data: bytes, progress: Progress = "") -> tuple[str, str, str, bool]:
    """The node, the phase, the nominated node, and whether the pod is terminating.

    With a watch's `progress` the last is False: such a write is never the one that says so first.
    """
    if not isinstance(progress, str):
        return progress.node, progress.phase, progress.nominated_node, bool(progress.deletion)
    if progress:
        node, phase, nominated_node, _, _ = progress_fields(progress)
        return node, phase, nominated_node, False
    pod = _decode(data)
    status = pod.status
    return (
        pod.spec.nodeName or "",
        status.phase or "",
        status.nominatedNodeName or "",
        bool(pod.metadata.deletionTimestamp),
    )
