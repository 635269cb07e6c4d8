"""Every bind obeys the pod's constraints."""

from muster_core.model import resources
from muster_core.model.node import ZONE
from tests.muster.checker.builders import (
    PER_POD,
    REQUIRED,
    WEB,
    near,
    nodes,
    spread,
)
from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


@pair("bound-once")
def test_a_pod_moves(s, broken):
    s.create(*nodes("a", "a"), pod("p"))
    s.bind({"p": "n0"})
    if not broken:
        s.delete("p")
        s.create(pod("p"))
    s.bind({"p": "n1"})


@pair("bound-once")
def test_a_gated_pod_is_bound(s, broken):
    s.create(node("n0"), pod("p", schedulingGates=[{"name": "x"}] * broken))
    s.bind({"p": "n0"})


@pair("bound-once")
def test_another_schedulers_pod_is_bound(s, broken):
    s.create(node("n0"), pod("p", schedulerName="volcano" if broken else "muster"))
    s.bind({"p": "n0"})


@pair("room")
def test_a_terminating_pod_keeps_its_room(s, broken):
    s.create(node("n0"), pod("a"), pod("b"))
    s.bind({"a": "n0"})
    s.patch("a", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, verb="delete")
    if not broken:
        s.set_phase("a", "Succeeded")
    s.bind({"b": "n0"})


@pair("room")
def test_init_containers_count_with_the_sidecars_before_them(s, broken):
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}
    setup = {"resources": {"requests": {"cpu": "3"}}}
    containers = [sidecar, setup] if broken else [setup, sidecar]
    s.create(node("n0", cpu=4), pod("p", cpu="2", initContainers=containers, overhead={"cpu": "1m"}))
    s.bind({"p": "n0"})


@pair("room")
def test_a_node_that_shrank_takes_pods_that_need_none_of_it(s, broken):
    s.create(node("n0"), pod("a", nodeName="n0"), pod("b", nodeName="n0"), pod("c", gpus=int(broken), cpu=1))
    s.bind({"c": "n0"})


@pair("host-ports")
def test_a_port_is_used_twice(s, broken):
    first, second = pod("a"), pod("b")
    first["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "hostIP": "10.0.0.1"}]
    second["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "protocol": "TCP" if broken else "UDP"}]
    s.create(node("n0", 2), first, second)
    s.bind({"a": "n0"})
    s.bind({"b": "n0"})


@pair("node-rules")
def test_a_selector_is_ignored(s, broken):
    s.create(*nodes("a", "b"), pod("p", nodeSelector={ZONE: "a"}))
    s.bind({"p": f"n{int(broken)}"})


@pair("node-rules")
def test_node_affinity_is_ignored(s, broken):
    term = {"matchExpressions": [{"key": ZONE, "operator": "Lt", "values": ["10"]}]}
    s.create(
        *nodes("9", "10"), pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})
    )
    s.bind({"p": f"n{int(broken)}"})


@pair("node-rules")
def test_a_taint_is_ignored(s, broken):
    toleration = {"key": "k", "value": "other" if broken else "v"}
    s.create(node("n0", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}]))
    s.create(pod("p", tolerations=[toleration]))
    s.bind({"p": "n0"})


@pair("node-rules", schedulers=0)
def test_an_outside_scheduler_may_see_a_cordon_a_little_late(s, broken):
    s.create(node("n0"), pod("p"))
    s.wait(100)
    s.patch("n0", {"spec": {"unschedulable": True}}, resources.NODES)
    s.wait(100 if broken else 1)
    s.bind({"p": "n0"})


@pair("anti-affinity")
def test_a_pod_joins_one_that_it_repels(s, broken):
    s.create(*nodes("a", "b", "a"), pod("web", labels=WEB, nodeName="n0"))
    s.create(pod("p", affinity=near("podAntiAffinity")))
    s.bind({"p": f"n{1 + broken}"})


@pair("anti-affinity")
def test_a_pod_joins_one_that_repels_it_from_another_namespace(s, broken):
    shy = pod(
        "shy", nodeName="n0", affinity=near("podAntiAffinity", namespaceSelector={} if broken else None)
    )
    shy["metadata"]["namespace"] = "team"
    s.create(*nodes("a", "a"), shy, pod("web", labels=WEB))
    s.bind({"web": "n1"})


@pair("pod-affinity")
def test_affinity_is_judged_on_the_snapshot(s, broken):
    s.create(*nodes("a", "a"), pod("web", labels=WEB, nodeName="n0"), pod("p", affinity=near("podAffinity")))
    s.delete("web")
    s.bind({"p": "n1"}, snapshot=s.version - (not broken))


@pair("pod-affinity")
def test_only_one_member_can_be_the_first(s, broken):
    s.create(*nodes("a", "a", "b"), *gang("g", 2, labels=WEB, affinity=near("podAffinity")))
    s.bind({"g-0": "n0", "g-1": f"n{1 + broken}"})


@pair("pod-affinity", **PER_POD)
def test_a_member_may_be_bound_before_the_one_that_attracts_it(s, broken):
    s.create(
        *nodes("a", "a"), pod("p", affinity=near("podAffinity")), pod("q", labels=None if broken else WEB)
    )
    s.bind({"p": "n0"})


@pair("spreading")
def test_a_gang_piles_up_in_one_zone(s, broken):
    s.create(*nodes("a", "b", gpus=4), *gang("g", 3, **spread()))
    s.bind({"g-0": "n0", "g-1": "n0", "g-2": "n0" if broken else "n1"})


@pair("spreading")
def test_lone_pods_of_one_snapshot_pile_up(s, broken):
    s.create(*nodes("a", "b", gpus=4), *(pod(name, **spread()) for name in "pqr"))
    snapshot = s.version
    for name, target in zip("pqr", ["n0", "n0", "n0" if broken else "n1"], strict=True):
        if broken or name != "q":
            s.bind({name: target}, snapshot)


@pair("spreading")
def test_spreading_is_judged_on_the_snapshot(s, broken):
    s.create(
        *nodes("a", "b", gpus=4), pod("x", labels=WEB, nodeName="n0"), pod("y", labels=WEB, nodeName="n1")
    )
    s.create(pod("p", **spread()))
    s.delete("y")
    s.bind({"p": "n0"}, snapshot=s.version - (not broken))


@pair("spreading")
def test_too_few_domains_count_as_an_empty_one(s, broken):
    s.create(
        *nodes("a", gpus=4), pod("x", labels=WEB, nodeName="n0"), pod("p", **spread(minDomains=1 + broken))
    )
    s.bind({"p": "n0"})
