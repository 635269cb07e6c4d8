"""Describes Muster's public surface as sets of lines. A release records them, and none may ever go."""

import enum
import importlib
import inspect
import re
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from grpc_tools import protoc
from prometheus_client.parser import text_string_to_metric_families

from .running import succeeds

# The keys of these JSON objects are data, such as the names of nodes or of job classes.
MAPS = {
    *("boundTo", "broken", "by_cause", "by_class", "by_size", "changes", "counts", "coverage", "domains"),
    *("labels", "objects", "reasons", "rejectedBy", "requests", "resources", "topology", "variants"),
}
# These hold a scenario or a cluster's settings, whose keys and values have a test of their own.
OPAQUE = {"settings"}
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def recorded(folder, section):
    lines = set((folder / "surface" / f"{section}.txt").read_text().splitlines())
    assert lines
    return lines


def lost(folder, section, current):
    """The recorded lines that the current code no longer gives."""
    return sorted(recorded(folder, section) - current)


def differences(then, now, path=""):
    """Where `now` lacks or has changed something of `then`. It may have keys of its own."""
    if isinstance(then, dict) and isinstance(now, dict):
        found = [f"{path}.{key} is gone" for key in then if key not in now]
        for key in then.keys() & now.keys():
            found += differences(then[key], now[key], f"{path}.{key}")
        return found
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [line for at, item in enumerate(then) for line in differences(item, now[at], f"{path}[{at}]")]
    return [] if then == now else [f"{path} was {then!r} and is {now!r}"]


def commands(*path):
    """From `--help`: each command, each spelling of its flags, and whether a flag takes a value."""
    page, command = succeeds(*path, "--help"), " ".join(["muster", *path])
    lines = {command}
    for spellings, value in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S+)?", page, re.MULTILINE):
        flags = re.split(", | / ", spellings)
        lines |= {f"{command} {flag}{' VALUE' if value else ''}" for flag in flags}
        if ", " in spellings:
            lines.add(f"{command} {flags[0]} means {flags[-1]}")
        if choices := re.fullmatch(r" <(\w+(?:\|\w+)+)>", value):
            lines |= {f"{command} {flags[-1]} {choice}" for choice in choices[1].split("|")}
    lines |= {f"{command} reads ${name}" for name in re.findall(r"env\s+var:\s+(\w+)", page)}
    listing = page.partition("Commands:")[2] if path else page
    for name in re.findall(r"^  ([a-z][a-z-]*) +[A-Z]", listing, re.MULTILINE):
        lines |= commands(*path, name)
    return lines


def json_keys(value, path):
    """The path of every key, once bare and once with its type. A null has no type."""
    lines = {path} if value is None else {path, f"{path}: {JSON_TYPES[type(value)]}"}
    name = path.rpartition(".")[2]
    if isinstance(value, list):
        for item in value:
            lines |= json_keys(item, f"{path}[]")
    elif isinstance(value, dict) and name not in OPAQUE:
        for key, item in value.items():
            lines |= json_keys(item, f"{path}.{'*' if name in MAPS else key}")
    return lines


def discovery(cluster):
    lines = set()
    for path, resource in cluster.resources():
        at = f"{path}/{resource['name']}"
        lines.add(f"{at} is {resource['kind']}, {'namespaced' if resource['namespaced'] else 'cluster-wide'}")
        lines |= {f"{at} {verb}" for verb in resource["verbs"]}
        lines |= {f"{at} is also called {name}" for name in resource.get("shortNames", ())}
        lines |= {f"{at} is in the category {name}" for name in resource.get("categories", ())}
    for path in ("/healthz", "/livez", "/readyz", "/version", "/api", "/openapi/v3", "/metrics"):
        if cluster.text(path):
            lines.add(f"{path} answers")
    return lines


def metrics(page):
    """A label shows only on a series that has been observed."""
    lines = {f"{name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", page, re.MULTILINE)}
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            name = re.sub("_(bucket|count|sum)$", "", sample.name)
            lines |= {f"{name} has the label {label}" for label in sample.labels if label != "le"}
    return lines


def protobuf(folder):
    with tempfile.TemporaryDirectory() as scratch:
        compiled, sources = Path(scratch) / "set", sorted(map(str, folder.glob("*.proto")))
        assert (
            protoc.main(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={compiled}", *sources])
            == 0
        )
        files = FileDescriptorSet.FromString(compiled.read_bytes()).file
    lines = set()
    for file in files:
        lines |= _types(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                request = "stream " * rpc.client_streaming + rpc.input_type
                response = "stream " * rpc.server_streaming + rpc.output_type
                lines.add(f"rpc {file.package}.{service.name}/{rpc.name}({request}) returns ({response})")
    return lines


def _types(scope, messages, enums):
    lines = {f"enum {scope}.{one.name}.{value.name} = {value.number}" for one in enums for value in one.value}
    for message in messages:
        name = f"{scope}.{message.name}"
        lines |= {f"message {name}"} | _types(name, message.nested_type, message.enum_type)
        for field in message.field:
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
            label = "repeated " * (field.label == field.LABEL_REPEATED) + "optional " * field.proto3_optional
            lines.add(f"field {name}.{field.name} = {field.number}: {label}{kind}")
    return lines


def python(names):
    """Of names such as `muster.plugins:Filter.filter`: what each is, and how it is called."""
    lines = set()
    for name in names:
        module, _, path = name.partition(":")
        *owners, last = path.split(".")
        owner = importlib.import_module(module)
        for part in owners:
            owner = getattr(owner, part, None)
        declared = (inspect.get_annotations(base) for base in getattr(owner, "__mro__", ()))
        if hasattr(owner, last) or any(last in fields for fields in declared):
            lines |= {name} | _described(name, getattr(owner, last, None))
    return lines


def _described(name, value):
    if isinstance(value, enum.Enum):
        return {f"{name} is a member of an enum"}
    if inspect.isclass(value):
        return {f"{name} is a class"}
    if not inspect.isfunction(value):
        return set()
    parameters = [one for one in inspect.signature(value).parameters.values() if one.name != "self"]
    required = ", ".join(one.name for one in parameters if one.default is one.empty)
    lines = {f"{name} is {'async' if inspect.iscoroutinefunction(value) else 'plain'} and needs ({required})"}
    for index, one in enumerate(parameters):
        if one.default is not one.empty:
            lines.add(f"{name} may take {one.name} by name")
            if one.kind != one.KEYWORD_ONLY:
                lines.add(f"{name} may take {one.name} at position {index}")
    return lines


def pytest_fixtures():
    (plugin,) = entry_points(group="pytest11", name="muster")
    module = plugin.load()
    lines = set()
    for name in ("muster_config", "muster_cluster"):
        if "fixture" in type(fixture := getattr(module, name, None)).__name__.lower():
            lines.add(f"{name} is a fixture")
            lines |= {
                f"{name} uses {one}" for one in inspect.signature(fixture).parameters if "muster" in one
            }
    return lines
