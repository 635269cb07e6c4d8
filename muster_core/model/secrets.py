"""What may be said of a Secret outside the store."""

from typing import Any

import msgspec

from muster_core.model.resources import Manifest


def redacted(data: bytes) -> Manifest:
    """A stored Secret without its values. Annotations go too: `kubectl apply` copies the values there."""
    secret = msgspec.json.decode(data)
    secret["metadata"].pop("annotations", None)
    return {name: secret[name] for name in ("apiVersion", "kind", "metadata", "type")}


def without_secrets(value: Any) -> Any:
    """A scenario's settings with only the names of its Secrets, and none of its patches to them."""
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("kind") == "Secret" and isinstance(metadata := value.get("metadata"), dict):
        names = {key: metadata[key] for key in ("name", "generateName", "namespace") if key in metadata}
        return {"apiVersion": value.get("apiVersion"), "kind": "Secret", "metadata": names}
    if "merge" in value and str(value.get("object")).lower().startswith(("secret/", "secrets/")):
        return value | {"merge": {}}
    return {key: without_secrets(item) for key, item in value.items()}
