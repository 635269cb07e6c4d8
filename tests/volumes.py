"""Manifest builders for volumes, their claims and their classes."""

SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}} | fields


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return storage("StorageClass", name, **fields)


def csi_node(name, limits):
    """`limits` has how many volumes each driver can attach, or None."""
    drivers = [
        {"name": driver, "nodeID": name} | ({} if count is None else {"allocatable": {"count": count}})
        for driver, count in limits.items()
    ]
    return storage("CSINode", name, spec={"drivers": drivers})


def volume(name, storage_class="local", size="10Gi", *, reach=None, driver=None, **spec):
    """`reach` has the values that a node's labels must have."""
    source = {"csi": {"driver": driver, "volumeHandle": name}} if driver else {"fc": {"wwids": [name]}}
    if reach:
        term = [{"key": key, "operator": "In", "values": values} for key, values in reach.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": term}]}}
    fields = {"storageClassName": storage_class, "capacity": {"storage": size}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": fields | {"accessModes": ["ReadWriteOnce"]} | source | spec,
    }


def claim(name, storage_class=None, size="1Gi", **spec):
    fields = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": fields | ({} if storage_class is None else {"storageClassName": storage_class}) | spec,
    }


def mounts(*claims):
    """A pod's `volumes`."""
    return [
        {"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(claims)
    ]


async def claims(cluster):
    """Manifests by name."""
    return {item["metadata"]["name"]: item for item in await cluster.client.list("persistentvolumeclaims")}


async def volume_names(cluster):
    """By the name of each claim that is bound."""
    found = (await claims(cluster)).items()
    return {name: item["spec"]["volumeName"] for name, item in found if item["status"]["phase"] == "Bound"}
