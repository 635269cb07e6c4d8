"""Random nodes and pod templates, drawn from so few labels and amounts that they collide."""

from typing import Any

from muster.fuzz.dice import Dice
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest

GPU = "nvidia.com/gpu"
BLOCK = "cortex/topology-block"
RACK = "cortex/topology-rack"
APPS = ("a", "b", "c")
NAMESPACES = ("default", "team")
TAINT = {"key": "dedicated", "value": "x", "effect": "NoSchedule"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def random_node(dice: Dice, name: str) -> Manifest:
    # Rack and block names repeat across zones, where they mean different racks and blocks.
    labels = {
        HOSTNAME: name,
        ZONE: dice.one_of("z0", "z0", "z1"),
        BLOCK: dice.one_of("b0", "b0", "b0", "b1"),
        RACK: dice.one_of("r0", "r1"),
        "disk": dice.one_of("ssd", "hdd"),
        "generation": str(dice.randint(1, 3)),
    }
    if dice.uses("missing labels", 0.25):
        del labels[dice.one_of(ZONE, BLOCK, RACK, "disk")]
    room = {
        "cpu": dice.one_of("4", "8", "8", "16"),
        "memory": dice.one_of("16Gi", "32Gi"),
        "pods": "3" if dice.uses("few pods", 0.3) else "110",
        GPU: dice.one_of("1", "2", "2", "4"),
    }
    taints = [TAINT | {"effect": dice.one_of("NoSchedule", "PreferNoSchedule")}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints} if dice.uses("taints", 0.3) else {},
        "status": {"capacity": room, "allocatable": dict(room)},
    }


def random_template(dice: Dice, nodes: list[str]) -> Manifest:
    """A pod's metadata and spec, without a name, a group or a priority."""
    app = dice.choice(APPS)
    annotations = {}
    if dice.chance(0.55):
        annotations["muster/run-for"] = runtime = f"{dice.one_of(1, 3, 8, 15, 30)}s"
        if dice.uses("known runtimes", 0.7):
            annotations["muster/expected-runtime"] = runtime
    if dice.uses("slow stops", 0.5):
        annotations["muster/stop-takes"] = f"{dice.one_of(1, 4, 12, 25)}s"
    spec = _demands(dice) | _node_rules(dice, nodes)
    affinity = spec.pop("affinity", {}) | _pod_affinity(dice, app)
    if affinity:
        spec["affinity"] = affinity
    if dice.uses("spreading", 0.35):
        keys = dice.some_of([HOSTNAME, ZONE, RACK], 2)
        spec["topologySpreadConstraints"] = [_spreading(dice, app, key) for key in keys]
    if dice.uses("deadlines", 0.2):
        spec["activeDeadlineSeconds"] = dice.one_of(5, 20, 40)
    return {"metadata": {"labels": {"app": app}, "annotations": annotations}, "spec": spec}


def container(name: str, amounts: dict[str, str]) -> Manifest:
    limits = {GPU: amounts[GPU]} if GPU in amounts else {}
    return {"name": name, "image": "worker", "resources": {"requests": amounts, "limits": limits}}


def _demands(dice: Dice) -> Manifest:
    amounts = {GPU: dice.one_of("1", "1", "1", "2")} if dice.chance(0.85) else {}
    if not amounts or dice.uses("cpu", 0.7):
        amounts |= {
            "cpu": dice.one_of("500m", "1", "2", "3", "5"),
            "memory": dice.one_of("1Gi", "6G", "12Gi"),
        }
    spec: Manifest = {"containers": [container("main", amounts)]}
    if dice.uses("host ports", 0.3):
        port: Manifest = {"containerPort": 80, "hostPort": dice.one_of(8000, 8001)}
        variants: list[Manifest] = [{}, {}, {"protocol": "UDP"}, {"hostIP": "127.0.0.2"}]
        spec["containers"][0]["ports"] = [port | dice.choice(variants)]
    if dice.uses("effective requests", 0.4):
        sidecar = container("sidecar", {"cpu": "1"}) | {"restartPolicy": "Always"}
        spec["initContainers"] = dice.some_of([sidecar, container("setup", {"cpu": "3"})], 2)
        if dice.chance(0.3):
            spec["overhead"] = {"cpu": "250m"}
        if dice.chance(0.2):
            spec["resources"] = {"requests": {"cpu": "7"}}
    return spec


def _node_rules(dice: Dice, nodes: list[str]) -> Manifest:
    spec: Manifest = {}
    if dice.uses("node selectors", 0.25):
        spec["nodeSelector"] = dice.one_of({"disk": "ssd"}, {ZONE: "z0"})
    if dice.uses("node affinity", 0.3):
        terms: list[Manifest] = [
            {"matchExpressions": [{"key": "disk", "operator": "NotIn", "values": ["hdd"]}]},
            {"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["1"]}]},
            {"matchExpressions": [{"key": RACK, "operator": dice.one_of("Exists", "DoesNotExist")}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [dice.choice(nodes)]}]},
        ]
        required: Manifest = {_REQUIRED: {"nodeSelectorTerms": dice.some_of(terms, 2)}}
        preferred: Manifest = {_PREFERRED: [{"weight": 50, "preference": dice.choice(terms[:3])}]}
        spec["affinity"] = {"nodeAffinity": dice.one_of(required, required, preferred)}
    tolerations: list[Manifest] = []
    if dice.uses("taints", 0.5):
        tolerations.append(dice.one_of(TAINT, {"key": TAINT["key"], "operator": "Exists"}))
    if dice.uses("tolerate loss", 0.3):
        lost = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
        tolerations.append(lost | {"tolerationSeconds": dice.one_of(0, 5, 1000)})
    return spec | ({"tolerations": tolerations} if tolerations else {})


def _selector(dice: Dice, app: str) -> Manifest:
    if dice.chance(0.15):
        return {"matchExpressions": [{"key": "app", "operator": "In", "values": dice.some_of(APPS, 2)}]}
    return {"matchLabels": {"app": app if dice.chance(0.6) else dice.choice(APPS)}}


def _pod_affinity(dice: Dice, app: str) -> Manifest:
    found: Manifest = {}
    for kind in ("podAffinity", "podAntiAffinity"):
        if not dice.uses(kind, 0.3):
            continue
        terms: list[dict[str, Any]] = []
        for key in dice.some_of([HOSTNAME, HOSTNAME, ZONE, RACK], dice.one_of(1, 1, 2)):
            terms.append({"labelSelector": _selector(dice, app), "topologyKey": key})
            if dice.uses("namespaces", 0.4):
                terms[-1]["namespaceSelector"] = dice.one_of({}, {"matchLabels": {"tier": "gold"}})
        soft = {_PREFERRED: [{"weight": 30, "podAffinityTerm": terms[0]}]}
        found[kind] = soft if dice.chance(0.15) else {_REQUIRED: terms}
    return found


def _spreading(dice: Dice, app: str, key: str) -> Manifest:
    rule: Manifest = {
        "topologyKey": key,
        "maxSkew": dice.one_of(1, 1, 2),
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": _selector(dice, app),
    }
    options: list[Manifest] = [
        {"minDomains": 3},
        {"nodeAffinityPolicy": "Ignore"},
        {"nodeTaintsPolicy": "Honor"},
        {"whenUnsatisfiable": "ScheduleAnyway"},
    ]
    return rule | (dice.choice(options) if dice.chance(0.4) else {})
