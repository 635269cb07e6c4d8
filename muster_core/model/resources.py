"""The kinds that Muster stores, under the names that kubectl gives them."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

Manifest = dict[str, Any]

PODS = "pods"
NODES = "nodes"
NAMESPACES = "namespaces"
SERVICES = "services"
EVENTS = "events"
PRIORITY_CLASSES = "priorityclasses.scheduling.k8s.io"
WORKLOADS = "workloads.scheduling.k8s.io"
POD_GROUPS = "podgroups.scheduling.k8s.io"
COMPOSITES = "compositepodgroups.scheduling.k8s.io"
COSCHEDULING_GROUPS = "podgroups.scheduling.x-k8s.io"
VOLCANO_GROUPS = "podgroups.scheduling.volcano.sh"
KAI_GROUPS = "podgroups.scheduling.run.ai"
POD_GROUP_SETS = "podgroupsets.cortex.cloud"
BUDGETS = "poddisruptionbudgets.policy"
JOBS = "jobs.batch"
LEASES = "leases.coordination.k8s.io"
REPLICA_SETS = "replicasets.apps"
STATEFUL_SETS = "statefulsets.apps"
REPLICATION_CONTROLLERS = "replicationcontrollers"
DEPLOYMENTS = "deployments.apps"
DAEMON_SETS = "daemonsets.apps"
CONTROLLER_REVISIONS = "controllerrevisions.apps"
CRON_JOBS = "cronjobs.batch"
AUTOSCALERS = "horizontalpodautoscalers.autoscaling"
JOB_SETS = "jobsets.jobset.x-k8s.io"
LEADER_WORKER_SETS = "leaderworkersets.leaderworkerset.x-k8s.io"
PYTORCH_JOBS = "pytorchjobs.kubeflow.org"
TF_JOBS = "tfjobs.kubeflow.org"
MPI_JOBS = "mpijobs.kubeflow.org"
RAY_CLUSTERS = "rayclusters.ray.io"
RAY_JOBS = "rayjobs.ray.io"
VOLCANO_JOBS = "jobs.batch.volcano.sh"
CLUSTER_QUEUES = "clusterqueues.kueue.x-k8s.io"
LOCAL_QUEUES = "localqueues.kueue.x-k8s.io"
COHORTS = "cohorts.kueue.x-k8s.io"
RESOURCE_FLAVORS = "resourceflavors.kueue.x-k8s.io"
WORKLOAD_PRIORITY_CLASSES = "workloadpriorityclasses.kueue.x-k8s.io"
TOPOLOGIES = "topologies.kueue.x-k8s.io"
VOLCANO_QUEUES = "queues.scheduling.volcano.sh"
RESOURCE_QUOTAS = "resourcequotas"
LIMIT_RANGES = "limitranges"
CONFIG_MAPS = "configmaps"
SECRETS = "secrets"
VOLUMES = "persistentvolumes"
VOLUME_CLAIMS = "persistentvolumeclaims"
STORAGE_CLASSES = "storageclasses.storage.k8s.io"
CSI_DRIVERS = "csidrivers.storage.k8s.io"
CSI_NODES = "csinodes.storage.k8s.io"
STORAGE_CAPACITIES = "csistoragecapacities.storage.k8s.io"
VOLUME_ATTACHMENTS = "volumeattachments.storage.k8s.io"
DEVICE_CLASSES = "deviceclasses.resource.k8s.io"
RESOURCE_CLAIMS = "resourceclaims.resource.k8s.io"
CLAIM_TEMPLATES = "resourceclaimtemplates.resource.k8s.io"
RESOURCE_SLICES = "resourceslices.resource.k8s.io"
DEFINITIONS = "customresourcedefinitions.apiextensions.k8s.io"
ANY_CUSTOM = "*.*"  # in a list or a watch over gRPC: every resource that a definition adds


@dataclass(frozen=True)
class Resource:
    name: str
    kind: str
    versions: tuple[str, ...]  # objects are stored in the first
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    has_status: bool = True

    @property
    def plural(self) -> str:
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return self.name.partition(".")[2]

    def api_version(self, version: str = "") -> str:
        return f"{self.group}/{version or self.versions[0]}".lstrip("/")


# The kinds that scheduling and its experiments are about.
MODELLED = {
    resource.name: resource
    for resource in (
        Resource(NAMESPACES, "Namespace", ("v1",), namespaced=False, short_names=("ns",)),
        Resource(NODES, "Node", ("v1",), namespaced=False, short_names=("no",)),
        Resource(PODS, "Pod", ("v1",), short_names=("po",)),
        Resource(SERVICES, "Service", ("v1",), short_names=("svc",)),
        Resource(EVENTS, "Event", ("v1",), short_names=("ev",), has_status=False),
        Resource(
            PRIORITY_CLASSES,
            "PriorityClass",
            ("v1",),
            namespaced=False,
            short_names=("pc",),
            has_status=False,
        ),
        Resource(WORKLOADS, "Workload", ("v1beta1", "v1alpha3", "v1alpha2", "v1alpha1"), has_status=False),
        Resource(POD_GROUPS, "PodGroup", ("v1beta1", "v1alpha3", "v1alpha2"), short_names=("pg",)),
        Resource(COMPOSITES, "CompositePodGroup", ("v1alpha3", "v1beta1"), short_names=("cpg",)),
        Resource(COSCHEDULING_GROUPS, "PodGroup", ("v1alpha1",)),
        Resource(VOLCANO_GROUPS, "PodGroup", ("v1beta1",)),
        Resource(KAI_GROUPS, "PodGroup", ("v2alpha2",)),
        Resource(POD_GROUP_SETS, "PodGroupSet", ("v1alpha1",), short_names=("pgs",)),
        Resource(BUDGETS, "PodDisruptionBudget", ("v1",), short_names=("pdb",)),
        Resource(JOBS, "Job", ("v1",)),
        Resource(LEASES, "Lease", ("v1",), has_status=False),
    )
}

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io"


def _plain(name: str, kind: str, *short_names: str, status: bool = False, cluster: bool = False) -> Resource:
    return Resource(name, kind, ("v1",), not cluster, short_names, status)


# Kubernetes' other kinds. A row is all that one needs to be stored and served.
_ORDINARY = (
    _plain(CONFIG_MAPS, "ConfigMap", "cm"),
    _plain(SECRETS, "Secret"),
    _plain("serviceaccounts", "ServiceAccount", "sa"),
    _plain("endpoints", "Endpoints", "ep"),
    _plain("componentstatuses", "ComponentStatus", "cs", cluster=True),
    _plain("podtemplates", "PodTemplate"),
    _plain(LIMIT_RANGES, "LimitRange", "limits"),
    _plain(RESOURCE_QUOTAS, "ResourceQuota", "quota", status=True),
    _plain(VOLUME_CLAIMS, "PersistentVolumeClaim", "pvc", status=True),
    _plain(VOLUMES, "PersistentVolume", "pv", status=True, cluster=True),
    _plain(REPLICATION_CONTROLLERS, "ReplicationController", "rc", status=True),
    _plain(DAEMON_SETS, "DaemonSet", "ds", status=True),
    _plain(DEPLOYMENTS, "Deployment", "deploy", status=True),
    _plain(REPLICA_SETS, "ReplicaSet", "rs", status=True),
    _plain(STATEFUL_SETS, "StatefulSet", "sts", status=True),
    _plain(CONTROLLER_REVISIONS, "ControllerRevision"),
    _plain(CRON_JOBS, "CronJob", "cj", status=True),
    Resource(AUTOSCALERS, "HorizontalPodAutoscaler", ("v2", "v1"), short_names=("hpa",)),
    _plain(f"roles.{_RBAC}", "Role"),
    _plain(f"rolebindings.{_RBAC}", "RoleBinding"),
    _plain(f"clusterroles.{_RBAC}", "ClusterRole", cluster=True),
    _plain(f"clusterrolebindings.{_RBAC}", "ClusterRoleBinding", cluster=True),
    _plain("endpointslices.discovery.k8s.io", "EndpointSlice"),
    _plain("ingresses.networking.k8s.io", "Ingress", "ing", status=True),
    _plain("ingressclasses.networking.k8s.io", "IngressClass", cluster=True),
    _plain("networkpolicies.networking.k8s.io", "NetworkPolicy", "netpol"),
    _plain("ipaddresses.networking.k8s.io", "IPAddress", "ip", cluster=True),
    _plain("servicecidrs.networking.k8s.io", "ServiceCIDR", status=True, cluster=True),
    _plain("runtimeclasses.node.k8s.io", "RuntimeClass", cluster=True),
    _plain(STORAGE_CLASSES, "StorageClass", "sc", cluster=True),
    _plain(CSI_DRIVERS, "CSIDriver", cluster=True),
    _plain(CSI_NODES, "CSINode", cluster=True),
    _plain(STORAGE_CAPACITIES, "CSIStorageCapacity"),
    _plain(VOLUME_ATTACHMENTS, "VolumeAttachment", status=True, cluster=True),
    _plain("volumeattributesclasses.storage.k8s.io", "VolumeAttributesClass", "vac", cluster=True),
    _plain(DEVICE_CLASSES, "DeviceClass", cluster=True),
    _plain(RESOURCE_CLAIMS, "ResourceClaim", status=True),
    _plain(CLAIM_TEMPLATES, "ResourceClaimTemplate"),
    _plain(RESOURCE_SLICES, "ResourceSlice", cluster=True),
    _plain(f"mutatingwebhookconfigurations.{_ADMISSION}", "MutatingWebhookConfiguration", cluster=True),
    _plain(f"validatingwebhookconfigurations.{_ADMISSION}", "ValidatingWebhookConfiguration", cluster=True),
    _plain(
        f"validatingadmissionpolicies.{_ADMISSION}", "ValidatingAdmissionPolicy", status=True, cluster=True
    ),
    _plain(
        f"validatingadmissionpolicybindings.{_ADMISSION}", "ValidatingAdmissionPolicyBinding", cluster=True
    ),
    _plain(DEFINITIONS, "CustomResourceDefinition", "crd", "crds", status=True, cluster=True),
    _plain("apiservices.apiregistration.k8s.io", "APIService", status=True, cluster=True),
    _plain(f"flowschemas.{_FLOW_CONTROL}", "FlowSchema", status=True, cluster=True),
    _plain(
        f"prioritylevelconfigurations.{_FLOW_CONTROL}",
        "PriorityLevelConfiguration",
        status=True,
        cluster=True,
    ),
    _plain(
        "certificatesigningrequests.certificates.k8s.io",
        "CertificateSigningRequest",
        "csr",
        status=True,
        cluster=True,
    ),
)
# Other projects' workloads, for which Muster has controllers.
OPERATOR_KINDS = {
    resource.name: resource
    for resource in (
        Resource(JOB_SETS, "JobSet", ("v1alpha2",)),
        Resource(LEADER_WORKER_SETS, "LeaderWorkerSet", ("v1",), short_names=("lws",)),
        Resource(PYTORCH_JOBS, "PyTorchJob", ("v1",)),
        Resource(TF_JOBS, "TFJob", ("v1",)),
        Resource(MPI_JOBS, "MPIJob", ("v2beta1", "v1")),
        Resource(RAY_CLUSTERS, "RayCluster", ("v1", "v1alpha1")),
        Resource(RAY_JOBS, "RayJob", ("v1", "v1alpha1")),
        Resource(VOLCANO_JOBS, "Job", ("v1alpha1",), short_names=("vcjob", "vj")),
    )
}
_KUEUE = ("v1beta2", "v1beta1")
# What says who may use how much.
QUOTA_KINDS = {
    resource.name: resource
    for resource in (
        Resource(CLUSTER_QUEUES, "ClusterQueue", _KUEUE, namespaced=False, short_names=("cq",)),
        Resource(LOCAL_QUEUES, "LocalQueue", _KUEUE, short_names=("lq",)),
        Resource(COHORTS, "Cohort", _KUEUE, namespaced=False, short_names=("co",)),
        Resource(
            RESOURCE_FLAVORS,
            "ResourceFlavor",
            _KUEUE,
            namespaced=False,
            short_names=("flavor", "flavors", "rf"),
            has_status=False,
        ),
        Resource(
            WORKLOAD_PRIORITY_CLASSES,
            "WorkloadPriorityClass",
            _KUEUE,
            namespaced=False,
            short_names=("wpc",),
            has_status=False,
        ),
        Resource(TOPOLOGIES, "Topology", _KUEUE, namespaced=False, short_names=("topo",), has_status=False),
        Resource(VOLCANO_QUEUES, "Queue", ("v1beta1",), namespaced=False, short_names=("q",)),
    )
}
RESOURCES = MODELLED | {resource.name: resource for resource in _ORDINARY} | OPERATOR_KINDS | QUOTA_KINDS

# The controllers whose pods are spread by default.
POD_OWNERS = {name: RESOURCES[name] for name in (REPLICA_SETS, STATEFUL_SETS, REPLICATION_CONTROLLERS)}

BY_KIND = {
    (resource.api_version(version), resource.kind): resource
    for resource in RESOURCES.values()
    for version in resource.versions
}


def is_custom(resource: str) -> bool:
    """Whether it is a name that only a CustomResourceDefinition could give."""
    return resource not in RESOURCES and resource.count(".") > 1


def key_of(manifest: Manifest) -> str:
    """ "namespace/name", or "name" for an object outside namespaces."""
    metadata = manifest["metadata"]
    namespace = metadata.get("namespace")
    return f"{namespace}/{metadata['name']}" if namespace else str(metadata["name"])


@lru_cache(maxsize=2**17)
def shard_of(node: str, shards: int) -> int:
    """Which of `shards` node agents hosts a node."""
    return zlib.crc32(node.encode()) % shards
