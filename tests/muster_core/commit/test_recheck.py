"""Each guard refuses the plan that it is there for, and only once the cluster has moved."""

import json

import pytest

from muster_core.commit.fencing import MAX_FENCED, FencedSessions
from muster_core.commit.index import ClusterIndex
from muster_core.commit.recheck import Cluster, Rivals, recheck, recheck_rollback
from muster_core.commit.refusals import Guard, Refused
from muster_core.config import FeatureGates
from muster_core.model.amendment import Amendment
from muster_core.model.claims import Claim
from muster_core.model.pod import decode_pod
from muster_core.model.quota.record import ADMISSION, Admission
from muster_core.model.resources import BY_KIND, CONFIG_MAPS, NAMESPACES, NODES, POD_GROUPS
from muster_core.rpc.generated.apiserver_pb2 import Victim
from muster_core.rpc.plans import Plan
from tests.queues import cluster_queue, flavor, queued, team
from tests.support import GPU, node, pod, pod_group

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}
        ]
    }
}


def listening(name, **spec):
    manifest = pod(name, 0, **spec)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


def seat(**data):
    return {"kind": "ConfigMap", "metadata": {"name": "seat"}, "data": data}


def with_status(manifest, **status):
    return manifest | {"status": status}


def admitted(name, queue):
    return {ADMISSION: Admission(queue, f"pods/default/{name}", {GPU: "any"}).to_text()}


class World:
    """Three nodes of two GPUs. A gang `low` runs on n2, and the other pods wait.

    Queues a and b own two GPUs each. Of those, b uses three, on a node of its own.
    """

    def __init__(self):
        self.index, self.version, self.after_refusal = ClusterIndex(), 0, False
        self.cluster = Cluster(self.index, FeatureGates())
        self.write(node("n0", 2), node("n1", 2), node("n2", 2))
        self.write(pod_group("g", 2), pod("g-0", group="g"), pod("g-1", group="g"))
        self.write(pod_group("low", 1, disruptionMode={"all": {}}), pod("low-0", group="low", nodeName="n2"))
        self.write(pod("p", labels={"app": "web"}), pod("high", 2, priority=10))
        self.write(listening("http"), listening("http-too"), seat())
        self.write(flavor(), *team("a", 2, cohortName="all"), *team("b", 2, cohortName="all"), node("b", 4))
        self.write(*(pod(f"b-{n}", nodeName="b", annotations=admitted(f"b-{n}", "b")) for n in range(3)))
        self.write(queued(pod("one"), "a"), queued(pod("two", 2), "a"))
        self.snapshot = self.version

    def write(self, *manifests, writer="rival"):
        for manifest in manifests:
            self.version += 1
            name = manifest["metadata"]["name"]
            manifest["metadata"] = {"uid": name, "namespace": "default"} | manifest["metadata"]
            if manifest["kind"] == "Pod":
                decoded = decode_pod(json.dumps(manifest).encode())
                self.index.set_pod(decoded.key, decoded, self.version, writer)
            elif manifest["kind"] == "Node":
                self.index.set_object(NODES, name, manifest, self.version)
            elif manifest["kind"] == "ConfigMap":
                self.index.set_object(CONFIG_MAPS, f"default/{name}", manifest, self.version)
            elif manifest["kind"] == "Namespace":
                self.index.set_object(NAMESPACES, name, manifest, self.version)
            elif manifest["apiVersion"].startswith("kueue"):
                kind = BY_KIND[manifest["apiVersion"], manifest["kind"]]
                self.index.set_object(
                    kind.name, f"default/{name}" if kind.namespaced else name, manifest, self.version
                )
            else:
                self.index.set_object(POD_GROUPS, f"default/{name}", manifest, self.version)

    def remove_pod(self, name):
        self.index.set_pod(f"default/{name}", None, self.version, "rival")

    def send_bind(self, manifest, node_name):
        self.write(manifest)
        sent = self.index.state.pods[f"default/{manifest['metadata']['name']}"]
        self.cluster.in_flight[node_name] = {sent.uid: sent}

    def recheck(self, nodes, **fields):
        keys = [f"default/{name}" for name in nodes]
        plan = Plan("entry", self.snapshot, keys, list(nodes), list(nodes.values()), **fields)
        rivals = Rivals(self.index.placed_after(self.snapshot, "us"), self.index.state)
        return recheck(plan, self.cluster, rivals, self.after_refusal)


def guard_of(call, *arguments, **fields):
    with pytest.raises(Refused) as refused:
        call(*arguments, **fields)
    return refused.value.guard


def writing(*manifests):
    return lambda world: world.write(*manifests)


def break_the_tree(world):
    world.write(pod_group("g", 2, parentCompositePodGroupName="missing"))


LONE = {"nodes": {"p": "n0"}, "dependent": True}
GANG = {"nodes": {"g-0": "n0", "g-1": "n0"}, "whole": True}
HTTP = {"nodes": {"http": "n0"}}
PREEMPTION = {
    "nodes": {"high": "n2"},
    "action": Plan.NOMINATE,
    "victims": [Victim(pod="default/low-0", uid="low-0", node="n2")],
}
SEATED = LONE | {
    "claims": [Claim(CONFIG_MAPS, "default/seat", "seat", {"data": {"by": "p"}}, {"data": {"by": None}})]
}
WITHIN_QUOTA = {"nodes": {"one": "n0"}, "amendments": {"default/one": Amendment(admitted("one", "a"))}}
RECLAIM = {
    "nodes": {"two": "n0"},
    "action": Plan.NOMINATE,
    "amendments": {"default/two": Amendment(admitted("two", "a"))},
    "victims": [Victim(pod="default/b-2", uid="b-2", node="b", reason="its owner")],
}
OF_A = pod("x", annotations=admitted("x", "a"))
REPLACED = pod("p") | {"metadata": {"name": "p", "uid": "another"}}
NOMINEE = with_status(pod("x"), nominatedNodeName="n0")

# name: (the plan, what happens after its snapshot, the guard)
CASES = {
    "the pod is deleted": (LONE, lambda world: world.remove_pod("p"), Guard.POD_GONE),
    "the pod is replaced": (LONE, writing(REPLACED), Guard.POD_GONE),
    "the pod is relabelled": (LONE, writing(pod("p")), Guard.POD_CHANGED),
    "a member is bound": (GANG, writing(pod("g-1", group="g", nodeName="n1")), Guard.POD_CHANGED),
    "an earlier plan falls": (LONE, lambda world: setattr(world, "after_refusal", True), Guard.DEPENDENCY),
    "the server restarts": (
        LONE,
        lambda world: setattr(world.index, "complete_after", world.version + 1),
        Guard.SNAPSHOT_TOO_OLD,
    ),
    "the node is cordoned": (LONE, writing(node("n0", 2, unschedulable=True)), Guard.NODE_CHANGED),
    "the node is deleted": (
        LONE,
        lambda world: world.index.set_object(NODES, "n0", None, 0),
        Guard.NODE_CHANGED,
    ),
    "a rival nominates the node": (LONE, writing(NOMINEE), Guard.NODE_NOMINATED),
    "a rival repels the pod": (LONE, writing(pod("x", nodeName="n1", affinity=APART)), Guard.POD_RULES),
    "the parent is missing": (GANG, break_the_tree, Guard.BROKEN_TREE),
    "the group is resized": (GANG, writing(pod_group("g", 1)), Guard.GROUP_CHANGED),
    "a rival places a member": (GANG, writing(pod("g-2", group="g", nodeName="n1")), Guard.GROUP_TAKEN),
    "the member that it counts on is deleted": (
        {"nodes": {"low-1": "n0"}, "binding": "whole"},
        lambda world: world.remove_pod("low-0"),
        Guard.MINIMUM,
    ),
    "room is left for one member of two": (GANG, writing(pod("x", nodeName="n0")), Guard.ROOM),
    "a bind in flight takes the room": (GANG, lambda world: world.send_bind(pod("x"), "n0"), Guard.ROOM),
    "the port is taken": (HTTP, writing(listening("x", nodeName="n0")), Guard.PORTS),
    "a bind in flight takes the port": (
        HTTP,
        lambda world: world.send_bind(listening("x"), "n0"),
        Guard.PORTS,
    ),
    "what it claims is taken": (SEATED, writing(seat(by="x")), Guard.CLAIM),
    "what it claims is replaced": (
        SEATED,
        writing(seat() | {"metadata": {"name": "seat", "uid": "another"}}),
        Guard.CLAIM,
    ),
    "a rival borrows the quota": (
        WITHIN_QUOTA,
        writing(pod("x", nodeName="n1", annotations=admitted("x", "b"))),
        Guard.QUOTA,
    ),
    "a bind in flight takes the quota": (
        WITHIN_QUOTA,
        lambda world: world.send_bind(OF_A, "n1"),
        Guard.QUOTA,
    ),
    "the quota is promised to a preemptor": (
        WITHIN_QUOTA,
        writing(
            with_status(
                OF_A | {"metadata": OF_A["metadata"] | {"creationTimestamp": "2026-01-01T00:00:00Z"}},
                nominatedNodeName="n1",
            )
        ),
        Guard.QUOTA,
    ),
    "the queue is changed": (WITHIN_QUOTA, writing(cluster_queue("a", 3, cohortName="all")), Guard.QUOTA),
    "the victims no longer free enough quota": (
        RECLAIM,
        writing(pod("x", nodeName="n1", annotations=admitted("x", "b"))),
        Guard.QUOTA,
    ),
    "the victim's queue borrows no more": (RECLAIM, lambda world: world.remove_pod("b-0"), Guard.QUOTA),
    "a rival binds beside the victim": (PREEMPTION, writing(pod("x", nodeName="n2")), Guard.NODE_TAKEN),
    "the victim is elsewhere": (PREEMPTION, writing(pod("low-0", group="low")), Guard.VICTIM_MOVED),
    "the victim is as important": (
        PREEMPTION,
        lambda world: world.write(pod("low-0", group="low", nodeName="n2", priority=10), writer="us"),
        Guard.VICTIM_PRIORITY,
    ),
    "the victim's gang grows": (
        PREEMPTION,
        writing(pod("low-1", group="low", nodeName="n1")),
        Guard.WHOLE_DISRUPTION,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plan_holds_until(name):
    plan, change, guard = CASES[name]
    world = World()
    world.write(pod_group("low", 2, disruptionMode={"all": {}}), pod("low-1", group="low"))
    world.snapshot = world.version
    assert [member.name for member in world.recheck(**plan).pods] == list(plan["nodes"])
    change(world)
    assert guard_of(world.recheck, **plan) == guard


def test_every_guard_of_a_plan_has_a_case():
    assert {case[2] for case in CASES.values()} == set(Guard) - {Guard.FENCED, Guard.NEEDLESS_ROLLBACK}


def test_two_pods_of_one_plan_cannot_share_a_port():
    world = World()
    world.recheck({"http": "n0", "http-too": "n1"})
    assert guard_of(world.recheck, {"http": "n0", "http-too": "n0"}) == Guard.PORTS


def test_rechecking_takes_no_room():
    world = World()
    for _ in range(2):
        assert world.recheck({"p": "n2"}).victims == ()
    assert world.index.occupancy["n2"].used["pods"] == 1


def test_a_bind_in_flight_counts_once_when_the_watch_shows_it():
    world = World()
    world.send_bind(pod("x"), "n0")
    world.write(pod("x", nodeName="n0"), writer="")
    assert len(world.recheck({"p": "n0"}).pods) == 1


def test_our_own_placements_are_no_rivals():
    world = World()
    world.write(NOMINEE, pod("g-2", group="g", nodeName="n1"), writer="us")
    assert world.recheck(**GANG).groups == [f"{POD_GROUPS}/default/g"]


def test_a_victim_that_has_left_is_not_evicted():
    world = World()
    assert [victim.name for victim in world.recheck(**PREEMPTION).victims] == ["low-0"]
    world.remove_pod("low-0")
    assert world.recheck(**PREEMPTION).victims == []


def test_only_a_nomination_may_leave_a_pod_without_a_node():
    world, nodes = World(), {"g-0": "n0", "g-1": ""}
    added = world.recheck(nodes, action=Plan.RESERVE).added
    assert {key: len(pods) for key, pods in added.items()} == {f"{POD_GROUPS}/default/g": 1}
    assert guard_of(world.recheck, nodes) == Guard.NODE_CHANGED


@pytest.mark.parametrize("broken_tree", [False, True])
def test_a_gang_is_rolled_back_only_while_it_is_partial(broken_tree):
    world = World()
    if broken_tree:
        break_the_tree(world)
    world.write(pod("g-0", group="g", nodeName="n0"))
    member = world.index.state.pods["default/g-0"]
    recheck_rollback(member, world.cluster)
    world.write(pod("g-1", group="g", nodeName="n0"))
    assert guard_of(recheck_rollback, member, world.cluster) == Guard.NEEDLESS_ROLLBACK


def test_the_newest_fenced_sessions_are_refused():
    fenced = FencedSessions()
    for number in range(MAX_FENCED + 1):
        fenced.add(f"s{number}")
    fenced.check("s0")
    assert guard_of(fenced.check, "s1") == guard_of(fenced.check, f"s{MAX_FENCED}") == Guard.FENCED


def labelled(manifest, **labels):
    return manifest | {"metadata": manifest["metadata"] | {"labels": labels}}


TEAM = {"kind": "Namespace", "metadata": {"name": "team"}}


@pytest.mark.parametrize(
    ("on_n1", "placed", "change", "holds"),
    [
        ({"affinity": APART}, {}, labelled(node("n1", 2), zone="a"), False),
        ({}, {"affinity": APART}, labelled(node("n1", 2), zone="a"), False),
        ({"affinity": APART, "nodeName": "gone"}, {}, node("gone", 2), False),
        ({"affinity": APART}, {}, labelled(TEAM, tier="gold"), False),
        ({}, {}, labelled(node("n1", 2), zone="a"), True),
        ({"affinity": APART}, {"affinity": APART}, node("n1", 4), True),
        ({"affinity": APART}, {"affinity": APART}, node("empty", 2), True),
    ],
)
def test_a_plan_falls_if_new_labels_may_bring_anti_affinity_to_bear(on_n1, placed, change, holds):
    world = World()
    world.write(dict(TEAM), pod("x", **{"nodeName": "n1"} | on_n1), pod("new", **placed))
    world.snapshot = world.version
    world.write(dict(change))
    if holds:
        assert [one.name for one in world.recheck({"new": "n0"}).pods] == ["new"]
    else:
        with pytest.raises(Refused) as refusal:
            world.recheck({"new": "n0"})
        assert refusal.value.guard == Guard.POD_RULES
