"""Builds the profiles from the feature gates and a KubeSchedulerConfiguration."""

import importlib
import importlib.util
import sys
from importlib.metadata import entry_points
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec

from muster_core.config import ClusterConfig, Section
from muster_core.model.errors import BadInput, did_you_mean
from muster_core.model.resources import RESOURCES
from muster_core.model.state import SCHEDULING_RESOURCES
from scheduler import framework
from scheduler.framework import Plugin
from scheduler.framework.node_plugins import NodePlugins
from scheduler.framework.profile import Profile
from scheduler.registry import (
    DISABLED_ONLY_BY_NAME,
    OPTIONAL_PLUGINS,
    REQUIRED_FILTER,
    WEIGHTS,
    default_args,
    default_plugins,
)

ENTRY_POINT_GROUP = "muster.plugins"
_SOURCE = "scheduling.configuration"
_POINTS: dict[str, type[Plugin]] = {
    "preEnqueue": framework.PreEnqueue,
    "queueSort": framework.QueueSort,
    "giveTurns": framework.GiveTurns,
    "admit": framework.Admit,
    "trackPods": framework.TrackPods,
    "followPods": framework.FollowPods,
    "preFilter": framework.PreFilter,
    "filter": framework.Filter,
    "postFilter": framework.PostFilter,
    "score": framework.Score,
    "reserve": framework.Reserve,
    "claimObjects": framework.ClaimObjects,
    "permit": framework.Permit,
    "bind": framework.Bind,
    "placementGenerate": framework.PlacementGenerate,
    "placementScore": framework.PlacementScore,
}
# Upstream's files name these; here their work is part of another point, or is not modelled.
_FOLDED_POINTS = ("preScore", "preBind", "postBind")
_FOLDED_PLUGINS = ("GangScheduling", "NodeDeclaredFeatures", "PodGroupPodsCount")


class _Named(Section, frozen=True):
    name: str
    weight: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0


class _PluginSet(Section, frozen=True):
    enabled: list[_Named] | None = None
    disabled: list[_Named] | None = None


class _PluginConfig(Section, frozen=True):
    name: str
    args: dict[str, Any] | None = None


class _Profile(Section, frozen=True):
    scheduler_name: str = "default-scheduler"
    plugins: dict[str, _PluginSet] | None = None
    plugin_config: list[_PluginConfig] | None = None
    percentage_of_nodes_to_score: int | None = None  # accepted; every node is scored


class _Configuration(Section, frozen=True):
    api_version: Literal["kubescheduler.config.k8s.io/v1"]
    kind: Literal["KubeSchedulerConfiguration"]
    profiles: list[_Profile] | None = None
    extenders: Annotated[list[Any], msgspec.Meta(max_length=0)] | None = None
    # About kube-scheduler's process rather than its decisions: accepted, without effect.
    client_connection: Any = None
    leader_election: Any = None
    parallelism: Any = None
    percentage_of_nodes_to_score: Any = None
    pod_initial_backoff_seconds: Any = None
    pod_max_backoff_seconds: Any = None
    enable_profiling: Any = None
    enable_contention_profiling: Any = None
    delay_cache_until_active: Any = None


def load_profiles(config: ClusterConfig) -> dict[str, Profile]:
    """The profile of each scheduler name. Names without one share the first. Raises BadInput."""
    listed = _listed_profiles(config)
    profiles = {item.scheduler_name: _build(item, config) for item in listed}
    if len(profiles) < len(listed):
        raise BadInput(f"{_SOURCE}: two profiles have the same schedulerName")
    first = next(iter(profiles.values()))
    for point, plugin_of in (
        ("queueSort", attrgetter("queue_sort")),
        ("giveTurns", attrgetter("give_turns")),
    ):
        if len({type(plugin_of(profile)) for profile in profiles.values()}) > 1:
            raise BadInput(f"{_SOURCE}: all profiles share one queue, so they need the same {point} plugin")
    if "default-scheduler" not in config.scheduling.names:
        profiles.pop("default-scheduler", None)  # That name belongs to the cluster's own scheduler.
    return dict.fromkeys(config.scheduling.names, first) | profiles


def watched_resources(profiles: dict[str, Profile]) -> list[str]:
    """What the queue and the schedulers watch. What a pod refers to comes before the pod."""
    more = [name for profile in profiles.values() for plugin in profile.plugins for name in plugin.watches]
    return [
        *(name for name in dict.fromkeys(more) if name not in SCHEDULING_RESOURCES),
        *SCHEDULING_RESOURCES,
    ]


def multi_points(config: ClusterConfig) -> dict[str, list[str]]:
    """For each plugin that is named under multiPoint, the extension points that this changes."""
    defaults = default_plugins(config)
    built_in = {plugin.name: plugin for plugin in OPTIONAL_PLUGINS + defaults}
    sets = [(profile.plugins or {}).get("multiPoint", _PluginSet()) for profile in _listed_profiles(config)]
    disabled = [item.name for one in sets for item in one.disabled or ()]
    found: dict[str, list[str]] = {}
    for name in [*disabled, *(item.name for one in sets for item in one.enabled or ())]:
        if name not in built_in and name in ("*", *_FOLDED_PLUGINS):
            found[name] = list(_POINTS) if name == "*" else []
        elif built_in.get(name) in defaults and name not in disabled:
            found[name] = ["score"]  # It runs anyway, and only gets a weight.
        else:
            plugin = built_in.get(name) or _import_plugin(name, _SOURCE, [])
            found[name] = [point for point, base in _POINTS.items() if issubclass(plugin, base)]
    return found


def _listed_profiles(config: ClusterConfig) -> list[_Profile]:
    if config.scheduling.configuration is None:
        return [_Profile()]
    try:
        return msgspec.convert(config.scheduling.configuration, _Configuration).profiles or [_Profile()]
    except msgspec.ValidationError as error:
        raise BadInput(f"{_SOURCE}: {error}") from error


def _build(profile: _Profile, config: ClusterConfig) -> Profile:
    where = f"{_SOURCE}: profile {profile.scheduler_name}"
    sets = profile.plugins or {}
    for point in sets:
        if point not in (known := [*_POINTS, *_FOLDED_POINTS, "multiPoint"]):
            raise BadInput(f"{where}: unknown extension point {point!r}{_hint(point, known)}")
    defaults = default_plugins(config)
    classes = {plugin.name: plugin for plugin in OPTIONAL_PLUGINS + defaults}
    built_in = set(classes)
    mentioned = [
        item.name for group in sets.values() for item in (*(group.enabled or ()), *(group.disabled or ()))
    ]
    args = {item.name: item.args or {} for item in profile.plugin_config or ()}
    for name in mentioned:
        if name not in classes and name not in ("*", *_FOLDED_PLUGINS):
            classes[name] = _import_plugin(name, where, list(classes))
    for name in args:
        if name not in (known := [*classes, *(plugin.name for plugin in classes.values()), *_FOLDED_PLUGINS]):
            raise BadInput(f"{where}: pluginConfig names {name!r}, which is not enabled{_hint(name, known)}")
    plugins: dict[str, Any] = {}
    preset = default_args(config)
    for name, plugin in classes.items():
        try:
            plugins[name] = plugin(preset.get(name, {}) | (args.get(plugin.name) or args.get(name, {})))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            problem = f"missing key {error}" if isinstance(error, KeyError) else error
            raise BadInput(f"{where}: args of {name}: {problem}") from error
    everywhere = _merge(
        {plugin.name: WEIGHTS.get(plugin.name, 1) for plugin in defaults}, sets.get("multiPoint")
    )
    at: dict[str, list[tuple[Any, int]]] = {}
    for point, base in _POINTS.items():
        for item in sets.get(point, _PluginSet()).enabled or ():
            if (
                item.name in plugins
                and item.name not in built_in
                and not isinstance(plugins[item.name], base)
            ):
                raise BadInput(
                    f"{where}: {item.name} is not a {base.__name__} plugin, so it cannot run at {point}"
                )
        chosen = _merge(everywhere, sets.get(point))
        at[point] = [
            (plugins[name], weight) for name, weight in chosen.items() if isinstance(plugins.get(name), base)
        ]
    only = {point: [plugin for plugin, _ in found] for point, found in at.items()}
    for point in ("queueSort", "bind"):
        if not only[point]:
            raise BadInput(f"{where}: {point} needs a plugin")
    if plugins[REQUIRED_FILTER] not in only["filter"]:
        raise BadInput(
            f"{where}: the {REQUIRED_FILTER} filter cannot be disabled: the API server rechecks room"
        )
    enabled = list({id(plugin): plugin for found in only.values() for plugin in found}.values())
    for plugin in enabled:
        _check_watches(plugin, where)
    return Profile(
        name=profile.scheduler_name,
        plugins=enabled,
        pre_enqueue=only["preEnqueue"],
        queue_sort=only["queueSort"][-1],
        node_plugins=NodePlugins(only["preFilter"], only["filter"], at["score"]),
        placement_generators=only["placementGenerate"],
        placement_scorers=at["placementScore"],
        post_filters=only["postFilter"],
        reserve=only["reserve"],
        claimers=only["claimObjects"],
        permit=only["permit"],
        binder=only["bind"][-1],
        admit=only["admit"],
        give_turns=only["giveTurns"][-1] if only["giveTurns"] else None,
    )


def _check_watches(plugin: Plugin, where: str) -> None:
    known = [name for name in RESOURCES if name not in SCHEDULING_RESOURCES]
    for name in plugin.watches:
        if name in SCHEDULING_RESOURCES:
            raise BadInput(f"{where}: {plugin.name} need not watch {name}: they are in `snapshot.state`")
        if name not in known:
            raise BadInput(
                f"{where}: {plugin.name} watches the unknown resource {name!r}{_hint(name, known)}"
            )


def _merge(weights: dict[str, int], changes: _PluginSet | None) -> dict[str, int]:
    if changes is None:
        return weights
    disabled = {item.name for item in changes.disabled or ()}
    if "*" in disabled:
        disabled |= weights.keys() - DISABLED_ONLY_BY_NAME
    kept = {name: weight for name, weight in weights.items() if name not in disabled}
    return kept | {item.name: item.weight or 1 for item in changes.enabled or ()}


def _import_plugin(name: str, where: str, known: list[str]) -> type[Plugin]:
    """By "package.module:Class", "path/to/file.py:Class", or the name of an entry point."""
    source, _, attribute = name.rpartition(":")
    try:
        if source.endswith(".py"):
            spec = importlib.util.spec_from_file_location(f"muster_plugin_{attribute}", source)
            assert spec is not None and spec.loader is not None  # The suffix has a loader.
            # Dataclasses and typing look a class's module up by name.
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            plugin = getattr(module, attribute)
        elif source:
            plugin = getattr(importlib.import_module(source), attribute)
        else:
            plugin = next((point.load() for point in entry_points(group=ENTRY_POINT_GROUP, name=name)), None)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise BadInput(f"{where}: cannot load plugin {name!r}: {type(error).__name__}: {error}") from error
    if plugin is None:
        raise BadInput(f"{where}: unknown plugin {name!r}{_hint(name, known)}")
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin) and hasattr(plugin, "name")):
        raise BadInput(f"{where}: {name!r} is not a plugin class with a `name`")
    return plugin


def _hint(word: str, known: list[str]) -> str:
    hint = did_you_mean(word, known)
    return f" ({hint})" if hint else ""
