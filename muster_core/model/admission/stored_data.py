"""The fields of ConfigMaps and Secrets."""

import base64
import re

from muster_core.model.admission.schema import BOOLEAN, TEXT, Map, Object, Problems, WrongType
from muster_core.model.resources import Manifest

MAX_DATA_BYTES = 2**20


def _key(text: str) -> str:
    if re.fullmatch(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}", text):
        return ""
    return "a valid config key must consist of alphanumeric characters, '-', '_' or '.'"


def _decoded_bytes(manifest: Manifest, field: str) -> int:
    total = 0
    for key, value in manifest.get(field, {}).items():
        try:
            total += len(base64.b64decode(re.sub("[\r\n]", "", value), validate=True))
        except ValueError:
            raise WrongType(f"{field}[{key}]", value, "base64") from None
    return total


def _check_size(size: int, problems: Problems) -> None:
    if size > MAX_DATA_BYTES:
        problems.add("FieldValueTooLong", "data", "Too long", f"may not be more than {MAX_DATA_BYTES} bytes")


def _check_config_map(manifest: Manifest, path: str, problems: Problems) -> None:
    text_bytes = sum(len(value.encode()) for value in manifest.get("data", {}).values())
    _check_size(text_bytes + _decoded_bytes(manifest, "binaryData"), problems)


def _check_secret(manifest: Manifest, path: str, problems: Problems) -> None:
    if texts := manifest.pop("stringData", None):
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in texts.items()}
        manifest["data"] = manifest.get("data", {}) | encoded
    _check_size(_decoded_bytes(manifest, "data"), problems)


_DATA = Map(_key, TEXT)
CONFIG_MAP = Object({"data": _DATA, "binaryData": _DATA, "immutable": BOOLEAN}, rule=_check_config_map)
SECRET = Object(
    {"data": _DATA, "stringData": _DATA, "type": TEXT, "immutable": BOOLEAN},
    defaults={"type": "Opaque"},
    rule=_check_secret,
)


def check_immutable(old: Manifest, new: Manifest, problems: Problems) -> None:
    for field in ("immutable", "data", "binaryData"):
        if old.get("immutable") and old.get(field) != new.get(field):
            problems.forbidden(field, "field is immutable when `immutable` is set")


def check_secret_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("", old, new, ["type"])
    check_immutable(old, new, problems)
