"""Recognises a trace by its content, and finds the nodes to replay it on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from muster.client.items import Item
from muster.client.manifests import items_of
from muster.experiments.traces import alibaba, alibaba_2020, alibaba_2025, job_csv, philly, sacct, swf
from muster.experiments.traces.table import Table, read_lines
from muster.experiments.traces.trace import GPU, Trace
from muster.inputs.cluster_config import BUILT_IN_POOLS, MAX_NODES, load_config, node_manifests
from muster.inputs.documents import brief, parse_documents
from muster_core.config import ClusterConfig, NodePool
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.quantity import amounts, format_amount
from muster_core.model.resources import Manifest

# By format: the list of nodes that is published with it.
_NODE_LISTS = {alibaba.FORMAT: alibaba.NODE_LIST, alibaba_2020.FORMAT: alibaba_2020.NODE_LIST}
_GPU_ENDINGS = ("/gpu", "/gpu-count")
_ALIBABA_MODEL = "alibabacloud.com/gpu-card-model"


@dataclass(frozen=True)
class Site:
    """Where a trace is replayed."""

    description: str
    nodes: list[Manifest]
    dump: list[Item] = field(default_factory=list)  # a user's objects, these nodes among them
    notes: list[str] = field(default_factory=list)
    pools: list[NodePool] = field(default_factory=list)  # if the nodes come from those

    @classmethod
    def of_pools(cls, description: str, pools: list[NodePool]) -> "Site":
        pools = [replace(pool, devices=None) for pool in pools]  # A trace asks for GPUs as a resource.
        return cls(description, node_manifests(ClusterConfig(node_pools=pools)), pools=pools)

    def largest(self) -> list[Manifest]:
        """Its nodes, once autoscaled pools have grown. Those may put all their nodes in one zone."""
        if not any(pool.autoscale for pool in self.pools):
            return self.nodes
        grown = [
            replace(pool, count=pool.autoscale.max, zones=pool.zones[:1]) if pool.autoscale else pool
            for pool in self.pools
        ]
        return node_manifests(ClusterConfig(node_pools=grown))


def load_trace(path: Path, columns: Mapping[str, str] | None = None) -> Trace:
    """`columns` says, by header, which of the job CSV's columns the file has."""
    text, source = read_lines(path), str(path)
    trace = job_csv.read(text, source, columns) if columns else _recognise(text, path)
    if not trace.jobs:
        raise BadInput("; ".join([f"{source}: holds no job that can be replayed", *trace.notes.lines()]))
    return trace


def _recognise(text: str, path: Path) -> Trace:
    source = str(path)
    if philly.looks_like(text):
        return philly.read(text, source)
    if table := alibaba_2020.tasks_table(text, source):
        return alibaba_2020.read(table, source)
    if table := alibaba_2025.table_of(text, source):
        return alibaba_2025.read(table, source)
    pods, jobs = Table(text, source, alibaba.POD_COLUMNS), Table(text, source, job_csv.COLUMNS)
    if (table := sacct.table_of(text, source)) and not {"runtime", "gpus", "total_gpus"} & {*jobs.found}:
        return sacct.read(table, source)
    if swf.looks_like(text) or (".swf" in path.suffixes and text.strip()):
        return swf.read(text, source)
    if len(pods.found) > max(len(jobs.found), 2):
        return alibaba.read(pods, source)
    if len(jobs.found) > 1:
        return job_csv.read(text, source, {})
    raise BadInput(
        f"{source}: is neither a published trace that Muster knows, sacct's output nor a CSV with columns"
        " submit and runtime; name other columns with --column, as in --column submit=Created"
    )


def load_site(nodes: str | None, trace: Trace, config: ClusterConfig) -> Site:
    """`nodes` is the option: a count, a file, or nothing."""
    return _with_known_gpus(_find_site(nodes, trace, config))


def _find_site(nodes: str | None, trace: Trace, config: ClusterConfig) -> Site:
    if nodes is not None:
        return _counted(nodes, trace) if nodes.lstrip("+-").isdecimal() else _from_file(Path(nodes))
    if config.node_pools is None:
        if trace.format == swf.FORMAT:
            return _counted(str(trace.processors or max(job.gang.size for job in trace.jobs)), trace)
        if name := _NODE_LISTS.get(trace.format):
            if (beside := Path(trace.source).with_name(name)).exists():
                return _from_file(beside)
            if trace.format == alibaba.FORMAT:
                raise BadInput(f"{trace.source}: {name} is not beside it; name the nodes with --nodes")
        if default_pool(trace) != BUILT_IN_POOLS[0]:
            return _counted(str(BUILT_IN_POOLS[0].count), trace)
    return Site.of_pools("the configured pools", _pools_of(config))


def _pools_of(config: ClusterConfig) -> list[NodePool]:
    return BUILT_IN_POOLS if config.node_pools is None else config.node_pools


def default_pool(trace: Trace) -> NodePool:
    """The nodes of `--nodes N`. They have as much CPU and memory as any job had of a node."""
    if trace.format == swf.FORMAT:
        return NodePool(name="node", resources={"cpu": 1})
    pool = BUILT_IN_POOLS[0]
    more = {
        name: format_amount(name, trace.node_size[name])
        for name, amount in amounts(pool.resources).items()
        if name != GPU and trace.node_size[name] > amount
    }
    return replace(pool, resources=pool.resources | more)


def _counted(count: str, trace: Trace) -> Site:
    if len(count) > 9 or not 1 <= int(count) <= MAX_NODES:
        raise BadInput(f"--nodes: invalid value {brief(count)}: expected 1 to {MAX_NODES:,}, or a file")
    pool = replace(default_pool(trace), count=int(count))
    kind = "one processor" if trace.format == swf.FORMAT else "8 GPUs"
    if GPU in pool.resources and pool.resources != BUILT_IN_POOLS[0].resources:
        kind += f", {pool.resources['cpu']} CPUs and {pool.resources['memory']}"
    return Site.of_pools(f"{kind} each", [pool])


def _with_known_gpus(site: Site) -> Site:
    """A trace asks for GPUs by one name. Where the nodes have them under another, they are renamed."""
    names = {name for node in site.largest() for name in _room(node) if name.endswith(_GPU_ENDINGS)}
    if GPU in names or not names:
        return site
    if len(names) > 1:
        note = f"no job can use the nodes' GPUs, which have several names: {', '.join(sorted(names))}"
        return Site(site.description, site.nodes, site.dump, [note], site.pools)
    (name,) = names

    def renamed(manifest: Manifest) -> Manifest:
        data = msgspec.json.encode(manifest)
        for old, new in ((name, GPU), (_ALIBABA_MODEL, alibaba.MODEL)):
            data = data.replace(msgspec.json.encode(old), msgspec.json.encode(new))
        return msgspec.json.decode(data, type=Manifest)

    dump = [Item(item.source, item.resource, renamed(item.manifest), item.is_known) for item in site.dump]
    note = f"the nodes' {name} was read as {GPU}"
    pools = [
        replace(pool, resources=renamed(pool.resources), labels=renamed(pool.labels)) for pool in site.pools
    ]
    return Site(site.description, [*map(renamed, site.nodes)], dump, [note], pools)


def _room(node: Manifest) -> list[str]:
    """The names of its resources. The API server refuses a malformed node later."""
    status = node.get("status")
    room = (status.get("allocatable") or status.get("capacity")) if isinstance(status, dict) else None
    return [str(name) for name in room] if isinstance(room, dict) else []


def _from_file(path: Path) -> Site:
    text, source = read_lines(path), str(path)
    table, dump = Table(text, source, alibaba.NODE_COLUMNS), []
    if (machines := alibaba_2020.read_nodes(text, source)) is not None:
        nodes = machines
    elif len(table.found) > 1:
        nodes = alibaba.read_nodes(table, source)
    elif not (documents := parse_documents(text, source)):
        nodes = []
    elif not isinstance(documents[0], dict):
        raise BadInput(f"--nodes {path}: is neither Alibaba's node list, a kubectl dump nor a cluster.yaml")
    elif "kind" in documents[0]:
        dump = items_of(documents, source)
        nodes = [item.manifest for item in dump if item.resource.name == resources.NODES]
    elif (site := Site.of_pools(source, _pools_of(load_config(path)))).largest():
        return site
    else:
        nodes = []
    if not nodes:
        raise BadInput(f"--nodes {path}: holds no nodes")
    return Site(source, nodes, dump)
