"""Pods that look like one that was admitted before, apart from their names, labels and PodGroup.

Admission would do to them what it did to the first, so only those three parts are checked, and the
rest is copied. Whatever is unusual or wrong takes the ordinary way, which also words the refusal.
"""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from apiserver_stub.storage.stored import POD_START, Stored
from muster_core.model import resources
from muster_core.model.admission.meta import are_labels, generated_name, subdomain
from muster_core.model.pod import Pod, marked_group

_MAX_BODY_BYTES = 16 * 1024
_MAX_MODELS = 4096
_OWN_METADATA = ("name", "resourceVersion", "uid", "creationTimestamp", "labels")
_FORM = POD_START + b'"uid":"%b","creationTimestamp":"%b",%b%b%b},"status":%b}'


class _Body(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    metadata: dict[str, Any]
    spec: dict[str, Raw]
    apiVersion: str = ""
    kind: str = ""


class _Reference(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    podGroupName: str


_decode_body = msgspec.json.Decoder(_Body).decode
_decode_reference = msgspec.json.Decoder(_Reference).decode
_encode = msgspec.json.Encoder().encode


class Traits(msgspec.Struct, frozen=True, gc=False):
    """A pod that asks to be created. Its parts are valid."""

    looks: tuple[bytes, bool]  # all the rest
    name: str  # "" if it is to be generated
    labels: bytes  # JSON, or empty
    group_name: str


class Model(msgspec.Struct, frozen=True, gc=False):
    """What admission made of the first pod with some looks."""

    pod: Pod
    prefix: str  # of the key
    stem: str  # generateName, if it makes valid names
    middle: bytes  # from its shared metadata to the end of its shared spec
    status: bytes
    group: str  # that the shared spec names

    def copy(self, traits: Traits, name: str, uid: str, created: str, version: int) -> Stored:
        first, labels = self.pod, traits.labels
        if traits.group_name:
            group = f"{resources.POD_GROUPS}/{self.prefix}{traits.group_name}"
            reference = b',"schedulingGroup":{"podGroupName":"%b"}' % traits.group_name.encode()
        else:
            group, reference = self.group or marked_group(self.prefix[:-1], labels, first.annotations), b""
        data = _FORM % (
            *(name.encode(), version, uid.encode(), created.encode()),
            *(labels and b'"labels":%b,' % labels, self.middle, reference, self.status),
        )
        pod = Pod(
            *(self.prefix + name, uid, first.shape, labels, first.annotations, group, first.node),
            *(first.phase, "", created, "", "", data),
        )
        return Stored(version, version, None, data, pod, self.status)


class Lookalikes:
    """Call `clear` when anything that admission reads has changed."""

    def __init__(self) -> None:
        self.models: dict[tuple[bytes, bool], Model] = {}

    def clear(self) -> None:
        self.models.clear()

    def remember(self, traits: Traits, stored: Stored) -> None:
        assert stored.pod is not None
        if b'atchLabelKeys"' in stored.data:
            return  # Admission has written this pod's labels into its spec.
        manifest = stored.manifest
        metadata = {key: value for key, value in manifest["metadata"].items() if key not in _OWN_METADATA}
        spec = {key: value for key, value in manifest["spec"].items() if key != "schedulingGroup"}
        stem = metadata.get("generateName", "")
        if len(self.models) >= _MAX_MODELS:
            self.models.clear()
        self.models[traits.looks] = Model(
            stored.pod,
            f"{metadata['namespace']}/",
            "" if subdomain(generated_name(stem, "bbbbb")) else stem,
            _encode(metadata)[1:] + b',"spec":' + _encode(spec)[:-1],
            stored.status,
            stored.pod.group if "workloadRef" in spec else "",
        )


def traits_of(body: bytes) -> Traits | None:
    """None for a pod that has to take the ordinary way."""
    if len(body) > _MAX_BODY_BYTES:
        return None
    try:
        given = _decode_body(body)
        reference = given.spec.pop("schedulingGroup", None)
        group_name = "" if reference is None else _group_name(bytes(reference))
    except (ValueError, RecursionError):
        return None
    name, labels = given.metadata.pop("name", ""), given.metadata.pop("labels", None)
    if type(name) is not str or (name and subdomain(name)) or not (labels is None or are_labels(labels)):
        return None
    looks = (_encode(given), reference is None)
    return Traits(looks, name, b"" if labels is None else _encode(labels), group_name)


@lru_cache(maxsize=256)
def _group_name(reference: bytes) -> str:
    name = _decode_reference(reference).podGroupName
    if why := subdomain(name):
        raise ValueError(why)
    return name
