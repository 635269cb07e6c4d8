"""Valid manifests of every kind and version, with every field that something reads."""

from muster_core.model.resources import BY_KIND
from tests.support import node, pod, pod_group

SELECTOR = {
    "matchLabels": {"app": "a"},
    "matchExpressions": [{"key": "k", "operator": "In", "values": ["v"]}],
}
TIME = "2026-01-02T03:04:05Z"
CONDITION = {"type": "muster/RoomHeld", "status": "True", "reason": "r", "message": "m"} | dict.fromkeys(
    ("lastTransitionTime", "lastProbeTime"), TIME
)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def resource_of(manifest):
    return BY_KIND[manifest["apiVersion"], manifest["kind"]]


def path_of(manifest, namespace="default"):
    """The path of its collection."""
    resource = resource_of(manifest)
    scope = f"/namespaces/{namespace}" if resource.namespaced else ""
    return f"/{'apis' if resource.group else 'api'}/{manifest['apiVersion']}{scope}/{resource.plural}"


def made(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def namespace(name):
    return made("v1", "Namespace", name)


def priority_class(name, value, **fields):
    return made("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def budget(name, labels, **spec):
    return made("policy/v1", "PodDisruptionBudget", name, spec={"selector": {"matchLabels": labels}, **spec})


def workload(name, version="v1beta1", **spec):
    return made(f"scheduling.k8s.io/{version}", "Workload", name, spec=spec)


def gang_of(count):
    return {"gang": {"minCount": count}}


def job(name, template=None, **spec):
    template = template or pod(name, 0)
    metadata = {key: value for key, value in template["metadata"].items() if key != "name"}
    template = {"metadata": metadata, "spec": template["spec"] | {"restartPolicy": "Never"}}
    return made("batch/v1", "Job", name, spec={"template": template, **spec})


def full_pod():
    term = {
        "topologyKey": "zone",
        "labelSelector": SELECTOR,
        "namespaces": ["a"],
        "namespaceSelector": SELECTOR,
    }
    term |= {"matchLabelKeys": ["tier"], "mismatchLabelKeys": ["team"]}
    rules = {REQUIRED: [term], PREFERRED: [{"weight": 5, "podAffinityTerm": term}]}
    nodes = {
        "matchExpressions": [{"key": "size", "operator": "Gt", "values": ["3"]}],
        "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}],
    }
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "minDomains": 2}
    port = {"containerPort": 80, "hostPort": 80, "hostIP": "127.0.0.1", "protocol": "TCP"}
    manifest = pod(
        "full",
        cpu=1,
        group="g",
        run_for="5s",
        labels={"tier": "a", "team": "b"},
        initContainers=[{"name": "side", "image": "i", "restartPolicy": "Always", "ports": [port]}],
        affinity={
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [nodes]},
                PREFERRED: [{"weight": 1, "preference": nodes}],
            },
            "podAffinity": rules,
            "podAntiAffinity": rules,
        },
        topologySpreadConstraints=[spread | {"labelSelector": SELECTOR, "nodeTaintsPolicy": "Honor"}],
        tolerations=[
            {"key": "k", "operator": "Equal", "value": "v", "effect": "NoExecute", "tolerationSeconds": 1}
        ],
        nodeSelector={"a": "b"},
        overhead={"cpu": "10m"},
        resources={"limits": {"memory": "1Gi"}},
        priority=3,
        preemptionPolicy="Never",
        schedulerName="muster",
        schedulingGates=[{"name": "gate"}],
        volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}],
        resourceClaims=[{"name": "c"}],
        activeDeadlineSeconds=9,
        terminationGracePeriodSeconds=3,
        hostNetwork=False,
    )
    manifest["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"}
    ]
    manifest["metadata"]["finalizers"] = ["example.com/keep"]
    return manifest


def everything():
    """Each has a status to write, where its kind has one."""
    constraints = {"schedulingConstraints": {"topology": [{"key": "rack"}]}, "priority": 1}
    template = {"name": "t", "schedulingPolicy": gang_of(2), **constraints}
    link = {"workloadRef": {"workloadName": "w", "templateName": "t"}}
    groups = {"gang": {"minGroupCount": 1}}
    dialect = {"minMember": 2, "scheduleTimeoutSeconds": 5, "minResources": {"cpu": "1"}}
    machine = node(
        "n", taints=[{"key": "k", "value": "v", "effect": "NoExecute", "timeAdded": TIME}], unschedulable=True
    )
    machine["status"] |= {"images": [{"names": ["i"], "sizeBytes": 5}], "addresses": [{"type": "InternalIP"}]}
    old_link = {"podGroupTemplateRef": {"workload": {"workloadName": "w", "podGroupTemplateName": "t"}}}
    running = {"phase": "Running", "startTime": TIME, "nominatedNodeName": "n"}
    manifests = [
        namespace("space"),
        machine,
        full_pod() | {"status": running | {"containerStatuses": [{"ready": True, "restartCount": 1}]}},
        pod("old", nodeName="n", workloadRef={"name": "w1", "podGroup": "t", "podGroupReplicaKey": "r"}),
        made("v1", "Service", "s", spec={"selector": {"a": "b"}, "ports": [{"port": 80}]}),
        made("v1", "Event", "e", involvedObject={"kind": "Pod", "name": "p"}, reason="R", lastTimestamp=TIME),
        priority_class("high", 9, preemptionPolicy="Never", globalDefault=False),
        workload("w1", "v1alpha1", podGroups=[{"name": "t", "policy": gang_of(2)}]),
        workload("w2", "v1alpha2", podGroupTemplates=[template | {"disruptionMode": "PodGroup"}]),
        workload(
            "w",
            podGroupTemplates=[template | {"disruptionMode": {"all": {}}}],
            controllerRef={"kind": "K", "name": "n"},
        ),
        workload(
            "w3",
            "v1alpha3",
            compositePodGroupTemplates=[
                {"name": "c", "priority": 1, "schedulingPolicy": groups, "podGroupTemplates": [template]}
            ],
        ),
        pod_group(
            "g",
            2,
            topology="rack",
            parentCompositePodGroupName="c",
            annotations={"muster/permit-timeout": "5s"},
            **link,
        ),
        pod_group("g2", 2, disruptionMode="PodGroup", **old_link)
        | {"apiVersion": "scheduling.k8s.io/v1alpha2"},
        made(
            "scheduling.k8s.io/v1alpha3",
            "CompositePodGroup",
            "c",
            spec={"schedulingPolicy": groups, **link, **constraints},
        ),
        made("scheduling.x-k8s.io/v1alpha1", "PodGroup", "co", spec=dialect),
        made("scheduling.volcano.sh/v1beta1", "PodGroup", "vc", spec=dialect),
        made("scheduling.run.ai/v2alpha2", "PodGroup", "kai", spec=dialect),
        made(
            "cortex.cloud/v1alpha1",
            "PodGroupSet",
            "set",
            spec={"podGroups": [{"name": "a", "spec": {"replicas": 2, "podSpec": pod("p")["spec"]}}]},
            status={"placements": [{"podName": "p", "nodeName": "n"}]},
        ),
        budget("b", {"a": "b"}, minAvailable="50%"),
        job(
            "j",
            parallelism=2,
            completions=2,
            completionMode="Indexed",
            activeDeadlineSeconds=5,
            ttlSecondsAfterFinished=1,
            scheduling={"schedulingPolicy": gang_of(2)},
        )
        | {
            "status": {
                "startTime": TIME,
                "succeeded": 1,
                "failed": 1,
                "completedIndexes": "0",
                "countedPods": "0-1",
            }
        },
        made("coordination.k8s.io/v1", "Lease", "l", spec={"holderIdentity": "h", "renewTime": TIME}),
    ]
    return [
        item | {"status": item.get("status", {}) | {"conditions": [CONDITION]}}
        if resource_of(item).has_status
        else item
        for item in manifests
    ]
