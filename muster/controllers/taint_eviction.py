"""Deletes pods from nodes with a NoExecute taint, once their toleration has run out."""

import math

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.node_conditions import NOT_READY, UNREACHABLE
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.selectors import Taint
from muster_core.model.times import parse_time
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_TOLERATED_BY_DEFAULT = (UNREACHABLE, NOT_READY)

_mentions_no_execute = mentioning("NoExecute")


class TaintEviction(Controller):
    watches = (resources.NODES, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._tainted: dict[str, dict[Taint, float]] = {}  # by node, since when

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.NODES:
            for _, name, data, deleted in changes:
                if name in self._tainted or _mentions_no_execute(data):
                    self._set_taints(name, None if deleted else data, now_s)
        elif self._tainted:
            for _, _, data, _ in changes:
                if (node := decode_pod(data).node) in self._tainted:
                    self.mark(node)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        if (taints := self._tainted.get(key)) is None:
            return []
        evictions = []
        for pod in self.view.pods_on(key):
            if pod.deletion or pod.finished:
                continue
            due_s = min(self._tolerated_until_s(pod, taint, since_s) for taint, since_s in taints.items())
            if due_s <= now_s:
                message = "Taint manager: deleting due to NoExecute taint"
                evictions.append(
                    operations.delete(
                        resources.PODS, pod.key, pod.uid, cause="DeletionByTaintManager", message=message
                    )
                )
            elif due_s < math.inf:
                self.mark_at(key, due_s)
        return evictions

    def _set_taints(self, name: str, data: bytes | None, now_s: float) -> None:
        before = self._tainted.pop(name, {})
        spec = {} if data is None else msgspec.json.decode(data).get("spec") or {}
        for item in spec.get("taints") or ():
            if item["effect"] == "NoExecute":
                taint = Taint(item["key"], item.get("value") or "", item["effect"])
                since_s = parse_time(item["timeAdded"]) if "timeAdded" in item else before.get(taint, now_s)
                self._tainted.setdefault(name, {})[taint] = since_s
        self.mark(name)

    def _tolerated_until_s(self, pod: Pod, taint: Taint, since_s: float) -> float:
        since_s = max(since_s, parse_time(pod.created))
        for toleration in pod.shape.tolerations:
            if toleration.tolerates(taint):
                return math.inf if toleration.seconds is None else since_s + toleration.seconds
        if taint.key in _TOLERATED_BY_DEFAULT:
            return since_s + self.config.node_lifecycle.default_toleration
        return 0.0
