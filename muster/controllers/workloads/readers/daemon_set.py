"""DaemonSet: a pod for each node that the template accepts. The scheduler binds it, as in Kubernetes."""

import msgspec

from muster.controllers.workloads.plan import Plan, Reader, Role, Workload
from muster.controllers.workloads.roster import LIVE
from muster.controllers.workloads.templates import amended, revisions_of, share_of
from muster_core.model import resources
from muster_core.model.admission.pod_spec import REQUIRED
from muster_core.model.node import Node
from muster_core.model.resources import Manifest
from muster_core.model.selectors import repels, tolerated
from muster_core.model.shape import compile_shape

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class DaemonSet(Reader):
    resource = resources.DAEMON_SETS
    owns = ()
    role_label = ""
    reads_nodes = True

    def slot_of(self, name: str, pod_json: bytes) -> str:
        spec = msgspec.json.decode(pod_json)["spec"]
        terms = (
            spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", ())
        )
        named = (node for term in terms for field in term.get("matchFields", ()) for node in field["values"])
        return str(spec.get("nodeName") or next(named, ""))

    def plan(self, workload: Workload) -> Plan:
        spec, pods, nodes = workload.spec, workload.pods(), workload.nodes
        revisions, remembered = revisions_of(workload, spec["template"])
        tolerations = _tolerations(spec["template"]["spec"])
        template = amended(
            spec["template"], {"controller-revision-hash": revisions[0]}, tolerations=tolerations
        )
        shape = compile_shape(workload.metadata["namespace"], template["spec"])

        def tolerates(node: Node) -> bool:
            evicting = (taint for taint in node.taints if taint.effect == "NoExecute")
            is_selected = shape.node_name in ("", node.name) and shape.selects_node(node)
            return is_selected and all(tolerated(taint, shape.tolerations) for taint in evicting)

        nodes.update(revisions[0], lambda node: not repels(node.taints, shape.tolerations), tolerates)
        # Pods that stay on a node which has been tainted since.
        others = [
            one for name in nodes.unwanted for one in pods.in_slot.get(name, {}).values() if one.state in LIVE
        ]
        wanted = len(nodes.wanted)
        running = pods.count("running") - sum(one.state == "running" for one in others)
        rolls = None
        if spec["updateStrategy"]["type"] == "RollingUpdate":
            limits = spec["updateStrategy"]["rollingUpdate"]
            at_once = max(
                share_of(limits[name], wanted, round_up=True) for name in ("maxUnavailable", "maxSurge")
            )
            rolls = at_once - max(0, wanted - running)
        role = Role(
            "",
            template,
            0,
            workload.name,
            nodes=nodes,
            replaces_ended=True,
            complete=_pin,
            revisions=revisions,
            rolls=rolls,
        )
        status = {
            "observedGeneration": workload.metadata["generation"],
            "desiredNumberScheduled": wanted,
            "currentNumberScheduled": pods.count(*LIVE) - len(others),
            "numberMisscheduled": len(others),
            "numberReady": running,
            "numberAvailable": running or None,
            "numberUnavailable": max(0, wanted - running) or None,
            "updatedNumberScheduled": pods.updated(revisions)
            - sum(one.revision in revisions for one in others)
            or None,
        }
        return Plan([role], status=status | remembered)


def _tolerations(spec: Manifest) -> list[Manifest]:
    effects = _TOLERATED | ({"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {})
    added = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
        for key, effect in effects.items()
    ]
    own = spec.get("tolerations", ())
    return [item for item in own if not any(one.items() <= item.items() for one in added)] + added


def _pin(pod: Manifest, node: str) -> None:
    affinity = pod["spec"].get("affinity", {})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    to_nodes = affinity.get("nodeAffinity", {}) | {REQUIRED: {"nodeSelectorTerms": [term]}}
    pod["spec"]["affinity"] = affinity | {"nodeAffinity": to_nodes}
