"""Alibaba's 2023 GPU trace: a list of pods and a list of nodes."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from muster.experiments.load.gangs import Gangs, Requests
from muster.experiments.traces.table import Row, Table
from muster.experiments.traces.trace import GPU, ROUNDED_SHARE, Trace, seconds
from muster.inputs.cluster_config import MAX_NODES
from muster_core.model.admission.meta import label_value, subdomain
from muster_core.model.errors import BadInput
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest
from muster_core.model.times import MAX_DURATION_S

FORMAT = "alibaba"
MODEL = "nvidia.com/gpu.product"
NODE_LIST = "openb_node_list_all_node.csv"

_POD_NEEDS = ("cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time")
_NODE_NEEDS = ("sn", "cpu_milli", "memory_mib", "gpu")
POD_COLUMNS = dict.fromkeys((*_POD_NEEDS, "name", "gpu_milli", "gpu_spec", "qos", "scheduled_time"), ())
NODE_COLUMNS = dict.fromkeys((*_NODE_NEEDS, "model"), ())

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def read(table: Table, source: str) -> Trace:
    trace = Trace(source, FORMAT)
    for row in table.rows(_POD_NEEDS):
        created_s = row.number("creation_time")
        if not row.given("deletion_time"):
            trace.notes.add("skipped: no deletion time", row.place)
            continue
        run_s = row.number("deletion_time") - row.number("scheduled_time", default=created_s)
        if not 0 <= run_s <= MAX_DURATION_S:
            trace.notes.add("skipped: deleted before the start, or 100 years after it", row.place)
            continue
        if not row.given("scheduled_time"):
            trace.notes.add("never scheduled in the trace, so run for as long as they existed", row.place)
        if row.whole("num_gpu") and (milli := row.number("gpu_milli", default=1000)) < 1000:
            trace.notes.add(ROUNDED_SHARE, row.place)
            trace.gpu_shares[trace.next_name()] = max(math.ceil(milli), 1)
        gang = Gangs(
            name=trace.next_name(),
            size=1,
            lone=True,
            requests=_amounts(row, "num_gpu"),
            run_for=seconds(run_s),
            pod_spec=_on_models(row),
        )
        waited_s = row.number("scheduled_time") - created_s if row.given("scheduled_time") else None
        trace.add(
            row.text("name") or gang.name, row.text("qos") or "jobs", created_s, gang, waited_s=waited_s
        )
    return trace


def read_nodes(table: Table, source: str) -> list[Manifest]:
    return nodes_of(table.rows(_NODE_NEEDS), source, "sn", "model", lambda row: _amounts(row, "gpu"))


def nodes_of(
    rows: Iterable[Row], source: str, name_column: str, model_column: str, amounts: Callable[[Row], Requests]
) -> list[Manifest]:
    nodes: dict[str, Manifest] = {}
    for row in rows:
        name = row.text(name_column).lower()
        if subdomain(name) or label_value(name) or name in nodes:
            row.refuse(name_column, "expected a name of letters, digits and dashes that no other row has")
        if len(nodes) == MAX_NODES:
            raise BadInput(f"{source}: has more than {MAX_NODES:,} nodes")
        room = {key: str(amount) for key, amount in amounts(row).items()} | {"pods": "110"}
        labels = {HOSTNAME: name} | ({MODEL: models[0]} if (models := _models(row, model_column)) else {})
        nodes[name] = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": room, "allocatable": room},
        }
    return list(nodes.values())


def _amounts(row: Row, gpu_column: str) -> Requests:
    amounts: Requests = {"cpu": f"{row.whole('cpu_milli')}m", "memory": f"{row.whole('memory_mib')}Mi"}
    return amounts | ({GPU: gpus} if (gpus := row.whole(gpu_column)) else {})


def _models(row: Row, column: str) -> list[str]:
    models = [model.strip() for model in row.text(column).split("|")] if row.given(column) else []
    if not all(models) or any(map(label_value, models)):
        row.refuse(column, "expected a GPU model such as V100M32")
    return list(dict.fromkeys(models))


def _on_models(row: Row) -> dict[str, Any]:
    if not (models := _models(row, "gpu_spec")):
        return {}
    terms = [{"matchExpressions": [{"key": MODEL, "operator": "In", "values": models}]}]
    return {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}}


def models_of(gang: Gangs) -> list[str]:
    """The GPU models that a job accepts; none if it takes any."""
    if "affinity" not in gang.pod_spec:
        return []
    (term,) = gang.pod_spec["affinity"]["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"]
    return list(term["matchExpressions"][0]["values"])
