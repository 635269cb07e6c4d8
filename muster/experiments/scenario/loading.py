"""Reads and writes scenario files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields, replace

from muster.client.manifests import read_items
from muster.experiments.load.overrides import CLUSTER_KEYS, overridden
from muster.experiments.scenario.checks import check_scenario
from muster.experiments.scenario.format import FORMAT_VERSION, Scenario
from muster.faults.validation import check_kind
from muster.inputs.cloud_topology import cloud_topology, with_cloud_levels
from muster.inputs.cluster_config import RACK, load_config, resolve_config
from muster.inputs.documents import brief, convert, dump_yaml, load_document, nearest, source_name, to_plain
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest

PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "load/presets").glob("*.yaml"))}
_TOPOLOGY_KEYS = ("required_topology", "preferred_topology")


def load_scenario(
    path: str | Path,
    *,
    outside_scheduler: bool = False,
    changes: Mapping[str, Any] | None = None,
    dump: Path | None = None,
) -> Scenario:
    """Reads a file, in which paths start from its folder, or a preset. Raises BadInput.

    An outside scheduler replaces Muster's. `changes` are settings by their path. The objects of `dump`
    replace the node pools.
    """
    source, directory = source_name(path), Path(path).parent
    given = _read(path)
    data = overridden(_expand(given, source, directory), changes or {}, in_scenario=True)
    if dump is None:
        return parse_scenario(data, source, directory, outside_scheduler=outside_scheduler)
    for key in changes or ():
        if key.removeprefix("cluster.").partition(".")[0] == "nodePools":
            raise BadInput(f"{key}: cannot be changed with --from, whose nodes take the place of the pools")
    data = overridden(data, {"nodePools": []}, in_scenario=True)
    if isinstance(manifests := data.get("manifests") or [], list):
        data["manifests"] = [str(dump.absolute()), *manifests]
    scenario = parse_scenario(data, source, directory, outside_scheduler=outside_scheduler)
    return _on_cloud_topology(scenario, dump, has_preset_jobs="preset" in given and "jobs" not in given)


def _on_cloud_topology(scenario: Scenario, dump: Path, *, has_preset_jobs: bool) -> Scenario:
    """A preset's jobs ask for racks, which a cloud calls something else."""
    manifests = [item.manifest for item in read_items([dump])]
    scenario = replace(scenario, cluster=with_cloud_levels(scenario.cluster, manifests))
    if not has_preset_jobs or (found := cloud_topology(manifests)) is None:
        return scenario
    jobs = [
        replace(one, **{key: found.rack for key in _TOPOLOGY_KEYS if getattr(one, key) == RACK})
        for one in scenario.jobs
    ]
    return replace(scenario, jobs=jobs)


def _read(path: str | Path) -> dict[str, Any]:
    if names_preset(path):
        if str(path) not in PRESETS:
            raise BadInput(f"{path}: is neither a file nor a preset; {nearest(str(path), PRESETS)}")
        return {"preset": str(path)}
    data = load_document(path)
    if not data:
        raise BadInput(f"{source_name(path)}: is empty")
    if not isinstance(data, dict):
        raise BadInput(
            f"{source_name(path)}: is no scenario, which is a mapping; traces go to `muster replay`"
        )
    return data


def names_preset(path: str | Path) -> bool:
    """A bare word that is no file can only be meant as one."""
    return str(path).replace("-", "").isalnum() and not os.path.isfile(path)


def parse_scenario(
    data: dict[str, Any], source: str, directory: Path = Path(), *, outside_scheduler: bool = False
) -> Scenario:
    data = _expand(data, source, directory)
    _check_keys(data, source)
    scenario = convert(data, Scenario, source)
    cluster = replace(scenario.cluster, schedulers=0) if outside_scheduler else scenario.cluster
    scenario = replace(
        scenario,
        name=scenario.name or Path(source).stem,
        cluster=resolve_config(cluster, f"{source}: cluster", directory),
        manifests=_rooted(scenario.manifests, directory),
        timeline=[replace(step, apply=_rooted(step.apply, directory)) for step in scenario.timeline],
    )
    if scenario.failures is not None and scenario.failures.trace is not None:
        trace = str((directory / scenario.failures.trace).absolute())
        scenario = replace(scenario, failures=replace(scenario.failures, trace=trace))
    try:
        check_scenario(scenario)
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None
    return scenario


def _expand(data: dict[str, Any], source: str, directory: Path) -> dict[str, Any]:
    """With the contents of the preset and of the cluster's file in place of their names."""
    if "preset" in data:
        if (preset := str(data["preset"])) not in PRESETS:
            raise BadInput(f"{source}: preset: unknown preset {brief(preset)}; {nearest(preset, PRESETS)}")
        data = load_document(PRESETS[preset]) | {key: value for key, value in data.items() if key != "preset"}
    if isinstance(data.get("cluster"), str):
        try:
            return data | {"cluster": to_plain(load_config(directory / data["cluster"]))}
        except BadInput as error:
            raise BadInput(f"{source}: cluster: {error}") from None
    return data


def _check_keys(data: dict[str, Any], source: str) -> None:
    """The mistakes for which the conversion's own message would not help."""
    if (version := data.get("formatVersion", FORMAT_VERSION)) != FORMAT_VERSION:
        raise BadInput(
            f"{source}: formatVersion: {brief(version)} is not the one that Muster reads, {FORMAT_VERSION}"
        )
    if "apiVersion" in data and "kind" in data:
        raise BadInput(f"{source}: is a manifest and no scenario; list it under a scenario's `manifests`")
    if misplaced := next((key for key in data if key in CLUSTER_KEYS), None):
        raise BadInput(f"{source}: {misplaced}: is a key of cluster.yaml; a scenario has it under `cluster`")
    timeline = data.get("timeline")
    for index, step in enumerate(timeline if isinstance(timeline, list) else ()):
        if isinstance(step, dict):
            check_kind(step.get("fault"), f"{source}: timeline[{index}].fault.")


def _rooted(items: list[Manifest | str], directory: Path) -> list[Manifest | str]:
    return [str((directory / item).absolute()) if isinstance(item, str) else item for item in items]


def dump_scenario(scenario: Scenario) -> str:
    """YAML without the settings that have their default value."""
    return dump_yaml({"formatVersion": FORMAT_VERSION} | _given(scenario))


def _given(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_given(item) for item in value]
    if not isinstance(value, Struct):
        return to_plain(value)
    plain = {} if value.__struct_config__.tag is None else {"kind": value.__struct_config__.tag}
    for field in fields(value):
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        if getattr(value, field.name) != default:
            plain[field.encode_name] = _given(getattr(value, field.name))
    return plain


def names_scenario(path: Path) -> bool:
    """For a command that takes a trace too."""
    return path.suffix.lower() in (".yaml", ".yml", ".json") or names_preset(path)
