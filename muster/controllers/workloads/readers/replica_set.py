"""ReplicaSet: interchangeable pods that are replaced when they end."""

from muster.controllers.workloads.plan import Plan, Reader, Role, Workload
from muster.controllers.workloads.roster import LIVE
from muster_core.model import resources


class ReplicaSet(Reader):
    resource = resources.REPLICA_SETS
    owns = ()
    role_label = ""

    def plan(self, workload: Workload) -> Plan:
        spec, pods = workload.spec, workload.pods()
        role = Role(
            "", spec["template"], spec["replicas"], workload.name, numbered=False, replaces_ended=True
        )
        status = {
            "observedGeneration": workload.metadata["generation"],
            "replicas": pods.count(*LIVE),
            "fullyLabeledReplicas": pods.count(*LIVE) or None,
            "readyReplicas": pods.count("running") or None,
            "availableReplicas": pods.count("running") or None,
            "terminatingReplicas": pods.count("terminating") or None,
        }
        return Plan([role], status=status)
