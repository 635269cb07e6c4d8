"""Recognises a trace by its content, and finds the nodes to replay it on."""

from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from muster.client.items import Item
from muster.client.manifests import items_of
from muster.experiments.traces import alibaba, job_csv, swf
from muster.experiments.traces.table import Table, read_lines
from muster.experiments.traces.trace import Trace
from muster.inputs.cluster_config import BUILT_IN_POOLS, MAX_NODES, load_config, node_manifests
from muster.inputs.documents import brief, parse_documents
from muster_core.config import ClusterConfig, NodePool
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest


@dataclass(frozen=True)
class Site:
    """Where a trace is replayed."""

    description: str
    nodes: list[Manifest]
    dump: list[Item] = field(default_factory=list)  # a user's objects, these nodes among them


def load_trace(path: Path) -> Trace:
    text, source = read_lines(path), str(path)
    pods, jobs = Table(text, source, alibaba.POD_COLUMNS), Table(text, source, job_csv.COLUMNS)
    if swf.looks_like(text) or (".swf" in path.suffixes and text.strip()):
        trace = swf.read(text, source)
    elif len(pods.found) > max(len(jobs.found), 2):
        trace = alibaba.read(pods, source)
    elif len(jobs.found) > 1:
        trace = job_csv.read(jobs, source)
    else:
        raise BadInput(
            f"{source}: is neither an SWF log, Alibaba's pod list nor a CSV with columns submit and runtime"
        )
    if not trace.jobs:
        raise BadInput("; ".join([f"{source}: holds no job that can be replayed", *trace.notes.lines()]))
    return trace


def load_site(nodes: str | None, trace: Trace, config: ClusterConfig) -> Site:
    """`nodes` is the option: a count, a file, or nothing."""
    if nodes is not None:
        return _counted(nodes, trace) if nodes.lstrip("+-").isdecimal() else _from_file(Path(nodes))
    if config.node_pools is not None or trace.format == job_csv.FORMAT:
        return Site("the configured pools", node_manifests(config))
    if trace.format == swf.FORMAT:
        return _counted(str(trace.processors or max(job.gang.size for job in trace.jobs)), trace)
    if not (beside := Path(trace.source).with_name(alibaba.NODE_LIST)).exists():
        raise BadInput(f"{trace.source}: {alibaba.NODE_LIST} is not beside it; name the nodes with --nodes")
    return _from_file(beside)


def _counted(count: str, trace: Trace) -> Site:
    if len(count) > 9 or not 1 <= int(count) <= MAX_NODES:
        raise BadInput(f"--nodes: invalid value {brief(count)}: expected 1 to {MAX_NODES:,}, or a file")
    if trace.format == swf.FORMAT:
        pool, kind = NodePool(name="node", count=int(count), resources={"cpu": 1}), "one processor"
    else:
        pool, kind = replace(BUILT_IN_POOLS[0], count=int(count)), "8 GPUs"
    return Site(f"{kind} each", node_manifests(ClusterConfig(node_pools=[pool])))


def _from_file(path: Path) -> Site:
    text, source = read_lines(path), str(path)
    table, dump = Table(text, source, alibaba.NODE_COLUMNS), []
    if len(table.found) > 1:
        nodes = alibaba.read_nodes(table, source)
    elif not (documents := parse_documents(text, source)):
        nodes = []
    elif not isinstance(documents[0], dict):
        raise BadInput(f"--nodes {path}: is neither Alibaba's node list, a kubectl dump nor a cluster.yaml")
    elif "kind" in documents[0]:
        dump = items_of(documents, source)
        nodes = [item.manifest for item in dump if item.resource.name == resources.NODES]
    else:
        nodes = node_manifests(load_config(path))
    if not nodes:
        raise BadInput(f"--nodes {path}: holds no nodes")
    return Site(source, nodes, dump)
