"""Writes messages.json from the struct tags of Kubernetes' Go types.

    python -m apiserver_stub.rest.protobuf.generate PATH/TO/k8s.io

That folder holds checkouts of `api` and `apimachinery`. The .proto files would not do: they say neither which
fields JSON inlines, nor which zeros are meant, as in `replicas: 0`.
"""

import json
import re
import sys
from pathlib import Path

from apiserver_stub.rest.protobuf import BUILT_IN_TYPES, MESSAGES_FILE, message_of
from muster_core.model.resources import BY_KIND

_NOT_STORED = (
    ("v1", "Binding"),
    ("v1", "DeleteOptions"),
    ("policy/v1", "Eviction"),
    ("autoscaling/v1", "Scale"),
    ("events.k8s.io/v1", "Event"),
    ("authentication.k8s.io/v1", "SelfSubjectReview"),
    *(
        ("authorization.k8s.io/v1", f"{subject}Review")
        for subject in ("SubjectAccess", "SelfSubjectAccess", "LocalSubjectAccess", "SelfSubjectRules")
    ),
)
_SCALARS = {"int32": "int", "int64": "int", "UID": "string", "NodeName": "string"}
_IMPORT = re.compile(r'^(?:import)?\s+(\w+ )?"k8s\.io/(?:api|apimachinery/pkg/apis)/(\w+/\w+)"', re.M)
_STRUCT = re.compile(r"^type (\w+) struct \{$(.*?)^\}", re.M | re.S)
_EMPTY_STRUCT = re.compile(r"^type (\w+) struct ?\{\}", re.M)
_NAMED = re.compile(r"^type (\w+) (?:= )?(?!struct)(\S+)$", re.M)
_FIELD = re.compile(r"^\s+(?:\w+\s+)?([^\s/]+)\s+`(.*)`", re.M)
_CONTAINER = re.compile(r"\[\]|map\[[\w.]+\]")


class _Sources:
    def __init__(self, root: Path) -> None:
        self.structs: dict[str, tuple[str, dict[str, str]]] = {}  # the body, and its file's imports
        self.named: dict[str, tuple[str, dict[str, str]]] = {}
        files = [*root.glob("api/*/*/types*.go"), root / "apimachinery/pkg/apis/meta/v1/types.go"]
        for file in (file for file in files if not file.stem.endswith("_test")):
            text, package = file.read_text(), "/".join(file.parts[-3:-1])
            imports = {alias.strip() or path.partition("/")[2]: path for alias, path in _IMPORT.findall(text)}
            imports[""] = package
            bodies = _STRUCT.findall(text) + [(name, "") for name in _EMPTY_STRUCT.findall(text)]
            self.structs |= {f"{package}.{name}": (body, imports) for name, body in bodies}
            self.named |= {f"{package}.{name}": (target, imports) for name, target in _NAMED.findall(text)}
        self.messages: dict[str, dict[str, list[object]]] = {}

    def add(self, message: str) -> None:
        if message in self.messages:
            return
        fields = self.messages[message] = {}
        body, imports = self.structs[message]
        for go_type, tags in _FIELD.findall(body):
            number, name = re.search(r'protobuf:"\w+,(\d+)', tags), re.search(r'json:"([^",]*)', tags)
            if number and name:
                keeps_zero = go_type.startswith("*") or "omitempty" not in tags
                fields[number[1]] = [name[1], self._type(go_type, imports), keeps_zero]

    def _type(self, go_type: str, imports: dict[str, str]) -> str:
        go_type = go_type.removeprefix("*")
        if go_type == "[]byte":
            return "bytes"
        if container := _CONTAINER.match(go_type):
            return ("[]" if container[0] == "[]" else "{}") + self._type(go_type[container.end() :], imports)
        alias, _, name = go_type.rpartition(".")
        if name in _SCALARS or name in BUILT_IN_TYPES:
            return _SCALARS.get(name, name)
        full_name = f"{imports[alias]}.{name}"
        if full_name in self.named:
            return self._type(*self.named[full_name])
        self.add(full_name)
        return full_name


def main(root: Path) -> None:
    sources = _Sources(root)
    for api_version, kind in (*BY_KIND, *_NOT_STORED):
        if (message := message_of(api_version, kind)) in sources.structs:
            sources.add(message)
    lines = (
        f'"{name}":{json.dumps(fields, separators=(",", ":"))}'
        for name, fields in sorted(sources.messages.items())
    )
    MESSAGES_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
