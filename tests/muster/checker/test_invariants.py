"""Each case writes a right history, or with `broken` one that differs as little as possible and is wrong."""

import pytest

from muster.checker import INVARIANTS
from muster_core.model import resources
from muster_core.model.node import HOSTNAME, ZONE
from tests.muster.checker.script import Script
from tests.support import gang, node, pod, pod_group

RACK = "cortex/topology-rack"
KUEUE = "kueue.x-k8s.io/"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PER_POD = {"featureGates": {"AtomicGangBind": False}}
ALL = {"disruptionMode": {"all": {}}}
WEB = {"app": "web"}
CASES = {}


def case(invariant, **settings):
    def register(function):
        CASES[function.__name__] = (invariant, settings, function)

    return register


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


@case("ordered-log")
def a_version_is_missing(s, broken):
    s.create(pod("a"))
    s.version += broken
    s.create(pod("b"))


@case("ordered-log")
def a_version_is_used_twice(s, broken):
    s.create(pod("a"), pod("b"))
    s.version -= broken
    s.create(pod("c"))


@case("ordered-log")
def an_object_is_created_twice(s, broken):
    s.create(pod("a"))
    if not broken:
        s.delete("a")
    s.create(pod("a"))


@case("acknowledged-writes")
def an_acknowledged_create_is_lost(s, broken):
    s.create(pod("other" if broken else "a"))
    s.ack("create", "a")


@case("acknowledged-writes")
def an_earlier_update_does_not_answer_for_a_later_one(s, broken):
    s.create(pod("a"))
    s.patch("a", {"metadata": {"labels": {"n": "1"}}})
    s.ack("update", "a")
    if not broken:
        s.patch("a", {"metadata": {"labels": {"n": "2"}}})
    s.ack("update", "a", version=3)


@case("acknowledged-writes")
def an_acknowledged_delete_is_lost(s, broken):
    s.create(pod("a"))
    if not broken:
        s.delete("a")
    s.ack("delete", "a", version=2)


@case("bound-once")
def a_pod_moves(s, broken):
    s.create(*nodes("a", "a"), pod("p"))
    s.bind({"p": "n0"})
    if not broken:
        s.delete("p")
        s.create(pod("p"))
    s.bind({"p": "n1"})


@case("bound-once")
def a_gated_pod_is_bound(s, broken):
    s.create(node("n0"), pod("p", schedulingGates=[{"name": "x"}] * broken))
    s.bind({"p": "n0"})


@case("bound-once")
def another_schedulers_pod_is_bound(s, broken):
    s.create(node("n0"), pod("p", schedulerName="volcano" if broken else "muster"))
    s.bind({"p": "n0"})


@case("room")
def a_terminating_pod_keeps_its_room(s, broken):
    s.create(node("n0"), pod("a"), pod("b"))
    s.bind({"a": "n0"})
    s.patch("a", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, verb="delete")
    if not broken:
        s.set_phase("a", "Succeeded")
    s.bind({"b": "n0"})


@case("room")
def init_containers_count_with_the_sidecars_before_them(s, broken):
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    setup = {"resources": {"requests": {"cpu": "3"}}}
    containers = [sidecar, setup] if broken else [setup, sidecar]
    s.create(node("n0", cpu=4), pod("p", cpu="2", initContainers=containers, overhead={"cpu": "1m"}))
    s.bind({"p": "n0"})


@case("room")
def a_node_that_shrank_takes_pods_that_need_none_of_it(s, broken):
    s.create(node("n0"), pod("a", nodeName="n0"), pod("b", nodeName="n0"), pod("c", gpus=int(broken), cpu=1))
    s.bind({"c": "n0"})


@case("host-ports")
def a_port_is_used_twice(s, broken):
    first, second = pod("a"), pod("b")
    first["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "hostIP": "10.0.0.1"}]
    second["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "protocol": "TCP" if broken else "UDP"}]
    s.create(node("n0", 2), first, second)
    s.bind({"a": "n0"})
    s.bind({"b": "n0"})


@case("node-rules")
def a_selector_is_ignored(s, broken):
    s.create(*nodes("a", "b"), pod("p", nodeSelector={ZONE: "a"}))
    s.bind({"p": f"n{int(broken)}"})


@case("node-rules")
def node_affinity_is_ignored(s, broken):
    term = {"matchExpressions": [{"key": ZONE, "operator": "Lt", "values": ["10"]}]}
    s.create(
        *nodes("9", "10"), pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})
    )
    s.bind({"p": f"n{int(broken)}"})


@case("node-rules")
def a_taint_is_ignored(s, broken):
    toleration = {"key": "k", "value": "other" if broken else "v"}
    s.create(node("n0", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}]))
    s.create(pod("p", tolerations=[toleration]))
    s.bind({"p": "n0"})


@case("node-rules", schedulers=0)
def an_outside_scheduler_may_see_a_cordon_a_little_late(s, broken):
    s.create(node("n0"), pod("p"))
    s.wait(100)
    s.patch("n0", {"spec": {"unschedulable": True}}, resources.NODES)
    s.wait(100 if broken else 1)
    s.bind({"p": "n0"})


@case("anti-affinity")
def a_pod_joins_one_that_it_repels(s, broken):
    s.create(*nodes("a", "b", "a"), pod("web", labels=WEB, nodeName="n0"))
    s.create(pod("p", affinity=near("podAntiAffinity")))
    s.bind({"p": f"n{1 + broken}"})


@case("anti-affinity")
def a_pod_joins_one_that_repels_it_from_another_namespace(s, broken):
    shy = pod(
        "shy", nodeName="n0", affinity=near("podAntiAffinity", namespaceSelector={} if broken else None)
    )
    shy["metadata"]["namespace"] = "team"
    s.create(*nodes("a", "a"), shy, pod("web", labels=WEB))
    s.bind({"web": "n1"})


@case("pod-affinity")
def affinity_is_judged_on_the_snapshot(s, broken):
    s.create(*nodes("a", "a"), pod("web", labels=WEB, nodeName="n0"), pod("p", affinity=near("podAffinity")))
    s.delete("web")
    s.bind({"p": "n1"}, snapshot=s.version - (not broken))


@case("pod-affinity")
def only_one_member_can_be_the_first(s, broken):
    s.create(*nodes("a", "a", "b"), *gang("g", 2, labels=WEB, affinity=near("podAffinity")))
    s.bind({"g-0": "n0", "g-1": f"n{1 + broken}"})


@case("pod-affinity", **PER_POD)
def a_member_may_be_bound_before_the_one_that_attracts_it(s, broken):
    s.create(
        *nodes("a", "a"), pod("p", affinity=near("podAffinity")), pod("q", labels=None if broken else WEB)
    )
    s.bind({"p": "n0"})


@case("spreading")
def a_gang_piles_up_in_one_zone(s, broken):
    s.create(*nodes("a", "b", gpus=4), *gang("g", 3, **spread()))
    s.bind({"g-0": "n0", "g-1": "n0", "g-2": "n0" if broken else "n1"})


@case("spreading")
def lone_pods_of_one_snapshot_pile_up(s, broken):
    s.create(*nodes("a", "b", gpus=4), *(pod(name, **spread()) for name in "pqr"))
    snapshot = s.version
    for name, target in zip("pqr", ["n0", "n0", "n0" if broken else "n1"], strict=True):
        if broken or name != "q":
            s.bind({name: target}, snapshot)


@case("spreading")
def spreading_is_judged_on_the_snapshot(s, broken):
    s.create(
        *nodes("a", "b", gpus=4), pod("x", labels=WEB, nodeName="n0"), pod("y", labels=WEB, nodeName="n1")
    )
    s.create(pod("p", **spread()))
    s.delete("y")
    s.bind({"p": "n0"}, snapshot=s.version - (not broken))


@case("spreading")
def too_few_domains_count_as_an_empty_one(s, broken):
    s.create(
        *nodes("a", gpus=4), pod("x", labels=WEB, nodeName="n0"), pod("p", **spread(minDomains=1 + broken))
    )
    s.bind({"p": "n0"})


def _bind_pair(s, broken, *others, **options):
    s.create(*nodes("a", "a"), *others, pod("p", **options), pod("q", **options))
    s.bind({"p": "n0"} | ({} if broken else {"q": "n1"}))


@case("whole-gang")
def half_a_pod_group(s, broken):
    _bind_pair(s, broken, pod_group("g", 2), group="g")


@case("whole-gang")
def half_a_v1alpha1_replica(s, broken):
    templates = [{"name": "w", "schedulingPolicy": {"gang": {"minCount": 2}}}]
    workload = other_group("scheduling.k8s.io/v1beta1", "Workload", podGroupTemplates=templates)
    elder = pod("elder", 0, nodeName="n0", workloadRef={"name": "g", "podGroup": "w"})
    _bind_pair(
        s, broken, workload, elder, workloadRef={"name": "g", "podGroup": "w", "podGroupReplicaKey": "1"}
    )


@case("whole-gang")
def half_a_coscheduling_group(s, broken):
    group = other_group("scheduling.x-k8s.io/v1alpha1", minMember=2)
    _bind_pair(s, broken, group, labels={"scheduling.x-k8s.io/pod-group": "g"})


@case("whole-gang")
def half_a_volcano_group(s, broken):
    group = other_group("scheduling.volcano.sh/v1beta1", minMember=2)
    _bind_pair(s, broken, group, annotations={"scheduling.k8s.io/group-name": "g"})


@case("whole-gang")
def half_a_kueue_group(s, broken):
    _bind_pair(
        s, broken, labels={KUEUE + "pod-group-name": "g"}, annotations={KUEUE + "pod-group-total-count": "2"}
    )


@case("whole-gang")
def without_the_gate_there_is_no_gang(s, broken):
    s.settings["featureGates"] = {"GangScheduling": broken}
    _bind_pair(s, True, pod_group("g", 2), group="g")


@case("whole-gang")
def a_replacement_binds_alone_only_if_that_makes_the_gang_whole(s, broken):
    s.create(*nodes("a", "a", "a"), *gang("g", 3))
    s.bind({f"g-{index}": f"n{index}" for index in range(3)})
    s.set_phase("g-0", "Failed")
    s.set_phase("g-1", "Failed" if broken else "Succeeded")
    s.create(pod("again", group="g"))
    s.bind({"again": "n0"})


@case("whole-gang")
def a_composite_lacks_a_child(s, broken):
    s.create(*nodes("a", "a"), composite("job", 1 + broken), *child("x", 1), *child("y", 1))
    s.bind({"x-0": "n0"})


@case("partial-gang", **PER_POD)
def a_partial_gang_is_completed_late(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.wait(20)
    s.create(pod("noise", 9))
    s.wait(20 if broken else 9)
    s.bind({"q": "n1"})
    s.wait(100)


@case("partial-gang", **PER_POD)
def a_rollback_comes_after_the_last_bind(s, broken):
    _bind_pair(s, not broken, pod_group("g", 2), group="g")
    status = {"conditions": [{"type": "DisruptionTarget", "reason": "GangRollback"}]}
    s.patch("p", {"status": status}, verb="delete", deleted=True)


@case("partial-gang", schedulers=0)
def an_outside_scheduler_leaves_a_gang_partial(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    if not broken:
        s.delete("p")
    s.wait(100)


@case("partial-gang", **PER_POD)
def only_a_fault_of_the_control_plane_stops_the_clock(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.patch("n1", {"spec": {"unschedulable": True}}, resources.NODES)
    s.fault(100, control_plane=not broken)
    s.wait(120)
    s.delete("p")


@case("partial-gang", **PER_POD)
def a_rollback_is_owed_while_the_scheduler_is_down(s, broken):
    _bind_pair(s, True, pod_group("g", 2), group="g")
    s.fault(100, target="scheduler-0" if broken else "queue")
    s.wait(100)
    s.delete("p")


@case("topology")
def equal_rack_names_in_two_zones_are_two_racks(s, broken):
    s.create(node("n0", labels={ZONE: "a", RACK: "r"}), node("n1", labels={ZONE: "ab"[broken], RACK: "r"}))
    s.create(*gang("g", 2, topology=RACK))
    s.bind({"g-0": "n0", "g-1": "n1"})


@case("topology")
def running_members_pin_the_domain(s, broken):
    s.create(*nodes("a", "a", "b"), *gang("g", 2, min_count=1, topology=ZONE))
    s.bind({"g-0": "n0"})
    s.bind({"g-1": f"n{1 + broken}"})


@case("topology")
def a_node_without_the_label_is_in_no_domain(s, broken):
    s.create(node("n0", 2, labels={} if broken else {"disk": "ssd"}))
    s.create(*gang("g", 2, annotations={KUEUE + "podset-required-topology": "disk"}))
    s.bind({"g-0": "n0", "g-1": "n0"})


@case("topology")
def a_composite_spans_zones(s, broken):
    s.create(*nodes("a", "ab"[broken]), composite("job", 2, ZONE), *child("x", 1), *child("y", 1))
    s.bind({"x-0": "n0", "y-0": "n1"})


@case("slices")
def a_slice_is_split(s, broken):
    wishes = {KUEUE + "podset-slice-required-topology": HOSTNAME, KUEUE + "podset-slice-size": "2"}
    s.create(*nodes("a", "a", gpus=3), *gang("g", 4, annotations=wishes))
    s.bind({"g-0": "n0", "g-1": "n0", "g-2": "n0" if broken else "n1", "g-3": "n1"})


@case("victim-priority")
def an_equal_is_evicted(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0", priority=4 + broken), pod("p", priority=5))
    s.hold({"p": "n0"}, ["old"])


@case("victim-priority")
def a_pod_that_never_preempts_evicts(s, broken):
    policy = "Never" if broken else "PreemptLowerPriority"
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5, preemptionPolicy=policy))
    s.hold({"p": "n0"}, ["old"])


@case("useful-eviction")
def an_eviction_frees_too_little(s, broken):
    s.create(node("n0", 2), pod("x", nodeName="n0"), pod("y", nodeName="n0"), pod("p", 2, priority=5))
    s.hold({"p": "n0"}, ["x"] if broken else ["x", "y"])


@case("useful-eviction")
def an_eviction_is_for_nobody(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5))
    s.hold({} if broken else {"p": "n0"}, ["old"])


@case("useful-eviction")
def one_member_evicts_for_itself_only_without_delayed_preemption(s, broken):
    s.settings["featureGates"] = {"DelayedPreemption": broken}
    s.create(node("n0"), pod("old", nodeName="n0"), *gang("g", 2, priority=5))
    s.hold({"g-0": "n0"}, ["old"])


@case("useful-eviction")
def victims_are_in_two_racks(s, broken):
    s.create(*nodes("a", "ab"[broken]), pod("x", nodeName="n0"), pod("y", nodeName="n1"))
    s.create(*gang("g", 2, priority=5, topology=ZONE))
    s.hold({"g-0": "n0", "g-1": "n1"}, ["x", "y"])


@case("whole-disruption")
def an_all_group_loses_one_member(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL), pod("p", priority=5))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.hold({"p": "n0"}, ["g-0"] if broken else ["g-0", "g-1"])


@case("whole-disruption")
def a_broken_all_group_is_not_released(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.set_phase("g-0", "Failed")
    s.wait(400 if broken else 300)
    s.delete("g-1")
    s.wait(400)


@case("whole-disruption")
def clearing_away_a_member_that_succeeded_breaks_nothing(s, broken):
    s.create(*nodes("a", "a"), *gang("g", 2, group_spec=ALL))
    s.bind({"g-0": "n0", "g-1": "n1"})
    s.set_phase("g-0", "Running" if broken else "Succeeded")
    s.delete("g-0")
    s.wait(400)


@case("held-room")
def a_nomination_outlives_its_timeout(s, broken):
    s.create(node("n0"), pod("top", nodeName="n0", priority=9), pod("p", priority=5))
    s.hold({"p": "n0"})
    s.wait(130 if broken else 120)
    s.release("p")
    s.wait(200)


@case("held-room")
def a_reservation_outlives_its_group(s, broken):
    s.create(node("n0", 2), pod("old", nodeName="n0"), *gang("g", 2))
    s.hold({"g-0": "n0", "g-1": "n0"}, reason="Reservation")
    if broken:
        s.delete("g", resources.POD_GROUPS)
    s.wait(1000)


@case("no-livelock")
def a_pod_evicts_for_ever(s, broken):
    s.create(node("n0"), pod("p", priority=5))
    for _ in range(25):
        low = pod("low", nodeName="n0") | {"metadata": {"name": "low", "uid": "u"}}
        s.write("create", "pods", "default/low", low, writer="controllers" if broken else "client")
        s.hold({"p": "n0"}, ["low"])


@case("progress")
def a_wake_up_is_lost_in_the_middle_of_a_run(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p"))
    s.wait(100)
    s.delete("old")
    s.wait(100 if broken else 10)
    s.bind({"p": "n0"})


@case("progress")
def a_gang_fits_in_one_zone(s, broken):
    s.create(*nodes("a", "b", "b" if broken else "c"), *gang("g", 2, topology=ZONE))
    s.settle()


@case("progress")
def a_gang_that_repels_itself_fits(s, broken):
    s.create(*nodes("a", "ab"[broken]), *gang("g", 2, labels=WEB, affinity=near("podAntiAffinity")))
    s.settle()


@case("progress")
def a_composite_fits(s, broken):
    s.create(*nodes("a", "a", "ba"[broken]), composite("job", 2, ZONE), *child("x", 2), *child("y", 1))
    s.settle()


@case("progress")
def a_preemption_is_missed(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0", priority=5 - broken), *gang("g", 2, priority=5))
    s.settle()


@case("progress")
def held_room_is_not_free(s, broken):
    s.create(*nodes("a", "a"), pod("old", nodeName="n0"), *gang("g", 2), pod("p"))
    if not broken:
        s.hold({"g-0": "n0", "g-1": "n1"}, reason="Reservation")
    s.settle()


@case("progress")
def in_strict_order_the_head_blocks(s, broken):
    s.settings["queue"] = {"order": "priority" if broken else "fifo"}
    s.create(node("n0"), *gang("g", 2), pod("p"))
    s.settle()


@case("progress", featureGates={"WorkloadSchedulingCycle": False}, queue={"order": "fifo"})
def in_strict_order_a_lone_pod_blocks_a_gang_at_permit_too(s, broken):
    s.create(node("n0", 2), *([] if broken else [pod("head", 9)]), *gang("g", 2))
    s.settle()


@case("progress")
def nothing_is_owed_during_an_outage(s, broken):
    s.create(node("n0"), pod("p"))
    s.fault(10 if broken else 200)
    s.wait(200)
    s.bind({"p": "n0"})


@case("at-rest")
def an_assumption_leaks(s, broken):
    s.create(node("n0"))
    s.settle(components={"scheduler-0": {"ready": True, "assumed": int(broken)}})


@case("at-rest")
def a_lease_leaks(s, broken):
    s.create(node("n0"), pod("p", 2))
    s.settle(components={"queue": {"ready": True, "leased": int(broken)}})


@case("at-rest")
def a_component_stays_down(s, broken):
    s.settle(components={"queue": None if broken else {"ready": True}})


@case("at-rest")
def a_cache_differs_from_the_api(s, broken):
    s.create(node("n0"), pod("p", nodeName="n0"))
    s.settle(caches={"scheduler-0": {} if broken else {"default/p": "n0"}})


@pytest.mark.parametrize("name", CASES)
def test_only_the_broken_history_is_caught(name):
    invariant, settings, write = CASES[name]
    for broken in (False, True):
        script = Script(**settings)
        write(script, broken)
        verdict = script.verdict()
        assert set(verdict.broken) == ({invariant} if broken else set()), "\n".join(
            map(str, verdict.violations)
        )


def test_every_invariant_has_a_broken_history():
    assert {invariant for invariant, _, _ in CASES.values()} == set(INVARIANTS)


def test_a_violation_tells_the_story_of_its_objects():
    script = Script()
    script.create(node("n0"), pod("a"), pod("b"), pod("bystander"))
    script.bind({"a": "n0"})
    script.wait(2)
    script.bind({"b": "n0"})
    assert str(script.verdict().violations[0]).splitlines() == [
        "room: pod default/b was bound to node n0, whose pods now request 2 of 1 nvidia.com/gpu"
        " (version 6, at 2.000s)",
        "      0.000s  v1  node n0: create [client]",
        "      0.000s  v2  pod default/a: created [client]",
        "      0.000s  v3  pod default/b: created [client]",
        "      0.000s  v5  pod default/a: bound to n0 [scheduler-0/a]",
        "      2.000s  v6  pod default/b: bound to n0 [scheduler-0/a]",
    ]
