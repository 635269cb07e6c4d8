"""A reader for each kind of workload: the built-in ones, and those that cluster.yaml names."""

import importlib
import runpy

from muster.controllers.workloads.plan import Reader
from muster.controllers.workloads.readers import (
    daemon_set,
    deployment,
    job_set,
    kubeflow,
    leader_worker_set,
    mpi_job,
    ray,
    replica_set,
    stateful_set,
    volcano_job,
)
from muster_core.config import ControllerName, ControllerSettings
from muster_core.model.errors import BadInput

BUILT_IN: dict[ControllerName, type[Reader]] = {
    "deployment": deployment.Deployment,
    "replicaset": replica_set.ReplicaSet,
    "statefulset": stateful_set.StatefulSet,
    "daemonset": daemon_set.DaemonSet,
    "jobset": job_set.JobSet,
    "pytorchjob": kubeflow.PyTorchJob,
    "tfjob": kubeflow.TFJob,
    "mpijob": mpi_job.MPIJob,
    "rayjob": ray.RayJob,
    "raycluster": ray.RayCluster,
    "volcano-job": volcano_job.VolcanoJob,
    "leaderworkerset": leader_worker_set.LeaderWorkerSet,
}


def load_readers(settings: ControllerSettings) -> list[Reader]:
    """Raises BadInput."""
    readers = [kind() for name, kind in BUILT_IN.items() if settings.runs(name)]
    for index, name in enumerate(settings.readers):
        reader = _load(name, f"controllers.readers[{index}]")
        if any(other.resource == reader.resource for other in readers):
            why = "turn a built-in one off with controllers.disabled"
            raise BadInput(f"controllers.readers[{index}]: {reader.resource} have a reader already; {why}")
        readers.append(reader)
    return readers


def _load(name: str, where: str) -> Reader:
    source, _, attribute = name.rpartition(":")
    if not source:
        raise BadInput(f'{where}: expected "file.py:Class" or "package.module:Class", got {name!r}')
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        reader = names[attribute]()
    except Exception as error:  # This runs the user's code, which may raise anything.
        raise BadInput(f"{where}: cannot load {name!r}: {type(error).__name__}: {error}") from error
    if not isinstance(reader, Reader) or not hasattr(reader, "resource"):
        raise BadInput(f"{where}: {name!r} is not a muster.workloads.Reader with a `resource`")
    return reader
