"""Manifests and settings that the pairs of histories share."""

from muster_core.model.node import ZONE
from tests.support import gang, node, pod, pod_group

RACK = "cortex/topology-rack"
KUEUE = "kueue.x-k8s.io/"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PER_POD = {"featureGates": {"AtomicGangBind": False}}
ALL = {"disruptionMode": {"all": {}}}
WEB = {"app": "web"}


def nodes(*zones, gpus=1, key=ZONE):
    return [node(f"n{index}", gpus, labels={key: zone}) for index, zone in enumerate(zones)]


def near(kind, key=ZONE, **term):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": WEB}} | term]}}


def spread(**options):
    rule = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": WEB}}
    return {"labels": WEB, "topologySpreadConstraints": [rule | options]}


def composite(name, minimum, topology=None):
    manifest = pod_group(name, 1, topology=topology, schedulingPolicy={"gang": {"minGroupCount": minimum}})
    return manifest | {"apiVersion": "scheduling.k8s.io/v1alpha3", "kind": "CompositePodGroup"}


def child(name, size, **options):
    return gang(name, size, group_spec={"parentCompositePodGroupName": "job"}, **options)


def other_group(api_version, kind="PodGroup", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "g"}, "spec": spec}


def budget(**limit):
    """Covers the pods that are labelled WEB."""
    return other_group("policy/v1", "PodDisruptionBudget", selector={"matchLabels": WEB}, **limit)


def expecting(runtime):
    return {"muster/expected-runtime": runtime}


def reserved_pair(s, starts_in_s=None, **old):
    """A gang reserves n0, where the pod `old` runs, and n1, which is empty."""
    s.create(*nodes("a", "a"), pod("old", nodeName="n0", **old), *gang("g", 2))
    s.hold({"g-0": "n0", "g-1": "n1"}, reason="Reservation", starts_in_s=starts_in_s)
