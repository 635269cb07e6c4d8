from copy import deepcopy

from muster_core.model.resources import DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS
from tests.muster.controllers.workloads.samples import GANGS, service
from tests.support import node


def test_workloads_are_scaled_updated_and_rolled_back(kubectl):
    sets = [service(kind, {"gpus": 0, "nodeName": "n"}) for kind in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS)]
    kubectl("apply -f -", node("n"), *sets)
    kubectl("scale --replicas=2 deployment/w statefulset/w")
    kubectl("set image deployment/w statefulset/w daemonset/w main=v2")
    for kind in ("deployment", "statefulset", "daemonset"):
        kubectl(f"rollout status {kind}/w")
    assert kubectl("get pods -o jsonpath={.items[*].spec.containers[0].image}").split().count("v2") == 5
    kubectl("rollout undo deployment/w")
    kubectl("rollout status deployment/w")
    assert kubectl("get pods -o jsonpath={.items[*].spec.containers[0].image}").split().count("v1") == 2


def test_other_projects_kinds_are_applied_and_listed(kubectl):
    kubectl("apply -f -", *deepcopy(list(GANGS.values())))
    kubectl("scale --replicas=2 lws/w")
    assert len(kubectl("get jobsets,pytorchjobs,tfjobs,mpijobs,rayjobs,vcjob,lws -o name").split()) == 7
