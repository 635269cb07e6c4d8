"""A scenario's `failures`, and what is refused of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random
from statistics import fmean
from typing import Annotated

import msgspec
from msgspec.structs import replace

from muster.experiments.failures.recorded import load_fault_trace
from muster.experiments.load.classes import Varying
from muster.experiments.load.distributions import SECONDS, numbers
from muster.inputs.cluster_config import POOL, RACK
from muster.inputs.documents import brief, nearest, to_plain
from muster_core.config import Count, Duration, Section
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest

MAX_OUTAGES = 1_000_000

_SHORTEST_MTBF_S = 60.0
_MOST_DOWN_FOR_UP = 10  # times as long
_SAMPLE = 200


class BadNodes(Section, frozen=True, kw_only=True):
    count: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    node_mtbf: Duration


class Rates(Section, frozen=True, kw_only=True):
    node_mtbf: Duration | None = None  # the mean time for which a node is up
    repair_takes: Varying | None = None
    rack_mtbf: Duration | None = None
    rack_repair_takes: Varying | None = None  # None: as for a node
    bad_nodes: BadNodes | None = None
    spares: Count | None = None

    @property
    def rack_repair(self) -> Varying | None:
        return self.repair_takes if self.rack_repair_takes is None else self.rack_repair_takes


class Failures(Rates, frozen=True, kw_only=True):
    """Its own rates are those of the nodes in no pool that `pools` names."""

    pools: dict[str, Rates] = {}
    trace: str | None = None
    notice_takes: Duration | None = None  # None: the node lifecycle's grace period

    def group_of(self, labels: dict[str, str]) -> str:
        """The pool of a node if that has settings of its own, or ""."""
        return pool if (pool := labels.get(POOL, "")) in self.pools else ""

    def groups(self) -> dict[str, Rates]:
        """A pool inherits the times, but not the counts of nodes."""
        times = ("node_mtbf", "repair_takes", "rack_mtbf", "rack_repair_takes")
        pools = {
            name: replace(own, **{key: getattr(self, key) for key in times if getattr(own, key) is None})
            for name, own in self.pools.items()
        }
        return {"": self, **pools}


def labels_of(node: Manifest) -> dict[str, str]:
    return node["metadata"].get("labels") or {}


def mean_s(duration: Varying, field: str = "") -> float:
    """Raises BadInput."""
    draw, random = numbers(duration, SECONDS, field), Random(0)
    return fmean(draw(random) for _ in range(_SAMPLE))


def check_slowdown(keys: Iterable[str], nodes: Sequence[Manifest], field: str) -> None:
    labels = dict.fromkeys(key for node in nodes for key in labels_of(node))
    for key in keys:
        if nodes and key not in labels:
            raise BadInput(f"{field}: no node has the label {brief(key)}; {nearest(key, labels)}")


def check_failures(
    failures: Failures, nodes: Sequence[Manifest], pools: Sequence[str], span_s: float
) -> None:
    """For a run of about `span_s` that starts with `nodes`. Raises BadInput."""
    known = dict.fromkeys([*pools, *(labels_of(node)[POOL] for node in nodes if POOL in labels_of(node))])
    for name in failures.pools:
        if name not in known:
            raise BadInput(f"failures.pools: unknown pool {brief(name)}; {nearest(name, known)}")
    groups = failures.groups()
    random = any(
        one.node_mtbf is not None or one.rack_mtbf is not None or one.bad_nodes for one in groups.values()
    )
    if random == (failures.trace is not None):
        raise BadInput('failures: give either "trace", or "nodeMtbf" and "repairTakes"')
    if failures.trace is not None:
        load_fault_trace(failures.trace).on(nodes)
    sizes = Counter(failures.group_of(labels_of(node)) for node in nodes)
    racked = {(failures.group_of(labels), labels[RACK]) for labels in map(labels_of, nodes) if RACK in labels}
    per_s = 0.0
    for name, rates in groups.items():
        field = f"failures.pools.{name}" if name else "failures"
        own = failures.pools.get(name, failures)
        in_racks = sum(failures.group_of(one) == name and RACK in one for one in map(labels_of, nodes))
        if own.rack_mtbf is not None and nodes and not (in_racks if name else racked):
            raise BadInput(f"{field}.rackMtbf: no node has the label {RACK}; give its pool nodesPerRack")
        if own.rack_repair_takes is not None and rates.rack_mtbf is None:
            raise BadInput(f"{field}.rackRepairTakes: has no meaning without rackMtbf")
        if own.repair_takes is not None and not random:
            raise BadInput(f"{field}.repairTakes: has no meaning with a trace, which has the repairs too")
        _check_counts(rates, sizes[name], field)
        per_s += _outages_per_s(rates, sizes[name], in_racks, field)
    if (expected := per_s * span_s) > MAX_OUTAGES:
        raise BadInput(
            f"failures: these rates mean about {expected:,.0f} outages, where at most {MAX_OUTAGES:,} may be"
            " simulated; nodeMtbf is the time between the failures of one node, not of the cluster"
        )


def _check_counts(rates: Rates, nodes: int, field: str) -> None:
    if rates.spares and rates.spares >= nodes:
        raise BadInput(
            f"{field}.spares: invalid value {rates.spares}: leaves none of {nodes:,} nodes for jobs"
        )
    if rates.bad_nodes and rates.bad_nodes.count > nodes:
        raise BadInput(
            f"{field}.badNodes.count: invalid value {rates.bad_nodes.count}: there are only {nodes:,} nodes"
        )


def _outages_per_s(rates: Rates, nodes: int, in_racks: int, field: str) -> float:
    rack_key = "repairTakes" if rates.rack_repair_takes is None else "rackRepairTakes"
    sources = [
        (nodes, rates.node_mtbf, "nodeMtbf", rates.repair_takes, "repairTakes"),
        (in_racks, rates.rack_mtbf, "rackMtbf", rates.rack_repair, rack_key),
    ]
    if bad := rates.bad_nodes:
        sources.append((bad.count, bad.node_mtbf, "badNodes.nodeMtbf", rates.repair_takes, "repairTakes"))
    per_s = 0.0
    for count, mtbf_s, mtbf_key, repair, repair_key in sources:
        if mtbf_s is None:
            continue
        if mtbf_s < _SHORTEST_MTBF_S:
            raise BadInput(f"{field}.{mtbf_key}: invalid value {mtbf_s:g}s: must be at least 1m")
        if repair is None:
            raise BadInput(f'{field}: the key "repairTakes" is required with {mtbf_key}')
        where = f"{field}.{repair_key}: invalid value {brief(to_plain(repair))}"
        if (repair_s := mean_s(repair, f"{field}.{repair_key}")) <= 0:
            raise BadInput(f"{where}: must be above 0")
        if repair_s > _MOST_DOWN_FOR_UP * mtbf_s:
            raise BadInput(f"{where}: with a {mtbf_key} of {mtbf_s:g}s, the nodes would hardly ever be up")
        per_s += count / (mtbf_s + repair_s)
    return per_s
