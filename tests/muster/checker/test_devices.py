"""The invariants of devices."""

from muster_core.model.resources import PODS, RESOURCE_CLAIMS
from tests.devices import DRIVER, claim, claiming, device, device_class, naming, node_with, wish
from tests.muster.checker.pairs import pair
from tests.support import pod, pod_group


def allocate(s, name, gpu, *, bind_to="n0", memory=None):
    """One plan gives a device of n0 to the claim, and binds the pod of the same name to `bind_to`."""
    result = {"request": "r0", "driver": DRIVER, "pool": "n0", "device": gpu}
    result |= {"shareID": name, "consumedCapacity": {"memory": memory}} if memory else {}
    consumer = {
        "resource": "pods",
        "name": name,
        "uid": s.objects[PODS, f"default/{name}"]["metadata"]["uid"],
    }
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
    plan = s._plan(None)
    s.patch(name, {"status": status}, RESOURCE_CLAIMS, **plan)
    if bind_to:
        s.patch(name, {"spec": {"nodeName": bind_to}}, verb="bind", **plan)


def release(s, name):
    status = {"allocation": None, "reservedFor": None}
    s.patch(name, {"status": status}, RESOURCE_CLAIMS, writer="controllers")


@pair("device-once")
def test_two_claims_get_one_device(s, broken):
    s.create(device_class(), *node_with("n0", 2), *claiming("a"), *claiming("b"))
    allocate(s, "a", "gpu-0")
    allocate(s, "b", "gpu-0" if broken else "gpu-1")


@pair("device-once")
def test_shares_exceed_their_device(s, broken):
    second = "50Gi" if broken else "40Gi"
    s.create(device_class(), *node_with("n0", [device("gpu-0", memory="100Gi", shared=True)]))
    s.create(*claiming("a", wish(memory="60Gi")), *claiming("b", wish(memory=second)))
    allocate(s, "a", "gpu-0", memory="60Gi")
    allocate(s, "b", "gpu-0", memory=second)


@pair("device-fit")
def test_a_claim_gets_a_device_that_it_does_not_select(s, broken):
    s.create(device_class(), *node_with("n0", [device("gpu-0", model="l4"), device("gpu-1", model="h100")]))
    s.create(*claiming("a", wish(1, f'device.attributes["{DRIVER}"].model == "h100"')))
    allocate(s, "a", "gpu-0" if broken else "gpu-1")


@pair("device-fit")
def test_a_pod_is_bound_away_from_its_device(s, broken):
    s.create(device_class(), *node_with("n0", 1), *node_with("n1", 1), *claiming("a"))
    allocate(s, "a", "gpu-0", bind_to="n1" if broken else "n0")


@pair("device-fit")
def test_a_running_pod_loses_its_device(s, broken):
    s.create(device_class(), *node_with("n0", 1), *claiming("a"))
    allocate(s, "a", "gpu-0")
    s.set_phase("a", "Running" if broken else "Succeeded")
    release(s, "a")


@pair("device-leak")
def test_a_claim_keeps_its_device_after_its_pod_has_ended(s, broken):
    s.create(device_class(), *node_with("n0", 1), *claiming("a"))
    allocate(s, "a", "gpu-0")
    s.set_phase("a", "Succeeded")
    s.wait(1)
    if not broken:
        release(s, "a")
    s.settle()


@pair("device-hoarding")
def test_a_device_is_taken_for_a_pod_that_is_not_bound(s, broken):
    s.create(device_class(), *node_with("n0", 1), *claiming("a"))
    allocate(s, "a", "gpu-0", bind_to=None if broken else "n0")


@pair("device-hoarding", featureGates={"AtomicGangBind": False})
def test_a_device_stays_taken_after_its_pod_was_tried_again_in_vain(s, broken):
    refusal = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
    s.create(device_class(), *node_with("n0", 1), *claiming("a"))
    s.patch("a", {"status": {"conditions": [refusal]}}, verb="status", writer=s.session)
    allocate(s, "a", "gpu-0", bind_to=None)
    s.patch("a", {}, verb="status", writer=s.session if broken else "queue")
    s.wait(60)


@pair("device-progress")
def test_a_gang_waits_although_each_member_has_a_device(s, broken):
    s.create(device_class(), *node_with("n0", 2 if broken else 1), pod_group("g", 2), claim("a"), claim("b"))
    s.create(*(pod(name, group="g", **naming(name)) for name in "ab"))
    s.settle(components={"queue": {"unschedulable": 1}})


@pair("device-progress")
def test_a_gang_waits_whose_members_would_each_rather_have_a_whole_node(s, broken):
    all_or_one = [wish(None), wish(1)]
    s.create(device_class(), *node_with("n0", 2), *(node_with("n1", 2) if broken else ()), pod_group("g", 2))
    s.create(*(it for name in "ab" for it in claiming(name, all_or_one, group="g")))
    s.settle(components={"queue": {"unschedulable": 1}})


@pair("device-progress")
def test_a_pod_waits_for_all_devices_of_a_node(s, broken):
    node, devices = node_with("n0", 2)
    devices["spec"]["pool"]["resourceSliceCount"] = 1 if broken else 2
    s.create(device_class(), node, devices, *claiming("a", wish(None)))
    s.settle(components={"queue": {"unschedulable": 1}})
