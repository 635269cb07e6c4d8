"""Plans that are spoiled on their way to the API server, each in a way that one guard must notice."""

from muster.fuzz.objects import manifest_of, policy
from muster.fuzz.stage import NODE_CPU, Stage, Story
from muster_core.config import ClusterConfig, Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest
from muster_core.rpc import faults
from muster_core.rpc.transport import APISERVER, QUEUE

_HALF = NODE_CPU // 2
_CORDON = {"spec": {"unschedulable": True}}
_ONE_NODE = {"topology": [{"key": HOSTNAME}]}


def possible(config: ClusterConfig) -> list[Story]:
    gates = config.feature_gates
    found: list[Story] = [node_changes, room_is_taken, port_is_taken, rival_is_repelled, pod_is_made_again]
    found += [pod_is_relabelled, leader_is_refused, api_server_forgets, victims_node_is_taken]
    if gates.workload_scheduling_cycle:
        found += [minimum_is_raised, member_is_lost, member_lands_elsewhere, parent_is_deleted]
        found += [victims_group_grows]
        if not gates.atomic_gang_bind:
            found += [victim_is_not_bound_yet, last_bind_overtakes_rollback]
    if config.schedulers > 1 and config.queue.order != "fifo":
        found += [node_is_nominated, scheduler_comes_back, scheduler_comes_back]
    return found


def _slow_to_stop(pod: Manifest) -> Manifest:
    pod["metadata"]["annotations"] = {"muster/stop-takes": "25s"}
    return pod


# Plans that bind


def node_changes(stage: Stage) -> None:
    node = stage.node()
    stage.set_up(node)
    stage.apply(0, *stage.work(2))
    changes: list[Manifest] = [
        _CORDON,
        {"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}},
        {"metadata": {"labels": {"aside": None}}},
    ]
    stage.patch(stage.hold_plan(), node, stage.dice.choice(changes))


def room_is_taken(stage: Stage) -> None:
    stage.set_up(stage.node())
    stage.apply(0, *stage.work(_HALF))
    stage.apply(stage.hold_plan(), stage.pod("rival", _HALF + 1, on="node"))


def port_is_taken(stage: Stage) -> None:
    work, rival = stage.pod("work"), stage.pod("rival", on="node")
    for pod in (work, rival):
        address = stage.dice.one_of({}, {"hostIP": "127.0.0.2"})
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8000} | address]
    stage.set_up(stage.node())
    stage.apply(0, work)
    stage.apply(stage.hold_plan(), rival)


def rival_is_repelled(stage: Stage) -> None:
    work, rival = stage.pod("work"), stage.pod("rival", on="node")
    pod, other = stage.dice.one_of((work, "rival"), (rival, "work"))
    pod["spec"]["affinity"] = stage.affinity("podAntiAffinity", other)
    stage.set_up(stage.node())
    stage.apply(0, work)
    stage.apply(stage.hold_plan(), rival)


def pod_is_made_again(stage: Stage) -> None:
    stage.set_up(stage.node())
    stage.apply(0, work := stage.pod("work"))
    stage.delete(at_s := stage.hold_plan(), work)
    stage.apply(at_s + 0.01, stage.pod("work", tolerations=[]))


def pod_is_relabelled(stage: Stage) -> None:
    loner = stage.pod("loner", on="node", affinity=stage.affinity("podAntiAffinity", "noisy"))
    stage.set_up(stage.node(), loner)
    stage.apply(0, work := stage.pod("work"))
    stage.patch(stage.hold_plan(), work, {"metadata": {"labels": {"part": stage.name("noisy")}}})


def leader_is_refused(stage: Stage) -> None:
    """The follower was placed beside a pod that never gets there."""
    leader = stage.pod("leader", priority=1)
    stage.set_up(stage.node())
    stage.apply(0, leader, stage.pod("follower", affinity=stage.affinity("podAffinity", "leader")))
    stage.delete(stage.hold_plan(), leader)


def api_server_forgets(stage: Stage) -> None:
    """After a restart it no longer knows which pods were placed since the plan's snapshot."""
    stage.set_up(stage.node())
    stage.pause_planner(3)
    stage.apply(0, stage.pod("work", affinity=stage.affinity("podAntiAffinity", "rival")))
    stage.apply(0.2, stage.pod("rival", on="node"))
    stage.fault(0.5, faults.Kill(target=APISERVER))


# Plans that bind a group


def minimum_is_raised(stage: Stage) -> None:
    group = stage.group("gang", 2)
    stage.set_up(stage.node())
    stage.apply(0, group, stage.pod("a", group="gang"), stage.pod("b", group="gang"))
    stage.patch(stage.hold_plan(), group, {"spec": {"schedulingPolicy": policy(3)}})


def member_is_lost(stage: Stage) -> None:
    running = stage.pod("a", on="node", group="gang")
    stage.set_up(stage.node(), stage.group("gang", 2), running)
    stage.apply(0, stage.pod("b", group="gang"))
    stage.delete(stage.hold_plan(), running)


def member_lands_elsewhere(stage: Stage) -> None:
    stage.set_up(stage.node(), stage.group("gang", 1, schedulingConstraints=_ONE_NODE))
    stage.apply(0, stage.pod("a", group="gang"))
    stage.apply(stage.hold_plan(), stage.node("other"), stage.pod("b", on="other", group="gang"))


def parent_is_deleted(stage: Stage) -> None:
    def part(name: str) -> Manifest:
        return {"workloadName": stage.name("workload"), "templateName": name}

    spec = {"schedulingPolicy": policy(1, "minGroupCount"), "workloadRef": part("parent")}
    parent = manifest_of(resources.COMPOSITES, stage.name("parent"), "default", spec=spec)
    child = stage.group("gang", 1, parentCompositePodGroupName=stage.name("parent"), workloadRef=part("gang"))
    stage.set_up(stage.node(), parent, child)
    stage.apply(0, stage.pod("a", group="gang"))
    stage.delete(stage.hold_plan(), parent)


def last_bind_overtakes_rollback(stage: Stage) -> None:
    """The queue sees the first of two binds, and nothing more until its time for the gang is up."""
    blind = Duration(stage.config.scheduling.partial_gang_timeout + 2)
    stage.set_up(stage.node())
    stage.slow_commits(1, for_s=4)
    stage.apply(0, stage.group("gang", 2), stage.pod("a", group="gang"), stage.pod("b", group="gang"))
    stage.fault(1.5, faults.CutWatch(target=QUEUE, duration=blind))


# Plans that evict


def victims_node_is_taken(stage: Stage) -> None:
    stage.set_up(stage.node(), stage.pod("victim", _HALF, on="node"))
    stage.apply(0, stage.pod("preemptor", NODE_CPU, priority=10))
    stage.apply(stage.hold_plan(), stage.pod("rival", on="node", priority=20))


def victims_group_grows(stage: Stage) -> None:
    group = stage.group("gang", 1, disruptionMode={"all": {}})
    stage.set_up(stage.node(), group, stage.pod("a", NODE_CPU, on="node", group="gang"))
    stage.apply(0, stage.pod("preemptor", NODE_CPU, priority=10))
    stage.apply(stage.hold_plan(), stage.node("other"), stage.pod("b", on="other", group="gang"))


def victim_is_not_bound_yet(stage: Stage) -> None:
    """A gang is bound pod by pod, and a plan that evicts it overtakes its last pods."""
    stage.set_up(stage.node())
    stage.slow_commits(0.5, for_s=5)
    stage.apply(0, stage.group("gang", 4), *(stage.pod(f"low-{n}", 2, group="gang") for n in range(4)))
    stage.apply(0.1, stage.pod("preemptor", NODE_CPU, priority=10))


# Two schedulers


def node_is_nominated(stage: Stage) -> None:
    stage.set_up(stage.node(), _slow_to_stop(stage.pod("victim", _HALF, on="node")))
    stage.pause_planner(2)
    stage.apply(0, stage.pod("filler", _HALF))
    stage.apply(0.5, stage.pod("preemptor", NODE_CPU, priority=10))


def scheduler_comes_back(stage: Stage) -> None:
    """It was presumed dead, and another has found cheaper victims for its preemptor. Both could evict."""
    stage.set_up(stage.node(), stage.pod("victim", NODE_CPU, on="node", priority=5))
    stage.pause_planner(stage.config.queue.lease_timeout + 2)
    stage.apply(0, stage.pod("preemptor", NODE_CPU, priority=10))
    stage.apply(1, stage.node("other"), _slow_to_stop(stage.pod("cheaper", NODE_CPU, on="other")))
