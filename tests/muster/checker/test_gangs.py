"""Gangs are bound whole and inside their domains."""

from muster_core.model import resources
from muster_core.model.node import HOSTNAME, ZONE
from tests.muster.checker.builders import (
    KUEUE,
    PER_POD,
    RACK,
    child,
    composite,
    nodes,
    other_group,
)
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod, pod_group


def _bind_pair(s, broken, *others, **options):
    s.create(*nodes("a", "a"), *others, pod("p", **options), pod("q", **options))
    s.bind({"p": "n0"} | ({} if broken else {"q": "n1"}))


@pair("whole-gang")
def test_half_a_pod_group(s, broken):
    _bind_pair(s, broken, pod_group("g", 2), group="g")


@pair("whole-gang")
def test_half_a_v1alpha1_replica(s, broken):
    templates = [{"name": "w", "schedulingPolicy": {"gang": {"minCount": 2}}}]
    workload = other_group("scheduling.k8s.io/v1beta1", "Workload", podGroupTemplates=templates)
    elder = pod("elder", 0, nodeName="n0", workloadRef={"name": "g", "podGroup": "w"})
    _bind_pair(
        s, broken, workload, elder, workloadRef={"name": "g", "podGroup": "w", "podGroupReplicaKey": "1"}
    )


@pair("whole-gang")
def test_half_a_coscheduling_group(s, broken):
    group = other_group("scheduling.x-k8s.io/v1alpha1", minMember=2)
    _bind_pair(s, broken, group, labels={"scheduling.x-k8s.io/pod-group": "g"})


@pair("whole-gang")
def test_half_a_volcano_group(s, broken):
    group = other_group("scheduling.volcano.sh/v1beta1", minMember=2)
    _bind_pair(s, broken, group, annotations={"scheduling.k8s.io/group-name": "g"})


@pair("whole-gang")
def test_half_a_kueue_group(s, broken):
    _bind_pair(
        s, broken, labels={KUEUE + "pod-group-name": "g"}, annotations={KUEUE + "pod-group-total-count": "2"}
    )


@pair("whole-gang")
def test_without_the_gate_there_is_no_gang(s, broken):
    s.settings["featureGates"] = {"GangScheduling": broken}
    _bind_pair(s, True, pod_group("g", 2), group="g")


@pair("whole-gang")
def test_a_replacement_binds_alone_only_if_that_makes_the_gang_whole(s, broken):
    s.create(*nodes("a", "a", "a"), *gang("g", 3))
    s.bind({f"g-{index}": f"n{index}" for index in range(3)})
    s.set_phase("g-0", "Failed")
    s.set_phase("g-1", "Failed" if broken else "Succeeded")
    s.create(pod("again", group="g"))
    s.bind({"again": "n0"})


@pair("whole-gang")
def test_a_composite_lacks_a_child(s, broken):
    s.create(*nodes("a", "a"), composite("job", 1 + broken), *child("x", 1), *child("y", 1))
    s.bind({"x-0": "n0"})


@pair("partial-gang", **PER_POD)
def test_a_partial_gang_is_completed_late(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.wait(20)
    s.create(pod("noise", 9))
    s.wait(20 if broken else 9)
    s.bind({"q": "n1"})
    s.wait(100)


@pair("partial-gang", **PER_POD)
def test_a_rollback_comes_after_the_last_bind(s, broken):
    _bind_pair(s, not broken, pod_group("g", 2), group="g")
    status = {"conditions": [{"type": "DisruptionTarget", "reason": "GangRollback"}]}
    s.patch("p", {"status": status}, verb="delete", deleted=True)


@pair("whole-disruption")
def test_another_schedulers_pod_is_released(s, broken):
    scheduler = "other" if broken else "muster"
    s.create(node("n0"), pod_group("g", 2, disruptionMode={"all": {}}))
    s.create(pod("p", group="g", nodeName="n0", schedulerName=scheduler))
    status = {"conditions": [{"type": "DisruptionTarget", "reason": "GangReleased"}]}
    s.patch("p", {"status": status}, verb="delete", deleted=True)


@pair("partial-gang", schedulers=0)
def test_an_outside_scheduler_leaves_a_gang_partial(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    if not broken:
        s.delete("p")
    s.wait(100)


@pair("partial-gang", **PER_POD)
def test_only_a_fault_of_the_control_plane_stops_the_clock(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.patch("n1", {"spec": {"unschedulable": True}}, resources.NODES)
    s.fault(100, control_plane=not broken)
    s.wait(120)
    s.delete("p")


@pair("partial-gang", **PER_POD)
def test_a_rollback_is_owed_while_the_scheduler_is_down(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.fault(100, target="scheduler-0" if broken else "queue")
    s.wait(100)
    s.delete("p")


@pair("topology")
def test_equal_rack_names_in_two_zones_are_two_racks(s, broken):
    s.create(node("n0", labels={ZONE: "a", RACK: "r"}), node("n1", labels={ZONE: "ab"[broken], RACK: "r"}))
    s.create(*gang("g", 2, topology=RACK))
    s.bind({"g-0": "n0", "g-1": "n1"})


@pair("topology")
def test_running_members_pin_the_domain(s, broken):
    s.create(*nodes("a", "a", "b"), *gang("g", 2, min_count=1, topology=ZONE))
    s.bind({"g-0": "n0"})
    s.bind({"g-1": f"n{1 + broken}"})


@pair("topology")
def test_a_node_without_the_label_is_in_no_domain(s, broken):
    s.create(node("n0", 2, labels={} if broken else {"disk": "ssd"}))
    s.create(*gang("g", 2, annotations={KUEUE + "podset-required-topology": "disk"}))
    s.bind({"g-0": "n0", "g-1": "n0"})


@pair("topology")
def test_a_composite_spans_zones(s, broken):
    s.create(*nodes("a", "ab"[broken]), composite("job", 2, ZONE), *child("x", 1), *child("y", 1))
    s.bind({"x-0": "n0", "y-0": "n1"})


@pair("slices")
def test_a_slice_is_split(s, broken):
    wishes = {KUEUE + "podset-slice-required-topology": HOSTNAME, KUEUE + "podset-slice-size": "2"}
    s.create(*nodes("a", "a", gpus=3), *gang("g", 4, annotations=wishes))
    s.bind({"g-0": "n0", "g-1": "n0", "g-2": "n0" if broken else "n1", "g-3": "n1"})


@pair("slices")
def test_an_inner_slice_is_split(s, broken):
    layers = f'[{{"topology": "{ZONE}", "size": 4}}, {{"topology": "{HOSTNAME}", "size": 2}}]'
    wishes = {KUEUE + "podset-slice-required-topology-constraints": layers}
    s.create(*nodes("a", "a", gpus=3), *gang("g", 4, annotations=wishes))
    s.bind({"g-0": "n0", "g-1": "n0", "g-2": "n0" if broken else "n1", "g-3": "n1"})


def _finish_first_wave(s, size):
    s.create(*nodes("a", "a"), *gang("g", size, min_count=2))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.set_phase("g-0", "Succeeded")
    s.set_phase("g-1", "Succeeded")


@pair("whole-gang")
def test_a_second_wave_starts_by_halves(s, broken):
    _finish_first_wave(s, 4)
    s.bind({"g-2": "n0"} if broken else {"g-2": "n0", "g-3": "n1"})


@pair("whole-gang")
def test_a_small_wave_is_not_the_last(s, broken):
    _finish_first_wave(s, 2)
    s.create(pod("g-2", group="g", annotations={"muster/completions-left": "more" if broken else "1"}))
    s.bind({"g-2": "n0"})


@pair("whole-gang")
def test_a_role_stays_below_its_minimum(s, broken):
    s.create(
        *nodes("a", "a"), other_group("scheduling.volcano.sh/v1beta1", minMember=2, minTaskMember={"ps": 1})
    )
    for name in ("ps-0", "w-0", "w-1"):
        s.create(
            pod(name, annotations={"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": name[:-2]})
        )
    s.bind({"w-0": "n0", "w-1" if broken else "ps-0": "n1"})


@pair("topology")
def test_a_role_spans_zones(s, broken):
    wishes = {KUEUE + "podset-required-topology": ZONE}
    s.create(*nodes("a", "a", "b"), *gang("g", 2, min_count=3, annotations=wishes), pod("driver", group="g"))
    s.bind({"g-0": "n0", "g-1": f"n{1 + broken}", "driver": f"n{2 - broken}"})
