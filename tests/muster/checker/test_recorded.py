"""What only a recorded history has: evictions without plans, and resizes."""

from tests.muster.checker.pairs import pair
from tests.support import gang, node, pod


def disrupt(s, name, reason, message="", verb="preempt", writer="muster"):
    s.settings |= {"schedulers": 0, "scheduling": {"names": ["muster"]}}
    mark = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    s.patch(name, {"status": {"conditions": [mark]}}, verb=verb, writer=writer, deleted=True)


def preempt(s, name, room_for="default/p"):
    disrupt(s, name, "PreemptionByScheduler", f"muster: preempting to make room for {room_for}")


@pair("victim-priority")
def test_an_equal_is_evicted(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0", priority=4 + broken))
    s.create(pod("p", priority=5, schedulerName="muster"))
    preempt(s, "old")


@pair("victim-priority")
def test_a_pod_that_never_preempts_evicts(s, broken):
    policy = "Never" if broken else "PreemptLowerPriority"
    s.create(node("n0"), pod("old", nodeName="n0"))
    s.create(pod("p", priority=5, schedulerName="muster", preemptionPolicy=policy))
    preempt(s, "old")


@pair("victim-priority")
def test_the_gang_that_is_named_is_not_the_one_that_outranks_the_victim(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"))
    s.create(*gang("high", 2, priority=5, schedulerName="muster"), *gang("low", 2, schedulerName="muster"))
    preempt(s, "old", "default/low" if broken else "default/high")


@pair("victim-priority")
def test_only_another_schedulers_pod_outranks_the_victim(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"))
    s.create(pod("p", priority=5, schedulerName="muster" if broken else "default-scheduler"))
    disrupt(s, "old", "PreemptionByScheduler", writer="default-scheduler")


@pair("victim-priority")
def test_the_preemptor_left_long_before(s, broken):
    s.create(node("n0"), pod("old", nodeName="n0"), pod("p", priority=5, schedulerName="muster"))
    s.delete("p")
    s.wait(60 if broken else 1)
    preempt(s, "old")


@pair("partial-gang")
def test_another_schedulers_pod_is_rolled_back(s, broken):
    group, member, _ = gang("g", 2, nodeName="n0", schedulerName="volcano" if broken else "muster")
    s.create(node("n0"), group, member)
    disrupt(s, "g-0", "GangRollback", verb="delete")


@pair("whole-disruption")
def test_another_schedulers_pod_is_released(s, broken):
    s.create(node("n0"), *gang("g", 2, nodeName="n0", schedulerName="volcano" if broken else "muster"))
    disrupt(s, "g-0", "GangReleased", verb="delete")


@pair("room", schedulers=0)
def test_a_resize_counts_unless_the_kubelet_has_refused_it(s, broken):
    pending = {"type": "PodResizePending", "status": "True", "reason": "Deferred" if broken else "Infeasible"}
    actual = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
    status = {"conditions": [pending], "containerStatuses": [actual]}
    s.create(node("n0", cpu=4), pod("grown", 0, cpu=4, nodeName="n0") | {"status": status}, pod("p", cpu=3))
    s.bind({"p": "n0"})


@pair("victim-priority")
def test_a_gang_without_a_name_goes_by_its_owners(s, broken):
    member = pod("p", priority=5, schedulerName="muster", annotations={"kai.scheduler/batch-min-member": "1"})
    member["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    s.create(node("n0"), pod("old", nodeName="n0"), member)
    preempt(s, "old", "default/other" if broken else "default/train")
