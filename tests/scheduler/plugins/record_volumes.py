"""`python -m tests.scheduler.plugins.record_volumes` rewrites data/volumes.jsonl.gz: see recorder.py."""

from muster_core.model.node import HOSTNAME, ZONE
from tests.scheduler.plugins.record import some
from tests.scheduler.plugins.recorder import record, uid_of
from tests.support import node, pod
from tests.volumes import SELECTED_NODE, claim, csi_node, mounts, storage, storage_class, volume

CLUSTERS, PROBES = 20, 40
ZONES = ["z0", "z1", "z2"]
OLD_ZONE, REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
DRIVERS = ["block.example.com", "pool.example.com"]
SIZES = ["1Gi", "5G", "10Gi", "40Gi"]
MODES = [["ReadWriteOnce"]] * 4 + [["ReadWriteMany"], ["ReadWriteOnce", "ReadOnlyMany"], ["ReadWriteOncePod"]]
DELETING = {"deletionTimestamp": "2026-01-01T01:00:00Z", "finalizers": ["example.com/keep"]}


class Cluster:
    def __init__(self, random):
        self.random = random
        self.nodes = [f"n{index}" for index in range(random.randint(3, 7))]
        self.objects, self.claims, self.count = [], [], 0
        for name in self.nodes:
            self.add_node(name)
        self.add_classes()
        for _ in range(random.randint(2, 12)):
            self.objects.append(self.volume(random.choice(["local", "local", "zonal"])))
        for _ in range(random.randint(3, 9)):
            self.add_pod(self.objects, nodeName=random.choice(self.nodes))
        self.probes = []
        for _ in range(PROBES):
            self.add_pod(self.probes)

    def name(self, stem):
        self.count += 1
        return f"{stem}-{self.count}"

    def some(self, chance, **fields):
        return some(self.random, chance, **fields)

    def add_node(self, name):
        random = self.random
        labels = self.some(0.85, **{ZONE: random.choice(ZONES)}) | self.some(0.3, **{REGION: "r0"})
        self.objects.append(node(name, random.choice([0, 8, 8, 8, 8]), labels=labels))
        if random.random() < 0.8:
            limits = {driver: random.choice([None, 0, 1, 2, 3]) for driver in DRIVERS[: random.randint(1, 2)]}
            self.objects.append(csi_node(name, limits))
        if random.random() < 0.3:
            attached = self.volume("zonal")
            spec = {"attacher": DRIVERS[0], "nodeName": name}
            spec["source"] = {"persistentVolumeName": attached["metadata"]["name"]}
            self.objects += [attached, storage("VolumeAttachment", self.name("attachment"), spec=spec)]

    def add_classes(self):
        random = self.random
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": random.sample(ZONES, 2)}]}]
        self.objects += [
            storage_class("local"),
            storage_class("zonal", DRIVERS[0], **self.some(0.7, allowedTopologies=zones)),
            storage_class("pool", DRIVERS[1]),
            storage_class("at-once", DRIVERS[0], volumeBindingMode="Immediate"),
            storage("CSIDriver", DRIVERS[1], spec={"storageCapacity": random.random() < 0.85}),
        ]
        for _ in range(random.randint(1, 5)):
            where = random.choice([{ZONE: random.choice(ZONES)}, {HOSTNAME: random.choice(self.nodes)}])
            fields = self.some(0.9, nodeTopology={"matchLabels": where})
            fields |= self.some(0.9, capacity=random.choice(SIZES))
            fields |= self.some(0.3, maximumVolumeSize=random.choice(SIZES))
            kind = random.choice(["pool"] * 4 + ["zonal"])
            self.objects.append(
                storage("CSIStorageCapacity", self.name("room"), storageClassName=kind, **fields)
            )

    def volume(self, kind):
        random = self.random
        reach = random.choice(
            [None, {ZONE: random.sample(ZONES, random.randint(1, 2))}]
            + [{HOSTNAME: random.sample(self.nodes, random.choice([1, 1, 2]))}]
            * (4 if kind == "local" else 1)
        )
        driver = random.choice([None, *DRIVERS]) if kind == "local" else DRIVERS[0]
        made = volume(self.name("pv"), kind, random.choice(SIZES), reach=reach, driver=driver)
        made["spec"] |= {"accessModes": random.choice(MODES)} | self.some(0.1, volumeMode="Block")
        zones = "__".join(random.sample(ZONES, random.randint(1, 2)))
        labels = self.some(0.3, **{random.choice([ZONE, ZONE, OLD_ZONE]): zones})
        made["metadata"]["labels"] = labels | self.some(0.08, **{REGION: "r0"}) | self.some(0.4, tier="fast")
        made["metadata"] |= self.some(0.05, **DELETING)
        made["status"] = {"phase": random.choice(["Available"] * 9 + ["Released"])}
        return made

    def add_claim(self, name, **metadata):
        random = self.random
        kind = random.choice(["local", "local", "zonal", "zonal", "pool", "pool"])
        made = claim(name, kind, random.choice(SIZES[:3]), accessModes=random.choice(MODES))
        made["metadata"] |= metadata | self.some(0.02, **DELETING)
        self.objects.append(made)
        state = random.choices(["bound", "waits", "selected", "named", "odd"], [8, 9, 1, 1, 1])[0]
        if state in ("bound", "named"):
            backing = self.volume(kind)
            reference = {"namespace": "default", "name": name}
            backing["spec"]["claimRef"] = reference | self.some(
                1 if state == "bound" else 0.5, uid=uid_of("PersistentVolumeClaim", name)
            )
            if random.random() < 0.96:
                self.objects.append(backing)
            if state == "bound":
                made["spec"]["volumeName"] = backing["metadata"]["name"]
                made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
                made["status"] = {"phase": random.choice(["Bound"] * 30 + ["Lost"])}
        elif state == "selected":
            made["metadata"]["annotations"] = {SELECTED_NODE: random.choice(self.nodes)}
        elif state == "odd":
            odd = [{"storageClassName": kind} for kind in ("at-once", "absent", "")] + [
                {"volumeName": "later"}
            ]
            made["spec"] |= random.choice(odd)
        else:
            made["spec"] |= self.some(0.2, selector={"matchLabels": {"tier": "fast"}})
            made["spec"] |= self.some(0.1, volumeMode="Block")

    def add_pod(self, into, **spec):
        random, name, volumes = self.random, self.name("pod"), []
        made = pod(name, random.choice([0, 0, 1]), **spec)
        into.append(made)
        for index in range(random.choice([1, 1, 1, 2, 2, 3])):
            how = random.choices(["own", "shared", "ephemeral", "absent", "disk"], [20, 8, 4, 0.5, 3])[0]
            if how == "ephemeral":
                volumes.append({"ephemeral": {"volumeClaimTemplate": {"spec": claim("", "pool")["spec"]}}})
                owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid_of("Pod", name)}
                if random.random() < 0.9:
                    owners = self.some(0.9, ownerReferences=[owner | {"controller": True}])
                    self.add_claim(f"{name}-v{index}", **owners)
            elif how == "disk":
                volumes.append(self.disk())
            elif how == "absent":
                volumes += mounts("absent")
            elif how == "shared" and self.claims:
                volumes += mounts(random.choice(self.claims[:8]))
            else:
                self.claims.append(self.name("pvc"))
                self.add_claim(self.claims[-1])
                volumes += mounts(self.claims[-1])
        # kube-scheduler wants two volumes for an unbound claim that a pod names twice. Muster wants one.
        made["spec"]["volumes"] = [
            item | {"name": f"v{index}"}
            for index, item in enumerate(volumes)
            if "ephemeral" in item or item not in volumes[:index]
        ]

    def disk(self):
        random = self.random
        mode = {"readOnly": random.random() < 0.5}
        iscsi = {"targetPortal": "192.0.2.1:3260", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}
        rbd = {"monitors": random.sample(["a:1", "b:1", "c:1"], random.randint(1, 2)), "image": "disk"}
        return random.choice([{"iscsi": iscsi | mode}, {"rbd": rbd | mode}])


def make_cluster(random):
    cluster = Cluster(random)
    return cluster.objects, cluster.probes


if __name__ == "__main__":
    record("volumes", make_cluster, range(CLUSTERS))
