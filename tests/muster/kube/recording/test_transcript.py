"""From what watches showed to the checker's verdict."""

import json

from msgspec.structs import replace

from muster.checker import check
from muster.checker.history import Ending, Header, history_lines, parse_history
from muster.kube.recording.ordering import Changed, Listed, Ordering
from muster.kube.recording.redaction import redact
from muster.kube.recording.transcript import Transcript
from muster.kube.second_scheduler import for_real_cluster
from muster_core.config import ClusterConfig
from muster_core.model.patch import merge_patch
from muster_core.model.resources import NODES, PODS, RESOURCES, key_of
from tests.muster.kube.clusters import gang, pod
from tests.support import node, slots


def seen(manifest, changes=None):
    resource = RESOURCES[NODES if manifest["kind"] == "Node" else PODS]
    metadata = {"uid": manifest["metadata"]["name"]} | (
        {"namespace": "default"} if resource.namespaced else {}
    )
    manifest = merge_patch(merge_patch(manifest, {"metadata": metadata}), changes or {})
    return resource.name, key_of(manifest), redact(resource, "v1", json.dumps(manifest).encode())


def on(node):
    return {"spec": {"nodeName": node}}


def marked(reason, message=""):
    mark = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    return {"status": {"conditions": [mark]}}


class Recording:
    def __init__(self, nodes, *pods):
        self.transcript, self.lines, self.now_s = Transcript(), [], 1000.0
        self.list(NODES, *map(seen, nodes))
        self.list(PODS, *map(seen, pods))

    def list(self, resource, *objects):
        self.now_s += 1
        self.lines += self.transcript.take(Listed(resource, self.now_s, {key: it for _, key, it in objects}))

    def watch(self, manifest, changes=None, deleted=False):
        self.now_s += 1
        resource, key, manifest = seen(manifest, changes)
        self.lines += self.transcript.take(Changed(resource, self.now_s, key, manifest, deleted))

    def last(self):
        write = json.loads(self.lines[-1])
        return write["verb"], write["writer"]

    def verdict(self):
        header = Header(config=replace(for_real_cluster(ClusterConfig()), schedulers=0))
        return check(parse_history(history_lines(header, [], [], self.lines, Ending(time=self.now_s + 100))))


def test_a_victim_is_told_from_a_pod_that_was_just_deleted():
    victim, other = (pod(name, nodeName=node, schedulerName="theirs") for name, node in ("v0", "o1"))
    recording = Recording([node("0"), node("1")], victim, other, pod("p", priority=1))
    mark = marked("PreemptionByScheduler", "muster: preempting to make room for default/p")
    recording.watch(victim, mark)
    recording.watch(victim, mark, deleted=True)
    assert recording.last() == ("preempt", "muster")
    recording.watch(other, deleted=True)
    assert recording.last() == ("delete", "unknown")
    verdict = recording.verdict()
    assert verdict.ok and verdict.counts["evictions of another scheduler's pods"] == 1


def test_a_mark_that_its_scheduler_never_acted_on_does_not_explain_a_later_deletion():
    members = gang("kueue", "g", 2, nodeName="n0")
    for reason in ("PreemptionByScheduler", "GangRollback"):
        recording = Recording([node("n0", 2)], *members)
        recording.watch(members[0], marked(reason))
        recording.now_s += 60
        recording.watch(members[0], marked(reason), deleted=True)
        assert recording.last() == ("delete", "unknown") and recording.verdict().ok


def test_a_bind_in_a_gap_may_take_room_that_was_freed_in_the_gap():
    recording = Recording(slots(1), pod("a-new"), pod("z-old", nodeName="n0"))
    recording.list(PODS, seen(pod("a-new"), on("n0")))
    verdict = recording.verdict()
    assert verdict.ok and verdict.counts["binds"] == 1


def test_a_bind_in_a_gap_that_overcommits_is_caught():
    old = pod("old", nodeName="n0")
    recording = Recording(slots(1), pod("new"), old)
    recording.list(PODS, seen(pod("new"), on("n0")), seen(old))
    assert set(recording.verdict().broken) == {"room"}


def test_a_bind_in_a_gap_is_not_held_against_a_cordon_that_may_have_come_after_it():
    recording = Recording(slots(1), pod("p"))
    recording.watch(node("n0", unschedulable=True))
    recording.now_s += 60
    recording.list(PODS, seen(pod("p"), on("n0")))
    assert recording.verdict().ok


def test_a_gang_that_may_have_been_whole_in_a_gap_is_not_called_partial():
    first, second = gang("kueue", "g", 2)
    recording = Recording(slots(2), first, second)
    recording.list(PODS, seen(first, on("n0")))
    assert recording.verdict().ok
    recording = Recording(slots(2), first, second)
    recording.list(PODS, seen(first, on("n0")), seen(second))
    assert set(recording.verdict().broken) == {"partial-gang"}


def test_a_name_that_is_used_again_in_a_gap_is_a_new_object():
    recording = Recording(slots(2), pod("p", nodeName="n0"))
    recording.list(PODS, seen(pod("p", nodeName="n1"), {"metadata": {"uid": "second"}}))
    recording.list(NODES, seen(node("n1"), {"metadata": {"uid": "second"}}))
    assert recording.verdict().ok


def test_a_heartbeat_is_no_write():
    recording = Recording(slots(1))
    recording.watch(node("n0"), {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": "now"}]}})
    assert len(recording.lines) == 1


def test_nothing_that_could_be_a_secret_is_kept():
    container = {"name": "main", "image": "SECRET", "command": ["SECRET"], "args": ["SECRET"]}
    container |= {"env": [{"name": "A", "value": "SECRET"}], "envFrom": [{"secretRef": {"name": "SECRET"}}]}
    container |= {"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "A", "value": "SECRET"}]}}}
    volumes = [{"name": "a", "secret": {"secretName": "SECRET"}}, {"name": "b", "ephemeral": {"x": "SECRET"}}]
    spec = {kind: [container] for kind in ("containers", "initContainers", "ephemeralContainers")}
    spec |= {"volumes": volumes, "imagePullSecrets": [{"name": "SECRET"}], "someLaterField": "SECRET"}
    annotations = dict.fromkeys(("kubectl.kubernetes.io/last-applied-configuration", "token"), "SECRET")
    status = {"message": "SECRET", "containerStatuses": [{"name": "main", "state": {"x": "SECRET"}}]}
    changes = {"metadata": {"annotations": annotations}, "spec": spec, "status": status}
    _, _, kept = seen(pod("p"), changes)
    assert "SECRET" not in json.dumps(kept) and kept["spec"]["volumes"] == [{"ephemeral": {}}]
    assert "SECRET" not in json.dumps(seen(node("n"), {"metadata": {"annotations": annotations}}))


def test_a_node_whose_watch_was_slower_still_comes_before_the_bind_that_followed_it():
    ordering = Ordering()
    ordering.add(8, Changed(PODS, 1.0, "bind", {}, False))
    ordering.add(7, Changed(NODES, 2.0, "new node", {}, False))
    ordering.add(9, Changed(NODES, 3.0, "cordon", {}, False))
    assert [(news.key, news.time_s) for news in ordering.release(1.0)] == [("new node", 1.0), ("bind", 1.0)]
    assert len(ordering) == 1
