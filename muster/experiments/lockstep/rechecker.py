"""The API server's recheck, for a ledger whose pods or nodes may change between a cycle and its commit."""

from muster.experiments.lockstep.writes import Write
from muster_core.commit.index import ClusterIndex
from muster_core.commit.recheck import Cluster, Rivals, recheck
from muster_core.config import FeatureGates
from muster_core.model.bulk_write import BulkWrite
from muster_core.rpc.plans import Plan


class Rechecker:
    def __init__(self, gates: FeatureGates) -> None:
        self._index = ClusterIndex()
        self._cluster = Cluster(self._index, gates)
        self._no_rivals = Rivals((), self._index.state)

    def follow(self, write: Write, version: int) -> None:
        if isinstance(write, BulkWrite):
            for key, pod in write.pods.items():
                self._index.set_pod(key, None if write.deleted else pod, version)
        else:
            self._index.set_object(*write, version)

    def check(self, plan: Plan, after_refusal: bool) -> None:
        """Raises Refused."""
        recheck(plan, self._cluster, self._no_rivals, after_refusal)
