"""Loads and checks cluster.yaml, and turns its node pools into Node manifests."""

import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from muster.inputs.documents import brief, convert, load_document, nearest, source_name
from muster.inputs.pool_layout import BLOCK as BLOCK
from muster.inputs.pool_layout import POOL as POOL
from muster.inputs.pool_layout import RACK as RACK
from muster.inputs.pool_layout import PoolLayout
from muster_core.config import ClusterConfig, NodePool, PoolDevices
from muster_core.model.admission.devices import attribute_name, driver_name
from muster_core.model.admission.meta import label_value, qualified_name
from muster_core.model.devices.gpus import gpus_in, is_gpu_driver
from muster_core.model.devices.published import MAX_DEVICES
from muster_core.model.errors import BadInput
from muster_core.model.quantity import amounts, parse_quantity
from muster_core.model.resources import Manifest

MAX_NODES = 100_000

BUILT_IN_POOLS = [
    NodePool(
        name="gpu",
        count=16,
        resources={"cpu": 96, "memory": "1Ti", "nvidia.com/gpu": 8},
        zones=["zone-a", "zone-b"],
        nodes_per_rack=4,
        racks_per_block=2,
    ),
    NodePool(name="cpu", count=4, zones=["zone-a", "zone-b"], nodes_per_rack=2),
]

_POOL_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_TAINT_KEYS = ("key", "value", "effect")


def load_config(path: str | Path | None) -> ClusterConfig:
    """The settings of a file, or the defaults for None."""
    if path is None:
        return ClusterConfig()
    return parse_config(load_document(path), source_name(path), Path(path).parent)


def parse_config(data: Any, source: str, directory: Path = Path()) -> ClusterConfig:
    if isinstance(data, dict) and (other := _other_kind_of_file(data)):
        raise BadInput(f"{source}: is no cluster.yaml but {other}")
    return resolve_config(convert(data, ClusterConfig, source), source, directory)


def _other_kind_of_file(data: dict[str, Any]) -> str:
    if data.get("kind") == "KubeSchedulerConfiguration":
        return "a KubeSchedulerConfiguration, whose path goes into scheduling.configuration"
    if "apiVersion" in data:
        return "a manifest, which `muster apply` takes"
    return "a scenario, which `muster run` takes" if data.keys() & {"cluster", "gangs", "jobs"} else ""


def resolve_config(config: ClusterConfig, source: str, directory: Path = Path()) -> ClusterConfig:
    """Checks what types cannot, and loads `scheduling.configuration` from its path under `directory`."""
    try:
        _check(config)
        configuration = config.scheduling.configuration
        if isinstance(configuration, str):
            configuration = _load_scheduler_configuration(directory / configuration)
        else:
            configuration = _anchor_plugin_files(configuration, directory.absolute())
        config = replace(config, scheduling=replace(config.scheduling, configuration=configuration))
        if configuration is not None:
            from scheduler.configuration import load_profiles  # slow to import, and seldom needed

            load_profiles(config)
        if config.controllers.readers:
            from muster.controllers.workloads.readers import load_readers

            home = directory.absolute()
            readers = tuple(
                str(home / name) if ".py:" in name else name for name in config.controllers.readers
            )
            config = replace(config, controllers=replace(config.controllers, readers=readers))
            load_readers(config.controllers)
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None
    return config


def _load_scheduler_configuration(path: Path) -> dict[str, Any]:
    try:
        document = load_document(path)
    except BadInput as error:
        raise BadInput(f"scheduling.configuration: {error}") from None
    _require(isinstance(document, dict), "scheduling.configuration", str(path), "must hold a mapping")
    anchored: dict[str, Any] = _anchor_plugin_files(document, path.absolute().parent)
    return anchored


def _anchor_plugin_files(value: Any, directory: Path) -> Any:
    """A plugin named "file.py:Class" is found beside the configuration, wherever the scheduler runs."""
    if isinstance(value, list):
        return [_anchor_plugin_files(item, directory) for item in value]
    if not isinstance(value, dict):
        return value
    anchored = {
        key: item if key == "args" else _anchor_plugin_files(item, directory) for key, item in value.items()
    }
    if isinstance(name := value.get("name"), str) and ".py:" in name:
        anchored["name"] = str(directory / name)
    return anchored


def _require(holds: object, field: str, value: object, rule: str) -> None:
    if not holds:
        raise BadInput(f"{field}: invalid value {brief(value)}: {rule}")


def _check(config: ClusterConfig) -> None:
    names: set[str] = set()
    for index, pool in enumerate(config.node_pools or ()):
        _check_pool(pool, f"nodePools[{index}]")
        _require(pool.name not in names, f"nodePools[{index}].name", pool.name, "another pool has this name")
        names.add(pool.name)
    total = sum(pool.autoscale.max if pool.autoscale else pool.count for pool in config.node_pools or ())
    _require(total <= MAX_NODES, "nodePools[*].count", total, f"at most {MAX_NODES:,} nodes in all")
    levels = config.topology.levels
    for index, level in enumerate(levels):
        _require(not qualified_name(level), f"topology.levels[{index}]", level, "expected a label key")
    _require(len(set(levels)) == len(levels), "topology.levels", levels, "a level is listed twice")
    _require(config.scheduling.names, "scheduling.names", [], "expected at least one scheduler name")
    queue, lifecycle = config.queue, config.node_lifecycle
    for field, seconds in (
        ("queue.initialBackoff", queue.initial_backoff),
        ("queue.leaseTimeout", queue.lease_timeout),
        ("scheduling.permitTimeout", config.scheduling.permit_timeout),
        ("scheduling.partialGangTimeout", config.scheduling.partial_gang_timeout),
        ("scheduling.preemptionTimeout", config.scheduling.preemption_timeout),
        ("nodeLifecycle.heartbeatInterval", lifecycle.heartbeat_interval),
    ):
        _require(seconds >= 0.001, field, float(seconds), "must be at least 1ms")
    _require(
        queue.max_backoff >= queue.initial_backoff,
        "queue.maxBackoff",
        float(queue.max_backoff),
        "must be at least initialBackoff",
    )
    _require(
        lifecycle.grace_period > lifecycle.heartbeat_interval,
        "nodeLifecycle.gracePeriod",
        float(lifecycle.grace_period),
        "must be longer than heartbeatInterval",
    )


def _check_pool(pool: NodePool, at: str) -> None:
    rule = "expected up to 40 lower-case letters, digits and dashes"
    _require(_POOL_NAME.fullmatch(pool.name), f"{at}.name", pool.name, rule)
    for name, quantity in pool.resources.items():
        _require(not qualified_name(name), f"{at}.resources", name, "expected a resource name")
        rule = "expected a quantity such as 500m, 2 or 16Gi"
        _require(is_amount(quantity), f"{at}.resources.{name}", quantity, rule)
    for key, value in pool.labels.items():
        _check_label(key, value, f"{at}.labels")
    for index, zone in enumerate(pool.zones):
        _require(zone and not label_value(zone), f"{at}.zones[{index}]", zone, "expected a label value")
    for index, taint in enumerate(pool.taints):
        field = f"{at}.taints[{index}]"
        for key in taint:
            if key not in _TAINT_KEYS:
                raise BadInput(f"{field}: unknown key {brief(key)}; {nearest(key, _TAINT_KEYS)}")
        _check_label(taint.get("key", ""), taint.get("value", ""), field)
        effect = taint.get("effect")
        _require(effect in _EFFECTS, f"{field}.effect", effect, f"expected one of {', '.join(_EFFECTS)}")
        earlier = [(one["key"], one["effect"]) for one in pool.taints[:index]]
        _require((taint["key"], effect) not in earlier, field, taint, "another has this key and effect")
    needs_racks = pool.nodes_per_rack or not pool.racks_per_block
    _require(needs_racks, f"{at}.racksPerBlock", pool.racks_per_block, "needs nodesPerRack")
    if pool.devices is not None:
        _check_devices(pool, pool.devices, at)
    if scale := pool.autoscale:
        _require(scale.min <= scale.max, f"{at}.autoscale.min", scale.min, f"more than max, {scale.max}")
        _require(pool.count <= scale.max, f"{at}.count", pool.count, f"more than autoscale.max, {scale.max}")
        _require(
            POOL not in pool.labels, f"{at}.labels", POOL, "the autoscaler finds its nodes by this label"
        )


def _check_devices(pool: NodePool, devices: PoolDevices, at: str) -> None:
    count = gpus_in(amounts(pool.resources))
    rule = f"{at}.devices needs 1 to {MAX_DEVICES} GPUs, such as nvidia.com/gpu: 8"
    _require(1 <= count <= MAX_DEVICES, f"{at}.resources", pool.resources, rule)
    is_driver = not driver_name(devices.driver) and is_gpu_driver(devices.driver)
    rule = 'expected a name with "gpu" in it, such as gpu.example.com'
    _require(is_driver or not devices.driver, f"{at}.devices.driver", devices.driver, rule)
    for field, names in (("attributes", devices.attributes), ("capacity", devices.capacity)):
        for name in names:
            _require(not attribute_name(name), f"{at}.devices.{field}", name, attribute_name(name))
    for name, value in devices.attributes.items():
        fits = abs(value) < 2**63 if isinstance(value, int) else len(value) <= 64
        _require(fits, f"{at}.devices.attributes.{name}", value, "at most 64 bits or 64 characters")
    for name, quantity in devices.capacity.items():
        _require(
            is_amount(quantity), f"{at}.devices.capacity.{name}", quantity, "expected a quantity such as 80Gi"
        )


def is_amount(quantity: str | float) -> bool:
    try:
        return parse_quantity(quantity) >= 0
    except ValueError:
        return False


def _check_label(key: str, value: str, field: str) -> None:
    _require(not qualified_name(key), field, key, "expected a key such as example.com/team")
    _require(not label_value(value), f"{field}.{key}", value, "expected a label value")


def node_manifests(config: ClusterConfig) -> list[Manifest]:
    pools = BUILT_IN_POOLS if config.node_pools is None else config.node_pools
    return [node for pool in pools for node in PoolLayout(pool).first_nodes()]
