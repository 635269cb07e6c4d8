"""A gang of two pods in each dialect that the release knows."""

KUEUE = "kueue.x-k8s.io"
GANG = {"gang": {"minCount": 2}}


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pod_spec(resource, priority, amount=1):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {resource: amount}}}
    return {"containers": [container], "priority": priority}


def pod(name, spec, **metadata):
    return manifest("v1", "Pod", name, spec=spec) | {"metadata": {"name": name, **metadata}}


def pair(name, spec, **metadata):
    return [pod(f"{name}-{index}", spec, **metadata) for index in range(2)]


def native(name, spec, version="v1beta1", **group):
    return [
        manifest(f"scheduling.k8s.io/{version}", "PodGroup", name, spec={"schedulingPolicy": GANG, **group}),
        *pair(name, spec | {"schedulingGroup": {"podGroupName": name}}),
    ]


def workload_ref(name, spec):
    groups = [{"name": "workers", "policy": GANG}]
    reference = {"name": name, "podGroup": "workers", "podGroupReplicaKey": "a"}
    return [
        manifest("scheduling.k8s.io/v1alpha1", "Workload", name, spec={"podGroups": groups}),
        *pair(name, spec | {"workloadRef": reference}),
    ]


def coscheduling(name, spec):
    return [
        manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": 2}),
        *pair(name, spec, labels={"scheduling.x-k8s.io/pod-group": name}),
    ]


def volcano(name, spec):
    return [
        manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec={"minMember": 2}),
        *pair(name, spec, annotations={"scheduling.k8s.io/group-name": name}),
    ]


def kueue(name, spec):
    labels, annotations = {f"{KUEUE}/pod-group-name": name}, {f"{KUEUE}/pod-group-total-count": "2"}
    return pair(name, spec, labels=labels, annotations=annotations)


def composite(name, spec):
    parent = {
        "schedulingPolicy": {"gang": {"minGroupCount": 1}},
        "workloadRef": {"workloadName": name, "templateName": "all"},
    }
    child = {
        "parentCompositePodGroupName": name,
        "workloadRef": {"workloadName": name, "templateName": "part"},
    }
    return [
        manifest("scheduling.k8s.io/v1alpha3", "CompositePodGroup", name, spec=parent),
        *native(f"{name}-part", spec, "v1alpha3", **child),
    ]


def pod_group_set(name, spec):
    groups = [{"name": "workers", "spec": {"replicas": 2, "podSpec": spec}}]
    return [manifest("cortex.cloud/v1alpha1", "PodGroupSet", name, spec={"podGroups": groups})]


def job(name, spec):
    counts = {"parallelism": 2, "completions": 2, "completionMode": "Indexed"}
    template = {"spec": spec | {"restartPolicy": "Never"}}
    scheduling = {"schedulingPolicy": {"gang": {}}}
    return [manifest("batch/v1", "Job", name, spec=counts | {"scheduling": scheduling, "template": template})]


DIALECTS = {
    "v1beta1": native,
    "v1alpha3": lambda name, spec: native(name, spec, "v1alpha3"),
    "v1alpha2": lambda name, spec: native(name, spec, "v1alpha2"),
    "v1alpha1": workload_ref,
    "coscheduling": coscheduling,
    "volcano": volcano,
    "kueue": kueue,
    "composite": composite,
    "set": pod_group_set,
    "job": job,
}


def every_dialect(prefix, spec):
    return [item for dialect, make in DIALECTS.items() for item in make(f"{prefix}-{dialect}", spec)]
