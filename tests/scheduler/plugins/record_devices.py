"""Records what the real kube-scheduler decides for pods with ResourceClaims, for test_recorded_devices.py.

`python -m tests.scheduler.plugins.record_devices` rewrites data/devices.jsonl.gz and data/shares.jsonl.gz.
Shares have clusters of their own, because their feature gate selects another allocator upstream.

Three things are not generated, because 1.34.3 gets them wrong or decides them by chance:
- A slice with several shareable devices. It checks the capacity of the slice's first device, whichever
  it has chosen.
- Constraints on devices with counters. A device that a constraint turns down keeps its counters.
- A selector that fails on some devices. Whether it meets one depends on the order of a Go map.
"""

from muster_core.model.node import ZONE
from tests.devices import DRIVER, claim, device, device_class, naming, resource_slice, wish
from tests.scheduler.plugins.recorder import record, uid_of
from tests.support import node, pod

NIC, MIG, SHARED = "nic.example.com", "mig.example.com", "shared.example.com"
ATTRIBUTES, CAPACITY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'
SELECTORS = [
    f'{ATTRIBUTES}.model == "a100"',
    f'{ATTRIBUTES}.model in ["h100", "l4"]',
    f'{ATTRIBUTES}["model"].upperAscii().matches("^[AH]100$")',
    f"{ATTRIBUTES}.numa == 0 || {ATTRIBUTES}.index >= 2",
    f'{CAPACITY}.memory.compareTo(quantity("40Gi")) >= 0',
    f'{CAPACITY}.memory == quantity("81920Mi")',
    f'{CAPACITY}.memory.sub(quantity("30Gi")).isLessThan(quantity("20G"))',
    f'{ATTRIBUTES}.driverVersion.isGreaterThan(semver("550.0.0"))',
    f"{ATTRIBUTES}.driverVersion.major() == 550",
    f"has({ATTRIBUTES}.ecc) && {ATTRIBUTES}.ecc",
    f"{ATTRIBUTES}.?ecc.orValue(true)",
    f'!("ecc" in {ATTRIBUTES})',
    f'cel.bind(gpu, {ATTRIBUTES}, gpu.model != "l4" && gpu.index % 2 == 0)',
    f'["l4", "a100"].exists(model, {ATTRIBUTES}.model.startsWith(model))',
    'has(device.attributes["other.example.com"].anything) || device.driver.endsWith(".com")',
    '"other.example.com" in device.attributes && device.attributes["other.example.com"].fast',
]
ROOT = "resource.kubernetes.io/pcieRoot"
PROFILES = {"whole": 4, "half": 2, "quarter": 1}  # of a partitioned GPU's four parts
TAINT = {"key": "example.com/hot", "value": "yes", "effect": "NoSchedule"}
PROBES = 40


def some(random, chance, **fields):
    return fields if random.random() < chance else {}


def in_zone(zone):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}


def on_node(name):
    return {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]
    }


def gpus(random):
    model, memory = random.choice([("a100", "40Gi"), ("h100", "80Gi"), ("l4", "24Gi")])
    version = random.choice(["535.1.0", "550.0.0-rc.1", "550.54.15"])
    return [
        device(
            f"gpu-{index}",
            memory=memory,
            fields=some(random, 0.08, taints=[TAINT]),
            model=model if random.random() < 0.8 else "l4",
            index=index,
            numa=random.randrange(2),
            driverVersion=(version,),
            **some(random, 0.5, ecc=random.random() < 0.5),
            **some(random, 0.2, **{"other.example.com/fast": random.random() < 0.7}),
            **some(random, 0.9, **{ROOT: random.choice("ab")}),
        )
        for index in range(random.choice([1, 2, 4, 4, 6]))
    ]


def partitions(name):
    devices = []
    for profile, size in PROFILES.items():
        for start in range(0, 4, size):
            counters = {f"part-{part}": {"value": "1"} for part in range(start, start + size)}
            fields = {"consumesCounters": [{"counterSet": "gpu", "counters": counters}]}
            devices.append(device(f"{profile}-{start}", profile=profile, fields=fields))
    shared = [{"name": "gpu", "counters": {f"part-{part}": {"value": "1"} for part in range(4)}}]
    return resource_slice(f"{name}-mig", devices, driver=MIG, nodeName=name, sharedCounters=shared)


def slices_of(random, name):
    found = []
    if random.random() < 0.85:
        devices = gpus(random)
        if len(devices) > 2 and random.random() < 0.3:
            pool = {"name": name, "generation": 2, "resourceSliceCount": 2}
            found += [
                resource_slice(f"{name}-{at}", devices[at::2], pool=pool, nodeName=name) for at in (0, 1)
            ]
            found.append(resource_slice(f"{name}-outdated", gpus(random), pool={"name": name}, nodeName=name))
        else:
            found.append(resource_slice(name, devices))
    if random.random() < 0.5:
        nics = [
            device(f"nic-{index}", **{ROOT: random.choice("ab")}) for index in range(random.randint(1, 2))
        ]
        found.append(resource_slice(f"{name}-nic", nics, driver=NIC, nodeName=name))
    return found + [partitions(name)] * (random.random() < 0.5)


def held(name, one, listed, **result):
    """A claim that has been given a device, and that a pod elsewhere uses."""
    spec = one["spec"]
    result |= {
        "request": "r0",
        "driver": spec["driver"],
        "pool": spec["pool"]["name"],
        "device": listed["name"],
    }
    selector = on_node(spec["nodeName"]) if "nodeName" in spec else spec.get("nodeSelector")
    allocation = {"devices": {"results": [result]}} | ({"nodeSelector": selector} if selector else {})
    consumer = {"resource": "pods", "name": "elsewhere", "uid": "elsewhere"}
    return claim(name) | {"status": {"allocation": allocation, "reservedFor": [consumer]}}


def gpu_wish(random):
    tolerations = some(random, 0.3, tolerations=[{"key": TAINT["key"], "operator": "Exists"}])
    expressions = random.sample(SELECTORS, random.choice([0, 1, 1, 2]))
    kind = random.choice([DRIVER] * 5 + ["large"] * 2)
    return wish(random.choice([1, 1, 1, 2, 2, 3, None]), *expressions, device_class=kind, **tolerations)


def mig_wish(random):
    expression = f'device.attributes["{MIG}"].profile == "{random.choice(list(PROFILES))}"'
    return wish(random.choice([1, 1, 2]), expression, device_class=MIG)


def wanted(random, name):
    draw = random.random()
    if draw < 0.2:
        return claim(name, *(mig_wish(random) for _ in range(random.randint(1, 2))))
    if draw < 0.23:
        return claim(name, wish(device_class="absent"))
    if draw < 0.33:
        return claim(name, wish(random.randint(1, 3), device_class=NIC))
    wishes = [
        [gpu_wish(random) for _ in range(random.randint(1, 3))] if random.random() < 0.3 else gpu_wish(random)
        for _ in range(random.choice([1, 1, 2]))
    ]
    # With a constraint that it cannot meet, a request for all devices is an error upstream.
    if "All" in str(wishes) or random.random() < 0.5:
        return claim(name, *wishes)
    if random.random() < 0.5:
        return claim(name, *wishes, wish(device_class=NIC), constraints=[{"matchAttribute": ROOT}])
    constraint = {"matchAttribute": f"{DRIVER}/{random.choice(['numa', 'model', 'ecc'])}"}
    return claim(name, *wishes, constraints=[constraint | some(random, 0.3, requests=["r0"])])


def probe(random, name, claims, objects):
    """It names the first claim, or has it from a template."""
    made = pod(name, cpu=random.choice([1, 1, 1, 3]), **naming(*(one["metadata"]["name"] for one in claims)))
    first = claims[0]
    if first not in objects and random.random() < 0.3:
        made["spec"]["resourceClaims"][0] = {"name": "c0", "resourceClaimTemplateName": "template"}
        made["status"] = {
            "resourceClaimStatuses": [{"name": "c0", "resourceClaimName": first["metadata"]["name"]}]
        }
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": name,
            "uid": uid_of("Pod", name),
            "controller": True,
        }
        first["metadata"]["ownerReferences"] = [owner]
    objects += [one for one in claims if one not in objects]
    return made


def nodes_in_zones(random):
    return [
        node(f"n{index}", 0, cpu=random.choice([2, 8, 8]), labels={ZONE: random.choice("ab")})
        for index in range(random.randint(3, 6))
    ]


def cluster_of_devices(random):
    nodes = nodes_in_zones(random)
    slices = [one for item in nodes for one in slices_of(random, item["metadata"]["name"])]
    fabric = [device(f"port-{index}", **{ROOT: "a"}) for index in range(2)]
    reach = random.choice(
        [{"allNodes": True}, {"nodeSelector": in_zone("a")}, {"nodeSelector": in_zone("b")}]
    )
    slices += [resource_slice("fabric", fabric, driver=NIC, **reach)] * (random.random() < 0.6)
    taken = []
    for one in slices:
        devices = one["spec"]["devices"]
        for listed in random.sample(
            devices, random.randint(0, 1 if one["spec"]["driver"] == MIG else len(devices) // 2)
        ):
            taken.append(held(f"held-{len(taken)}", one, listed))
    large = device_class("large", f'device.driver == "{DRIVER}"', SELECTORS[4])
    objects = [*nodes, *map(device_class, (DRIVER, NIC, MIG)), large, *slices, *taken]
    probes = []
    for index in range(PROBES):
        claims = [wanted(random, f"p{index}-{number}") for number in range(random.choice([1, 1, 1, 2]))]
        if taken and random.random() < 0.15:
            claims = [*claims[: random.randrange(2)], random.choice(taken)]
        probes.append(probe(random, f"p{index}", claims, objects))
    return objects, probes


def cluster_of_shares(random):
    nodes, slices, taken = nodes_in_zones(random), [], []
    policies = [
        None,
        {"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}},
        {"default": "5Gi", "validRange": {"min": "5Gi", "max": "30Gi"}},
        {"default": "20Gi", "validValues": ["10Gi", "20Gi", "40Gi"]},
    ]
    for name in (item["metadata"]["name"] for item in nodes):
        for index in range(random.randint(0, 3)):
            shared, size = random.random() < 0.8, random.choice([40, 80])
            listed = device("gpu", memory=f"{size}Gi", shared=shared)
            if shared and (policy := random.choice(policies)):
                listed["capacity"]["memory"]["requestPolicy"] = policy
            slices.append(one := resource_slice(f"{name}-{index}", [listed], driver=SHARED, nodeName=name))
            for _ in range(random.randint(0, size // 20 if shared else 1)):
                share = {"shareID": f"00000000-0000-4000-8000-{len(taken):012}"}
                share["consumedCapacity"] = {"memory": random.choice(["10Gi", "20Gi"])}
                taken.append(held(f"held-{len(taken)}", one, listed, **(share if shared else {})))
    objects, probes = [*nodes, device_class(SHARED), *slices, *taken], []

    def part():
        amount = random.choice([None, "1Gi", "12Gi", "20Gi", "25Gi", "35Gi", "40Gi", "60Gi"])
        return wish(device_class=SHARED, memory=amount)

    for index in range(PROBES):
        wishes = [
            [part(), part()] if random.random() < 0.2 else part() for _ in range(random.choice([1, 1, 2, 3]))
        ]
        probes.append(probe(random, f"p{index}", [claim(f"p{index}", *wishes)], objects))
    return objects, probes


if __name__ == "__main__":
    gates = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true"
    record(
        "devices", cluster_of_devices, range(14), [gates], ["--runtime-config=resource.k8s.io/v1alpha3=true"]
    )
    record("shares", cluster_of_shares, range(5), ["--feature-gates=DRAConsumableCapacity=true"])
