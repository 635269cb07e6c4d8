"""A pool at another size: one of `nodePools`, or a part of a dump's nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from muster.experiments.traces.alibaba import MODEL
from muster.inputs.documents import brief, nearest
from muster.inputs.pool_layout import POOL, PRICE
from muster_core.config import NodePool
from muster_core.model.devices.published import DEVICES
from muster_core.model.errors import BadInput
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest

# The labels by which `--pool NAME` finds a dump's nodes. The first that has the name counts.
_POOL_LABELS = (
    POOL,
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "node.kubernetes.io/instance-type",
    MODEL,
)
_TROUBLE = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "muster/starting")  # taints


@dataclass(frozen=True)
class ConfiguredPool:
    pools: list[NodePool]
    pool: NodePool
    least: int = 0

    @classmethod
    def named(cls, name: str | None, pools: list[NodePool], price: float | None) -> "ConfiguredPool":
        by_name = {pool.name: pool for pool in pools}
        pool = by_name[_choose(name, list(by_name))]
        return cls(pools, replace(pool, price_per_hour=price or pool.price_per_hour))

    @property
    def name(self) -> str:
        return self.pool.name

    @property
    def size(self) -> int:
        return _most(self.pool)

    @property
    def others(self) -> int:
        """How many nodes the cluster has besides."""
        return sum(_most(pool) for pool in self.pools if pool.name != self.name)

    @property
    def zones(self) -> int:
        return len(self.pool.zones) or 1

    def at(self, size: int) -> list[NodePool]:
        """All pools. The size of an autoscaled one is its `max`."""
        sized = replace(self.pool, count=size)
        if scale := self.pool.autoscale:
            limits = replace(scale, min=min(scale.min, size), max=size)
            sized = replace(self.pool, count=min(self.pool.count, size), autoscale=limits)
        return [sized if pool.name == self.name else pool for pool in self.pools]


class ListedPool:
    """It grows by copies of its nodes, in copies of their racks. It shrinks only by nodes without work."""

    def __init__(
        self, name: str | None, objects: list[Manifest], levels: Sequence[str], price: float | None
    ) -> None:
        nodes = [one for one in objects if one["kind"] == "Node"]
        key, self.name = _selector(name, nodes)
        self._levels = [level for level in levels if level not in (ZONE, key, HOSTNAME)]
        members = sorted(
            (node for node in nodes if not key or _labels(node).get(key) == self.name),
            key=lambda node: [str(_labels(node).get(level)) for level in levels],
        )
        names = set(map(_name, members))
        self._objects = objects
        self._priced = names if price else set()
        self._price = str(price)
        self._templates = list(filter(_is_healthy, members))
        if not self._templates:
            raise BadInput(f"--pool: all nodes of {brief(self.name)} are cordoned or not ready")
        busy = {_node_of(one) for one in objects if _is_work(one)}
        in_turn = sorted(members, key=_is_healthy, reverse=True)[::-1]  # the troubled, then the last
        self._removable = [_name(node) for node in in_turn if _name(node) not in busy]
        self.size, self.others = len(members), len(nodes) - len(members)
        self.least = self.size - len(self._removable)
        self.zones = len({_labels(node).get(ZONE) for node in members})

    def at(self, size: int) -> list[Manifest]:
        """All objects."""
        gone = set(self._removable[: max(self.size - size, 0)])
        objects = [self._with_price(one) for one in self._objects if _node_of(one) not in gone]
        slices: dict[str, list[Manifest]] = {}
        for one in self._objects:
            if one["kind"] == "ResourceSlice":
                slices.setdefault(_node_of(one), []).append(one)
        for index in range(size - self.size):
            turn, position = divmod(index, len(self._templates))
            template, name = self._with_price(self._templates[position]), f"added-node-{index}"
            objects.append(self._copy(template, name, turn))
            if DEVICES not in _part(template["metadata"], "annotations"):  # Otherwise a controller does this.
                objects += (
                    _slice_for(one, name, at) for at, one in enumerate(slices.get(_name(template), ()))
                )
        return objects

    def _with_price(self, one: Manifest) -> Manifest:
        if one["kind"] != "Node" or _name(one) not in self._priced:
            return one
        annotations = _part(one["metadata"], "annotations") | {PRICE: self._price}
        return one | {"metadata": one["metadata"] | {"annotations": annotations}}

    def _copy(self, node: Manifest, name: str, turn: int) -> Manifest:
        labels = _labels(node)
        racks = {
            key: f"{str(labels[key])[-50:]}-{turn}".lstrip("-_.") for key in self._levels if key in labels
        }
        annotations = _part(node["metadata"], "annotations")
        own = {key: value for key, value in annotations.items() if key.startswith("muster/")}
        status = _part(node, "status")
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": labels | {key: f"added-{value}" for key, value in racks.items()} | {HOSTNAME: name},
                "annotations": own,
            },
            "spec": {"taints": _part(node, "spec").get("taints") or []},
            "status": {key: status[key] for key in ("capacity", "allocatable") if key in status},
        }


def _most(pool: NodePool) -> int:
    return pool.autoscale.max if pool.autoscale else pool.count


def _choose(name: str | None, known: list[str]) -> str:
    if not known:
        raise BadInput("--pool: there is no pool to size; give the cluster `nodePools`, or name a dump")
    if name is None and len(known) > 1:
        raise BadInput(f"--pool: say which pool to size: {', '.join(map(brief, known[:20]))}")
    if name is not None and name not in known:
        raise BadInput(f"--pool: there is no pool {brief(name)}; {nearest(name, known)}")
    return name or known[0]


def _selector(name: str | None, nodes: list[Manifest]) -> tuple[str, str]:
    """A label's key and value. No key stands for all nodes."""
    key, equals, value = (name or "").partition("=")
    if equals:
        if not any(_labels(node).get(key) == value for node in nodes):
            raise BadInput(f"--pool: no node has the label {brief(name)}")
        return key, value
    keys: dict[str, str] = {}  # by value
    for key in _POOL_LABELS:
        if name is None and keys:
            break
        keys = {str(_labels(node)[key]): key for node in nodes if key in _labels(node)} | keys
    if nodes and not keys:
        if name is None:
            return "", "nodes"
        raise BadInput("--pool: the nodes carry no label of a pool; give one as KEY=VALUE, or leave it out")
    chosen = _choose(name, sorted(keys))
    return keys[chosen], chosen


def _part(manifest: Manifest, key: str) -> dict[str, Any]:
    """The API server refuses a malformed object later."""
    return found if isinstance(found := manifest.get(key), dict) else {}


def _labels(node: Manifest) -> dict[str, Any]:
    return _part(node["metadata"], "labels")


def _name(one: Manifest) -> str:
    return str(one["metadata"].get("name"))


def _node_of(one: Manifest) -> str:
    """The node that it is, or is on."""
    return _name(one) if one["kind"] == "Node" else str(_part(one, "spec").get("nodeName") or "")


def _is_healthy(node: Manifest) -> bool:
    spec = _part(node, "spec")
    return not spec.get("unschedulable") and not any(key in str(spec.get("taints")) for key in _TROUBLE)


def _is_work(one: Manifest) -> bool:
    if one["kind"] != "Pod" or _part(one, "status").get("phase") in ("Succeeded", "Failed"):
        return False
    owners = one["metadata"].get("ownerReferences")
    kinds = [it.get("kind") for it in owners if isinstance(it, dict)] if isinstance(owners, list) else []
    return "DaemonSet" not in kinds and "Node" not in kinds


def _slice_for(resource_slice: Manifest, node: str, number: int) -> Manifest:
    spec = _part(resource_slice, "spec")
    return {
        "apiVersion": resource_slice["apiVersion"],
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{number}"},
        "spec": spec | {"nodeName": node, "pool": _part(spec, "pool") | {"name": node}},
    }
