"""Writes a history by hand, with no API server to stop a wrong write."""

import json
from copy import deepcopy

from muster.checker import check
from muster.checker.history import Ack, Ending, FaultMark, Header, history_lines, parse_history
from muster.inputs.documents import convert
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.patch import merge_patch
from muster_core.model.times import format_time

SCHEDULER = "scheduler-0/a"
START_S = 1_000_000.0


class Script:
    def __init__(self, **settings):
        self.settings = settings
        self.writes, self.marks, self.acks = [], [], []
        self.ending = {}
        self.objects = {}
        self.now_s = START_S
        self.version = 0
        self.session = SCHEDULER  # that makes the plans

    def write(self, verb, resource, key, manifest, *, writer="client", txn=None, deleted=False, plan=None):
        self.version += 1
        line = {"version": self.version, "time": self.now_s, "txn": txn or self.version, "writer": writer}
        line |= {"verb": verb, "resource": resource, "key": key, "deleted": deleted, "object": manifest}
        self.writes.append(json.dumps(line | ({"plan": plan} if plan else {})).encode())
        self.objects[resource, key] = manifest

    def create(self, *manifests, **options):
        for manifest in map(deepcopy, manifests):
            resource = resources.BY_KIND[manifest["apiVersion"], manifest["kind"]]
            manifest["metadata"]["uid"] = f"uid-{self.version}"
            if resource.namespaced:
                manifest["metadata"].setdefault("namespace", "default")
            self.write("create", resource.name, resources.key_of(manifest), manifest, **options)

    def patch(self, name, changes, resource=resources.PODS, verb="update", **options):
        key = name if resource == resources.NODES or "/" in name else f"default/{name}"
        self.write(verb, resource, key, merge_patch(self.objects[resource, key], changes), **options)

    def delete(self, name, resource=resources.PODS, **options):
        self.patch(name, {}, resource, "delete", deleted=True, **options)

    def set_phase(self, name, phase):
        self.patch(name, {"status": {"phase": phase}}, verb="status", writer="nodeagent-0")

    def _plan(self, snapshot):
        plan = {"entry": "", "snapshotVersion": self.version if snapshot is None else snapshot}
        outside = self.settings.get("schedulers") == 0
        return {"writer": self.session, "txn": self.version + 1, "plan": None if outside else plan}

    def bind(self, nodes, snapshot=None):
        """One transaction. `nodes` maps pod names to node names."""
        options = self._plan(snapshot)
        for name, node in nodes.items():
            changes = {"spec": {"nodeName": node}, "status": {"nominatedNodeName": None}}
            self.patch(name, changes, verb="bind", **options)

    def hold(self, nodes, victims=(), reason="Preemption", snapshot=None, grace_s=0, starts_in_s=None):
        """Victims without a grace period are gone at once."""
        options = self._plan(snapshot)
        for name in victims:
            self.patch(name, self._deletion(grace_s), verb="preempt", deleted=not grace_s, **options)
        for name, node in nodes.items():
            condition = {"type": "muster/RoomHeld", "status": "True", "reason": reason}
            if starts_in_s:
                condition["lastProbeTime"] = format_time(self.now_s + starts_in_s)
            status = {"nominatedNodeName": node, "conditions": [condition]}
            verb = "nominate" if reason == "Preemption" else "reserve"
            self.patch(name, {"status": status}, verb=verb, **options)

    def _deletion(self, grace_s):
        return {"metadata": {"deletionTimestamp": format_time(self.now_s + grace_s)}}

    def terminate(self, name, grace_s):
        self.patch(name, self._deletion(grace_s), verb="delete")

    def disrupt(self, name, cause):
        status = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": cause}]}
        self.patch(name, {"status": status}, verb="delete", deleted=True)

    def refuse(self, *names):
        """A scheduler has tried these pods, and says that they do not fit."""
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        for name in names:
            self.patch(name, {"status": status}, verb="status", writer=SCHEDULER)

    def release(self, name):
        self.patch(name, {"status": {"nominatedNodeName": None}}, verb="status", writer="queue")

    def wait(self, seconds):
        self.now_s += seconds

    def fault(self, seconds, control_plane=True, target="apiserver"):
        until = self.now_s + seconds
        self.marks.append(
            FaultMark(time=self.now_s, until=until, kind="kill", target=target, control_plane=control_plane)
        )

    def ack(self, verb, name, version=None):
        version = self.version if version is None else version
        self.acks.append(
            Ack(time=self.now_s, verb=verb, resource="pods", key=f"default/{name}", version=version)
        )

    def settle(self, **ending):
        self.wait(100)
        self.ending = {"settled": True} | ending

    def lines(self):
        header = Header(config=convert(self.settings, ClusterConfig, "test"))
        return list(
            history_lines(header, self.marks, self.acks, self.writes, Ending(time=self.now_s, **self.ending))
        )

    def verdict(self):
        return check(parse_history(self.lines()))
