"""StatefulSet: numbered pods, each with its own claims, updated from the highest down."""

from functools import partial

from muster.controllers.ownership import controlled_by
from muster.controllers.workloads.plan import Plan, Reader, Role, Workload
from muster.controllers.workloads.roster import LIVE, STATES
from muster.controllers.workloads.templates import amended, revisions_of, share_of
from muster_core.model import resources
from muster_core.model.resources import Manifest


class StatefulSet(Reader):
    resource = resources.STATEFUL_SETS
    owns = ()
    role_label = ""

    def plan(self, workload: Workload) -> Plan:
        spec, pods, wanted = workload.spec, workload.pods(), workload.spec["replicas"]
        revisions, remembered = revisions_of(workload, spec["template"])
        revision, running, updated = (
            f"{workload.name}-{revisions[0]}",
            pods.count("running"),
            pods.updated(revisions),
        )
        limits, rolls = spec["updateStrategy"].get("rollingUpdate", {}), None
        if spec["updateStrategy"]["type"] == "RollingUpdate":
            unavailable = max(1, share_of(limits.get("maxUnavailable", 1), wanted, round_up=False))
            rolls = 0 if pods.count(*LIVE) > wanted else unavailable - (wanted - running)
        role = Role(
            "",
            amended(spec["template"], {"controller-revision-hash": revision[-63:].lstrip("-")}),
            wanted,
            workload.name,
            first=spec.get("ordinals", {}).get("start", 0),
            ordered=spec["podManagementPolicy"] == "OrderedReady",
            replaces_ended=True,
            complete=partial(_complete, workload.manifest),
            revisions=revisions,
            rolls=rolls,
            rolls_from=limits.get("partition", 0),
        )
        is_rolled_out = updated == running == wanted == pods.count(*STATES)
        current = revision if is_rolled_out else workload.status.get("currentRevision", revision)
        status = {
            "observedGeneration": workload.metadata["generation"],
            "replicas": pods.count(*STATES),
            "readyReplicas": running or None,
            "availableReplicas": running,
            "updatedReplicas": updated or None,
            "currentReplicas": (updated if current == revision else pods.count(*LIVE) - updated) or None,
            "currentRevision": current,
            "updateRevision": revision,
        }
        return Plan([role], status=status | remembered)


def give_identity(pod: Manifest, ordinal: str, service: str) -> None:
    name = pod["metadata"]["name"]
    pod["metadata"]["labels"] |= {
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": ordinal,
    }
    pod["spec"] |= {"hostname": name} | ({"subdomain": service} if service else {})


def claims_for(pod: Manifest, templates: list[Manifest], labels: dict[str, str]) -> list[Manifest]:
    """Gives the pod a volume for each. A claim has no owner, so it outlives the pod and the workload."""
    claims, volumes = [], {volume.get("name"): volume for volume in pod["spec"].get("volumes", ())}
    for template in templates:
        given = template.get("metadata", {})
        name = f"{given.get('name')}-{pod['metadata']['name']}"
        volumes[given.get("name")] = {"name": given.get("name"), "persistentVolumeClaim": {"claimName": name}}
        own = {
            "name": name,
            "namespace": pod["metadata"]["namespace"],
            "labels": given.get("labels", {}) | labels,
        }
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        claims.append(kind | {"metadata": given | own, "spec": template.get("spec", {})})
    if claims:
        pod["spec"]["volumes"] = list(volumes.values())
    return claims


def _complete(stateful_set: Manifest, pod: Manifest, ordinal: str) -> list[Manifest]:
    spec = stateful_set["spec"]
    give_identity(pod, ordinal, spec.get("serviceName", ""))
    claims = claims_for(pod, spec.get("volumeClaimTemplates", []), spec["selector"].get("matchLabels", {}))
    if spec.get("persistentVolumeClaimRetentionPolicy", {}).get("whenDeleted") == "Delete":
        for claim in claims:
            claim["metadata"]["ownerReferences"] = controlled_by(stateful_set)
    return claims
