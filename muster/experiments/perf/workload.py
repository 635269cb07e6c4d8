"""Reads one workload of a scheduler_perf config, and the cluster settings that it asks for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from muster.experiments.perf.opcodes import Opcode
from muster.inputs.cluster_config import resolve_config
from muster.inputs.documents import brief, convert, load_document, nearest
from muster_core.config import ClusterConfig, FeatureGates
from muster_core.model.errors import BadInput

_OPCODES: dict[str, Any] = {kind.__struct_config__.tag: kind for kind in get_args(Opcode)}
_OUT_OF_SCOPE = {
    "createResourceClaims": "dynamic resource allocation (DRA)",
    "allocResourceClaims": "dynamic resource allocation (DRA)",
    "createResourceDriver": "dynamic resource allocation (DRA)",
    "persistentVolumeTemplatePath": "volumes",
    "persistentVolumeClaimTemplatePath": "volumes",
    "nodeAllocatableStrategy": "volume limits",
}
_GATES = {field.encode_name: field.name for field in msgspec.structs.fields(FeatureGates)}
_ALWAYS_ON = (
    "TopologyAwareWorkloadScheduling",
    "CompositePodGroup",
    "NodeInclusionPolicyInPodTopologySpread",
)
_PARAM = "param"


class _Variant(msgspec.Struct, rename="camel"):
    name: str
    params: dict[str, Any] = {}
    feature_gates: dict[str, bool] = {}


class _Case(msgspec.Struct, rename="camel"):
    name: str
    workload_template: list[dict[str, Any]]
    workloads: list[_Variant]
    feature_gates: dict[str, bool] = {}
    default_pod_template_path: str = ""
    scheduler_config_path: str = ""


@dataclass(frozen=True)
class Workload:
    name: str  # "case/workload"
    path: Path  # of the config; other paths are relative to its folder
    opcodes: list[Opcode]
    feature_gates: dict[str, bool]
    default_pod_template_path: str
    scheduler_config_path: str

    def cluster_config(self, base: ClusterConfig, *, agents: bool = False) -> ClusterConfig:
        """`base` with no nodes, and with this workload's gates and scheduler configuration."""
        gates = {_GATES[name]: on for name, on in self.feature_gates.items() if name in _GATES}
        config = replace(
            base,
            node_pools=[],
            node_agents=max(base.node_agents, 1) if agents else 0,
            feature_gates=replace(base.feature_gates, **gates),
            scheduling=replace(
                base.scheduling, configuration=self.scheduler_config_path or base.scheduling.configuration
            ),
        )
        return resolve_config(config, str(self.path), self.path.parent)

    def ignored_gates(self) -> list[str]:
        return [
            f"{name}={str(on).lower()}"
            for name, on in self.feature_gates.items()
            if name not in _GATES and not (on and name in _ALWAYS_ON)
        ]


def workload_names(path: Path) -> list[str]:
    return list(_variants(path))


def load_workload(path: Path, name: str, overrides: Mapping[str, Any] | None = None) -> Workload:
    """`name` is "case/workload". `overrides` replace some of the workload's `params`."""
    variants = _variants(path)
    if name not in variants:
        raise BadInput(f"{path}: has no workload {brief(name)}; {nearest(name, variants)}")
    case, variant = variants[name]
    for key in overrides or ():
        if key not in variant.params:
            raise BadInput(f"--param: {name} has no parameter {brief(key)}; {nearest(key, variant.params)}")
    params = variant.params | dict(overrides or {})
    opcodes: list[Opcode] = []
    for index, given in enumerate(case.workload_template):
        where = f"{path}: {case.name}: workloadTemplate[{index}]"
        kind, fields = _fill(given, params, where)
        opcodes.append(convert(fields, kind, where))
    gates = case.feature_gates | variant.feature_gates
    return Workload(name, path, opcodes, gates, case.default_pod_template_path, case.scheduler_config_path)


def _variants(path: Path) -> dict[str, tuple[_Case, _Variant]]:
    cases = convert(load_document(path), list[_Case], str(path))
    return {f"{case.name}/{variant.name}": (case, variant) for case in cases for variant in case.workloads}


def _fill(given: dict[str, Any], params: dict[str, Any], where: str) -> tuple[Any, dict[str, Any]]:
    """The opcode's type, and its fields in their usual case, with each `xParam: $key` turned into `x`."""
    opcode = str(next((value for key, value in given.items() if key.lower() == "opcode"), None))
    for word in (opcode, *given):
        if word in _OUT_OF_SCOPE:
            raise BadInput(
                f"{where}: {word} needs {_OUT_OF_SCOPE[word]}, which `muster perf` does not set up"
            )
    if opcode not in _OPCODES:
        raise BadInput(f"{where}: the opcode {brief(opcode)} is not supported; {nearest(opcode, _OPCODES)}")
    spelling = {name.lower(): name for name in ("opcode", *_OPCODES[opcode].__struct_encode_fields__)}
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = spelling.get(key.lower().removesuffix(_PARAM), key)
        if name != key and key.lower().endswith(_PARAM):
            fields[name] = _parameter(value, params, f"{where}: {key}")
        elif name == "createPodsOp" and isinstance(value, dict):
            fields[name] = _fill(value, params, f"{where}.{key}")[1]
        elif name == "templateParams" and isinstance(value, dict):
            fields[name] = {
                variable: _parameter(item, params, f"{where}: {key}") if str(item).startswith("$") else item
                for variable, item in value.items()
            }
        else:
            fields.setdefault(name, value)
    return _OPCODES[opcode], fields


def _parameter(reference: Any, params: dict[str, Any], where: str) -> Any:
    key, has_default, default = str(reference).removeprefix("$").partition("|")
    if key in params:
        return params[key]
    if not has_default:
        raise BadInput(f"{where}: the workload has no parameter {brief(key)}; {nearest(key, params)}")
    return int(default) if default.isdecimal() else default
