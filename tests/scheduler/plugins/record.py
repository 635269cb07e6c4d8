"""Records what the real kube-scheduler decides on seeded clusters, for test_recorded_decisions.py.

`python -m tests.scheduler.plugins.record` rewrites data/rarer-rules.jsonl.gz. Its clusters lean on what the
main recording lacks: images, overhead, pod-level resources, matchFields, matchLabelKeys, host IPs,
services, empty selectors and terminating pods.
"""

import gzip
import json
import tempfile
import time
from pathlib import Path
from random import Random

import requests

from benchmarks.control_plane import ControlPlane, Program
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import BY_KIND

CLUSTERS, PROBES = 10, 30
IMAGES = {"small:latest": 30 * 2**20, "big:v1": 900 * 2**20, "registry.example:5000/huge:latest": 3 * 2**30}
REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
OVERHEAD = {"cpu": "250m", "memory": "120Mi"}


def some(random, chance, **fields):
    return fields if random.random() < chance else {}


def make_node(random, name):
    room = {
        "cpu": random.choice(["2", "7500m", "16"]),
        "memory": random.choice(["4Gi", "8G", "32Gi"]),
        "pods": "110",
    }
    taint = {"key": "spot", "value": "a", "effect": random.choice(["NoExecute", "PreferNoSchedule"])}
    images = [
        {"names": [image], "sizeBytes": size} for image, size in IMAGES.items() if random.random() < 0.4
    ]
    labels = {HOSTNAME: name} | some(random, 0.85, **{ZONE: random.choice(["z0", "z1", "z2"])})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": some(random, 0.2, taints=[taint]),
        "status": {"capacity": room | some(random, 0.6, **{"hugepages-2Mi": "64Mi"}), "images": images},
    }


def make_rules(random, nodes):
    def selector():
        return random.choice([{}, *[{"matchLabels": {"app": random.choice("ab")}}] * 3])

    def term():
        keys = some(random, 0.5, **{random.choice(["matchLabelKeys", "mismatchLabelKeys"]): ["rev"]})
        return {"topologyKey": random.choice([ZONE, HOSTNAME]), "labelSelector": selector()} | keys

    def pod_rules():
        required = some(random, 0.12, **{REQUIRED: [term() for _ in range(random.randint(1, 2))]})
        return required | some(
            random, 0.2, **{PREFERRED: [{"weight": random.randint(1, 100), "podAffinityTerm": term()}]}
        )

    def named():
        operators = random.choices(["In", "In", "NotIn"], k=random.randint(1, 2))
        return {
            "matchFields": [
                {"key": "metadata.name", "operator": op, "values": [random.choice(nodes)]} for op in operators
            ]
        }

    spread = [
        {"maxSkew": random.randint(1, 2), "topologyKey": key, "labelSelector": selector()}
        | {"whenUnsatisfiable": random.choice(["DoNotSchedule", "ScheduleAnyway"])}
        | some(random, 0.5, matchLabelKeys=["rev"])
        for key in random.sample([ZONE, HOSTNAME], random.randint(1, 2))
    ]
    by_name = {REQUIRED: {"nodeSelectorTerms": [named() for _ in range(random.randint(1, 3))]}}
    affinity = {"podAffinity": pod_rules(), "podAntiAffinity": pod_rules()} | some(
        random, 0.2, nodeAffinity=by_name
    )
    return {"affinity": affinity} | some(random, 0.3, topologySpreadConstraints=spread)


def make_pod(random, name, nodes):
    def container(index):
        requests = some(random, 0.6, cpu=random.choice(["0", "100m", "1"])) | some(
            random, 0.6, memory=random.choice(["0", "1Gi"])
        )
        port = {
            "containerPort": 80,
            "hostPort": 80 + index,
            "hostIP": random.choice(["", "10.0.0.1", "10.0.0.2"]),
        }
        limits = some(random, 0.15 * ("cpu" in requests), **{"hugepages-2Mi": "40Mi"})
        image = random.choice(["small", "big:v1", "registry.example:5000/huge", "absent"])
        resources = {"requests": requests, "limits": limits}
        return {"name": f"c{index}", "image": image, "resources": resources} | some(random, 0.2, ports=[port])

    pod_level = random.choice(
        [{"requests": {"cpu": "3"}}, {"limits": {"memory": "3Gi"}}, {"limits": {"cpu": "4"}}]
    )
    spec = {"containers": [container(index) for index in range(random.randint(1, 2))]} | make_rules(
        random, nodes
    )
    spec |= some(random, 0.2, initContainers=[container(2) | some(random, 0.5, restartPolicy="Always")])
    spec |= some(random, 0.2, runtimeClassName="sandbox", overhead=OVERHEAD) | some(
        random, 0.25, resources=pod_level
    )
    spec |= some(random, 0.3, tolerations=[{"key": "spot", "operator": "Exists"}])
    labels = {"app": random.choice("ab")} | some(random, 0.7, rev=random.choice("12"))
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": spec,
    }


class Recorder:
    def __init__(self, plane, directory):
        self.http, self.url = requests.Session(), plane.url
        authority = directory / "ca.crt"
        authority.write_bytes(plane._authority.certificate)
        self.http.verify, self.http.trust_env = str(authority), False
        self.http.headers["Authorization"] = f"Bearer {plane.token}"
        flags = [
            f"--kubeconfig={plane.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "-v=10",
            "--logging-format=json",
        ]
        self.scheduler = Program("kube-scheduler", directory, flags)
        self.log = self.scheduler.log.open()
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"}}
        runtime |= {"handler": "sandbox", "overhead": {"podFixed": OVERHEAD}}
        self.http.post(f"{self.url}/apis/node.k8s.io/v1/runtimeclasses", json=runtime).raise_for_status()

    def address(self, manifest, named=True):
        resource = BY_KIND["v1", manifest["kind"]]
        path = f"{self.url}/api/v1/{'namespaces/default/' * resource.namespaced}{resource.plural}"
        return f"{path}/{manifest['metadata']['name']}" if named else path

    def create(self, manifest):
        return self.http.post(self.address(manifest, named=False), json=manifest).ok

    def delete(self, manifest, grace_s=0):
        self.http.delete(self.address(manifest), params={"gracePeriodSeconds": grace_s}).raise_for_status()

    def probe(self, pod):
        for _ in range(3000):
            stored = self.http.get(self.address(pod)).json()
            if stored["status"].get("conditions"):
                break
            time.sleep(0.02)
        self.delete(pod)
        time.sleep(0.15)
        scores, totals = {}, {}
        for line in map(
            json.loads,
            (line for line in self.log.readlines() if "node" in line and "core" in line and line[0] == "{"),
        ):
            if line.get("pod") == {"name": pod["metadata"]["name"], "namespace": "default"}:
                if line["msg"] == "Plugin scored node for pod":
                    scores.setdefault(line["plugin"], {})[line["node"]] = line["score"]
                elif line["msg"] == "Calculated node's final score for pod":
                    totals[line["node"]] = line["score"]
        if "nodeName" not in stored["spec"]:
            return {
                "pod": pod,
                "feasible": [],
                "best": [],
                "message": stored["status"]["conditions"][0]["message"],
            }
        totals = totals or {stored["spec"]["nodeName"]: 0}
        best = [node for node, total in totals.items() if total == max(totals.values())]
        return {"pod": pod, "feasible": sorted(totals), "best": sorted(best), "scores": scores}

    def cluster(self, seed):
        random = Random(seed)
        nodes = [f"node-{seed}-{index}" for index in range(random.randint(4, 8))]
        objects = [make_node(random, name) for name in nodes]
        for key, value in random.sample([("app", "a"), ("app", "b"), ("rev", "1")], random.randint(0, 2)):
            spec = {"selector": {key: value}, "ports": [{"port": 80}]}
            objects.append(
                {"apiVersion": "v1", "kind": "Service", "metadata": {"name": key + value}, "spec": spec}
            )
        for index in range(random.randint(3, 12)):
            objects.append(make_pod(random, f"bound-{seed}-{index}", nodes))
            objects[-1]["spec"]["nodeName"] = random.choice(nodes)
        objects = [manifest for manifest in objects if self.create(manifest)]
        for manifest in objects:
            if manifest["kind"] == "Pod" and random.random() < 0.2:
                self.delete(manifest, grace_s=3600)
                manifest["metadata"]["deletionTimestamp"] = "2026-01-01T01:00:00Z"
        time.sleep(2)
        pods = (make_pod(random, f"probe-{seed}-{index}", nodes) for index in range(PROBES))
        probes = [self.probe(pod) for pod in pods if self.create(pod)]
        for manifest in reversed(objects):
            self.delete(manifest)
        return {"objects": objects, "probes": probes}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch)) as plane:
        recorder = Recorder(plane, Path(scratch))
        try:
            lines = [json.dumps(recorder.cluster(seed)) + "\n" for seed in range(CLUSTERS)]
        finally:
            recorder.scheduler.stop()
    (Path(__file__).parent / "data" / "rarer-rules.jsonl.gz").write_bytes(
        gzip.compress("".join(lines).encode(), mtime=0)
    )
