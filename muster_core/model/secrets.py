"""What may be said of a Secret outside the store."""

import msgspec

from muster_core.model.resources import Manifest


def redacted(data: bytes) -> Manifest:
    """A stored Secret without its values. Annotations go too: `kubectl apply` copies the values there."""
    secret = msgspec.json.decode(data)
    secret["metadata"].pop("annotations", None)
    return {name: secret[name] for name in ("apiVersion", "kind", "metadata", "type")}
