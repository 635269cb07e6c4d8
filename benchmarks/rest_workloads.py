"""The workloads that are sent through REST, one object a request. Each is a function of --scale."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from muster.kube.rest import JSON, MERGE, STRATEGIC_MERGE
from muster_core.model.devices.published import NodeDevices, device_class, resource_slice
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time
from muster_core.model.volumes import BIND_COMPLETED

MEASURED = "measured"  # the namespace of the pods that are timed
CHURN_INTERVAL_S = 0.1

_DRIVER = "disk.example.com"
_GPU_DRIVER = "gpu.example.com"
_APP_REPLICAS = 10
_APP_PODS_A_NODE = 4


class Request(NamedTuple):
    method: str
    path: str
    body: Manifest
    content_type: str = JSON


@dataclass(frozen=True)
class RestWorkload:
    setup: list[Manifest]  # not timed
    measured: list[Manifest]  # timed until the last of these pods is bound
    churn: Iterator[Sequence[Request]] | None = None  # one item each CHURN_INTERVAL_S, all the while


def plain(scale: float) -> RestWorkload:
    pods = [_pod(f"plain-{index}", MEASURED, 100) for index in range(_scaled(10_000, scale))]
    return RestWorkload(_cluster(_scaled(5000, scale), cpus=4), pods)


def apps(scale: float) -> RestWorkload:
    count = _scaled(1000, scale)
    pods = [
        _pod(f"app-{app}-{replica}", MEASURED, 100, {"app": f"app-{app}"}, affinity=_apart(f"app-{app}"))
        for app in range(count)
        for replica in range(3)
    ]
    return RestWorkload(_cluster(max(count, 3), cpus=4), pods)


def preemption(scale: float) -> RestWorkload:
    nodes = 2 * _scaled(500, scale)
    urgent = _object("scheduling.k8s.io/v1", "PriorityClass", "urgent", "", value=10)
    victims = [
        _pod(f"low-{index}", "default", 900, nodeName=f"node-{index % nodes}") for index in range(4 * nodes)
    ]
    pods = [
        _pod(f"urgent-{index}", MEASURED, 3000, priorityClassName="urgent") for index in range(nodes // 2)
    ]
    return RestWorkload([*_cluster(nodes, cpus=4), urgent, *victims], pods)


def volumes(scale: float) -> RestWorkload:
    """As scheduler_perf's SchedulingCSIPVs, on nodes with attach limits. Each volume lies in one zone."""
    nodes, names = max(_scaled(1000, scale), 3), [f"data-{index}" for index in range(_scaled(5000, scale))]
    setup = _cluster(nodes, cpus=4)
    for index in range(nodes):
        driver = {"name": _DRIVER, "nodeID": f"node-{index}", "allocatable": {"count": 39}}
        setup.append(_object("storage.k8s.io/v1", "CSINode", f"node-{index}", "", spec={"drivers": [driver]}))
    setup += [_volume(name, "abc"[index % 3]) for index, name in enumerate(names)]
    setup += map(_bound_claim, names)
    pods = [
        _pod(name, MEASURED, 100, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])
        for name in names
    ]
    return RestWorkload(setup, pods)


def devices(scale: float) -> RestWorkload:
    """As scheduler_perf's SchedulingWithResourceClaimTemplate. Each node has eight GPUs of two models."""
    nodes, version = max(_scaled(1000, scale), 3), "resource.k8s.io/v1"
    setup = [*_cluster(nodes, cpus=4), device_class(_GPU_DRIVER)]
    for index in range(nodes):
        model = "l4" if index % 4 == 3 else "h100"
        setup.append(
            resource_slice(f"node-{index}", NodeDevices(_GPU_DRIVER, 8, attributes={"model": model}))
        )
    selector = {"cel": {"expression": f'device.attributes["{_GPU_DRIVER}"].model == "h100"'}}
    request = {"name": "gpu", "exactly": {"deviceClassName": _GPU_DRIVER, "selectors": [selector]}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    setup.append(_object(version, "ResourceClaimTemplate", "gpu", MEASURED, spec=spec))
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    pods = [
        _pod(f"gpu-{index}", MEASURED, 100, resourceClaims=claims) for index in range(_scaled(5000, scale))
    ]
    return RestWorkload(setup, pods)


def empty_day(scale: float) -> RestWorkload:
    """Gangs of four, in 50 sizes of pod. They take about a third of what `real_day` leaves free."""
    nodes = max(_scaled(5000, scale), _APP_REPLICAS)
    gangs = [_gang(f"fits-{index}", MEASURED, 4, 200 + 5 * (index % 50)) for index in range(nodes * 2 // 5)]
    return RestWorkload(_cluster(nodes, cpus=16), list(itertools.chain(*gangs)))


def real_day(scale: float) -> RestWorkload:
    """The same gangs, while apps hold 90% of each node's CPUs and larger gangs wait for room."""
    empty = empty_day(scale)
    nodes = sum(manifest["kind"] == "Node" for manifest in empty.setup)
    app_count = nodes * _APP_PODS_A_NODE // _APP_REPLICAS
    setup = [*empty.setup, _object("v1", "Namespace", "apps", ""), _object("v1", "Namespace", "waiting", "")]
    setup += [_service(f"app-{app}") for app in range(app_count)]
    setup += [_budget(f"app-{app}") for app in range(app_count)]
    for index in range(app_count * _APP_REPLICAS):
        setup.append(_app_pod(index, 0, nodeName=f"node-{index % nodes}"))
    for index in range(_scaled(500, scale)):
        setup += _gang(f"waits-{index}", "waiting", 4 + index % 13, 9000 + 10 * index)
    return RestWorkload(setup, empty.measured, _churn(nodes, app_count * _APP_REPLICAS))


def _churn(nodes: int, app_pods: int) -> Iterator[Sequence[Request]]:
    """Each time, a node reports its status or gets a label, and an app's pod ends and is replaced."""
    for tick in itertools.count():
        path = f"/api/v1/nodes/node-{tick * 7 % nodes}"
        if tick % 2:
            update = Request("PATCH", path, {"metadata": {"labels": {"probe": str(tick)}}}, MERGE)
        else:
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(tick)}
            update = Request("PATCH", f"{path}/status", {"status": {"conditions": [ready]}}, STRATEGIC_MERGE)
        generation, turn = divmod(tick, app_pods)
        index = turn * _APP_REPLICAS % app_pods + turn * _APP_REPLICAS // app_pods  # every app in turn
        pods, ending = "/api/v1/namespaces/apps/pods", _app_pod(index, generation)["metadata"]["name"]
        yield (
            update,
            Request("DELETE", f"{pods}/{ending}", {"gracePeriodSeconds": 0}),
            Request("POST", pods, _app_pod(index, generation + 1)),
        )


def _scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def _object(api_version: str, kind: str, name: str, namespace: str, **fields: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _cluster(count: int, cpus: int) -> list[Manifest]:
    room = {"cpu": str(cpus), "memory": f"{8 * cpus}Gi", "pods": "110"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    nodes = [_object("v1", "Node", f"node-{index}", "", status=status) for index in range(count)]
    for index, node in enumerate(nodes):
        node["metadata"]["labels"] = {HOSTNAME: f"node-{index}", ZONE: "abc"[index % 3]}
    return [_object("v1", "Namespace", MEASURED, ""), *nodes]


def _pod(
    name: str, namespace: str, millicpus: int, labels: dict[str, str] | None = None, **spec: Any
) -> Manifest:
    size = {"cpu": f"{millicpus}m", "memory": "500Mi"}
    container = {
        "name": "pause",
        "image": "pause:3.10",
        "ports": [{"containerPort": 80}],
        "resources": {"requests": size, "limits": size},
    }
    # There is no kubelet to end a victim's grace period.
    spec |= {"containers": [container], "terminationGracePeriodSeconds": 0}
    pod = _object("v1", "Pod", name, namespace, spec=spec)
    if labels:
        pod["metadata"]["labels"] = labels
    return pod


def _gang(name: str, namespace: str, size: int, millicpus: int) -> list[Manifest]:
    spec = {"schedulingPolicy": {"gang": {"minCount": size}}}
    member_of = {"podGroupName": name}
    return [
        _object("scheduling.k8s.io/v1beta1", "PodGroup", name, namespace, spec=spec),
        *(_pod(f"{name}-{index}", namespace, millicpus, schedulingGroup=member_of) for index in range(size)),
    ]


def _apart(app: str) -> Manifest:
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def _app_pod(index: int, generation: int, **spec: Any) -> Manifest:
    """Half of the apps keep their pods on different nodes, and half spread them over the zones."""
    number, replica = divmod(index, _APP_REPLICAS)
    app = f"app-{number}"
    if number % 2:
        spec["affinity"] = _apart(app)
    else:
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": {"app": app}}}]
    return _pod(f"{app}-{replica}-{generation}", "apps", 3600, {"app": app}, **spec)


def _volume(name: str, zone: str) -> Manifest:
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": _DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": MEASURED, "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return _object("v1", "PersistentVolume", name, "", spec=spec)


def _bound_claim(name: str) -> Manifest:
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": name,
    }
    claim = _object("v1", "PersistentVolumeClaim", name, MEASURED, spec=spec)
    claim["metadata"]["annotations"] = {BIND_COMPLETED: "yes"}
    return claim


def _service(app: str) -> Manifest:
    return _object("v1", "Service", app, "apps", spec={"selector": {"app": app}, "ports": [{"port": 80}]})


def _budget(app: str) -> Manifest:
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
    return _object("policy/v1", "PodDisruptionBudget", app, "apps", spec=spec)
