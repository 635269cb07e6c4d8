"""The invariants of volumes."""

from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import VOLUME_CLAIMS, VOLUMES
from tests.muster.checker.pairs import pair
from tests.support import node, pod, pod_group
from tests.volumes import SELECTED_NODE, claim, csi_node, mounts, storage_class, volume

DRIVER = "disk.example.com"


def reference(s, name):
    return {
        "namespace": "default",
        "name": name,
        "uid": s.objects[VOLUME_CLAIMS, f"default/{name}"]["metadata"]["uid"],
    }


def create_bound(s, name, *, labels=None, modes=("ReadWriteOnce",), **options):
    """A claim and its volume, which share the name."""
    wanted = claim(name, "local", accessModes=modes, volumeName=name)
    wanted["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    s.create(wanted)
    made = volume(name, claimRef=reference(s, name), **options)
    made["metadata"]["labels"] = labels or {}
    s.create(made)


def take(s, name, for_claim, **options):
    changed = s.objects[VOLUMES, name]
    changed = changed | {"spec": changed["spec"] | {"claimRef": reference(s, for_claim)}}
    s.write("update", VOLUMES, name, changed, **options)


@pair("volume-once")
def test_a_plan_takes_another_claim_s_volume(s, broken):
    s.create(claim("a", "local"), claim("b", "local"), volume("first"), volume("second"))
    take(s, "first", "a", **s._plan(None))
    take(s, "first" if broken else "second", "b", **s._plan(None))


@pair("volume-once")
def test_two_pods_have_a_claim_that_is_for_one(s, broken):
    create_bound(s, "c", modes=["ReadWriteOncePod" if broken else "ReadWriteOnce"])
    s.create(node("n0", 2), pod("a", volumes=mounts("c")), pod("b", volumes=mounts("c")))
    s.bind({"a": "n0"})
    s.bind({"b": "n0"})


@pair("volume-reach")
def test_a_pod_is_bound_away_from_its_volume(s, broken):
    create_bound(s, "c", reach={HOSTNAME: ["n0"]})
    s.create(node("n0"), node("n1"), pod("p", volumes=mounts("c")))
    s.bind({"p": "n1" if broken else "n0"})


@pair("volume-reach")
def test_a_pod_is_bound_outside_its_volume_s_zones(s, broken):
    create_bound(s, "c", labels={ZONE: "a__b"})
    s.create(node("n0", labels={ZONE: "c" if broken else "b"}), pod("p", volumes=mounts("c")))
    s.bind({"p": "n0"})


@pair("volume-reach")
def test_a_pod_is_bound_before_its_claim_has_a_volume(s, broken):
    s.create(node("n0"), claim("c", "local"), volume("pv"), pod("p", volumes=mounts("c")))
    if not broken:
        take(s, "pv", "c")
    s.bind({"p": "n0"})


@pair("attach-limit")
def test_a_node_gets_one_volume_too_many(s, broken):
    create_bound(s, "a", driver=DRIVER)
    create_bound(s, "b", driver=DRIVER)
    s.create(node("n0", 2), csi_node("n0", {DRIVER: 1}))
    s.create(pod("a", volumes=mounts("a")), pod("b", volumes=mounts("b" if broken else "a")))
    s.bind({"a": "n0"})
    s.bind({"b": "n0"})


@pair("volumes-whole")
def test_a_plan_selects_nodes_for_half_a_gang(s, broken):
    s.create(node("n0", 2), claim("a", "made"), claim("b", "made"), pod_group("g", 2))
    s.create(*(pod(name, group="g", volumes=mounts(name)) for name in "ab"))
    plan = s._plan(None)
    for name in "a" if broken else "ab":
        s.patch(name, {"metadata": {"annotations": {SELECTED_NODE: "n0"}}}, VOLUME_CLAIMS, **plan)


@pair("volume-leak")
def test_a_provisioned_volume_outlives_its_claim(s, broken):
    s.create(claim("c", "made"))
    owner, policy = reference(s, "c"), "Delete" if broken else "Retain"
    s.create(volume(f"pvc-{owner['uid']}", "made", claimRef=owner, persistentVolumeReclaimPolicy=policy))
    s.delete("c", VOLUME_CLAIMS)
    s.settle()


@pair("volume-progress")
def test_a_gang_waits_although_each_member_has_a_volume(s, broken):
    disks = [
        volume(name, reach={HOSTNAME: [name]}) | {"status": {"phase": "Available"}} for name in ("n0", "n1")
    ]
    s.create(node("n0", 2), node("n1", 2), storage_class("local"), *disks[: 1 + broken], pod_group("g", 2))
    s.create(claim("a", "local"), claim("b", "local"))
    s.create(*(pod(name, group="g", volumes=mounts(name)) for name in "ab"))
    s.settle()
