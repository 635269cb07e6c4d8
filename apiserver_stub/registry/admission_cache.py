"""Spares admission for a pod that equals an earlier one apart from its name, labels, PodGroup and claims.

Admission would do to it what it did to the first, so only those parts are checked, and the
rest is copied. Whatever is unusual or wrong takes the ordinary way, which also words the refusal.
Creating a pod of 600 bytes takes 19 µs of CPU time this way, against 39.
"""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from apiserver_stub.storage.pod_json import PodTemplate, split_claims
from apiserver_stub.storage.stored import Stored
from muster_core.model.admission.meta import are_labels, generated_name, subdomain
from muster_core.model.json_search import mentioning

_MAX_BODY_BYTES = 16 * 1024
_MAX_ENTRIES = 4096
_mentions_label_keys = mentioning("atchLabelKeys", whole=False)  # matchLabelKeys and mismatchLabelKeys


class _Body(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    metadata: dict[str, Any]
    spec: dict[str, Raw]
    apiVersion: str = ""
    kind: str = ""
    status: Raw = Raw(b"null")  # client-go sends an empty one


class _Reference(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    podGroupName: str


_decode_body = msgspec.json.Decoder(_Body).decode
_decode_reference = msgspec.json.Decoder(_Reference).decode
_encode = msgspec.json.Encoder().encode


# The rest of the pod, whether it names no PodGroup, and the namespace of the request.
_CacheKey = tuple[bytes, bool, str]


class NewPod(msgspec.Struct, frozen=True, gc=False):
    """A pod that asks to be created, split into its own parts, which are valid, and the rest."""

    cache_key: _CacheKey
    name: str  # "" if it is to be generated
    labels: bytes  # JSON, or empty
    group_name: str
    claims: tuple[bytes, ...]  # on volumes


class Admitted(msgspec.Struct, frozen=True, gc=False):
    """What admission made of the first pod with some cache key."""

    template: PodTemplate
    generate_name: str  # "" unless it makes valid names


class AdmissionCache:
    """Call `clear` when anything that admission reads has changed."""

    def __init__(self) -> None:
        self.entries: dict[_CacheKey, Admitted] = {}

    def clear(self) -> None:
        self.entries.clear()

    def remember(self, new: NewPod, stored: Stored) -> None:
        if _mentions_label_keys(stored.data):
            return  # Admission has written this pod's labels into its spec.
        template = PodTemplate(stored)
        if new.claims and tuple(template.claims) != new.claims:
            return  # Something else in it looks like a claim.
        stem = template.generate_name
        if len(self.entries) >= _MAX_ENTRIES:
            self.entries.clear()
        self.entries[new.cache_key] = Admitted(
            template, "" if subdomain(generated_name(stem, "bbbbb")) else stem
        )


def split_new_pod(body: bytes, namespace: str) -> NewPod | None:
    """None for a pod that has to take the ordinary way."""
    if len(body) > _MAX_BODY_BYTES:
        return None
    try:
        given = _decode_body(body)
        reference = given.spec.pop("schedulingGroup", None)
        # Decoded, so that the claims are found however the client has spelt its JSON.
        volumes = msgspec.json.decode(given.spec["volumes"]) if "volumes" in given.spec else None
        group_name = "" if reference is None else _group_name(bytes(reference))
    except (ValueError, RecursionError):
        return None
    name, labels = given.metadata.pop("name", ""), given.metadata.pop("labels", None)
    if type(name) is not str or (name and subdomain(name)) or not (labels is None or are_labels(labels)):
        return None
    claims: list[bytes] = []
    if volumes is not None:
        claims, around = split_claims(_encode(volumes))
        given.spec["volumes"] = Raw(b"\0".join(around))  # No JSON has that byte.
    cache_key = (_encode(given), reference is None, namespace)
    return NewPod(cache_key, name, b"" if labels is None else _encode(labels), group_name, tuple(claims))


@lru_cache(maxsize=256)
def _group_name(reference: bytes) -> str:
    name = _decode_reference(reference).podGroupName
    if why := subdomain(name):
        raise ValueError(why)
    return name
