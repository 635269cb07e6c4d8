"""A workload has no more live pods than it asks for, and at most one for each ordinal."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import msgspec

from muster.checker.case import Case
from muster.checker.objects import Pod
from muster.checker.specs import Plain

# By resource: the name of its controller, and how many pods of its own a spec asks for.
_ASKED: dict[str, tuple[str, Callable[[Plain], int]]] = {
    "replicasets.apps": ("replicaset", lambda spec: spec["replicas"]),
    "statefulsets.apps": ("statefulset", lambda spec: spec["replicas"]),
    "pytorchjobs.kubeflow.org": (
        "pytorchjob",
        lambda spec: sum(role["replicas"] for role in spec["pytorchReplicaSpecs"].values()),
    ),
    "leaderworkersets.leaderworkerset.x-k8s.io": (
        "leaderworkerset",
        lambda spec: spec["replicas"] * spec["leaderWorkerTemplate"]["size"],
    ),
}
_ORDINALS = ("apps.kubernetes.io/pod-index", "training.kubeflow.org/replica-index")
_ROLES = (
    "training.kubeflow.org/replica-type",
    "leaderworkerset.sigs.k8s.io/group-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
)


class Replicas:
    """A surplus may come from scaling down or from a stale view. It has to go within the usual grace."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._asked: dict[str, int] = {}  # by the workload's uid
        self._pods: dict[str, dict[str, Pod]] = {}  # the live ones, likewise
        self._places: dict[str, tuple[str, tuple[str, ...]]] = {}  # by pod key: its owner and its ordinal
        self._ordinals: Counter[tuple[str, tuple[str, ...]]] = Counter()
        self._kept: dict[str, range] = {}  # by the uid of an OrderedReady set: the ordinals that it asks for
        self._running: set[str] = set()  # pod keys

    def object_written(self, resource: str, manifest: Plain, deleted: bool) -> None:
        if resource not in _ASKED or not self._case.config.controllers.runs(_ASKED[resource][0]):
            return
        uid = manifest["metadata"]["uid"]
        self._kept.pop(uid, None)
        if deleted or "deletionTimestamp" in manifest["metadata"]:
            self._asked.pop(uid, None)
        else:
            self._asked[uid] = _ASKED[resource][1](manifest["spec"])
            if manifest["spec"].get("podManagementPolicy") == "OrderedReady":
                first = manifest["spec"].get("ordinals", {}).get("start", 0)
                self._kept[uid] = range(first, first + self._asked[uid])
        self._review(uid)

    def pod_written(self, key: str, pod: Pod | None, data: bytes) -> None:
        if (place := self._places.pop(key, None)) is not None:
            del self._pods[place[0]][key]
            self._running.discard(key)
            self._ordinals[place] -= 1
            self._review_ordinal(place)
            self._review(place[0])
        if pod is None or not pod.live or not self._asked:
            return
        manifest = msgspec.json.decode(data)
        metadata = manifest["metadata"]
        owners = (owner["uid"] for owner in metadata.get("ownerReferences", ()) if owner.get("controller"))
        if (uid := next(owners, "")) not in self._asked:
            return
        labels = metadata.get("labels", {})
        is_numbered = any(label in labels for label in _ORDINALS)
        ordinal = tuple(labels.get(label, "") for label in _ORDINALS + _ROLES) if is_numbered else (key,)
        place = self._places[key] = (uid, ordinal)
        self._pods.setdefault(uid, {})[key] = pod
        if manifest.get("status", {}).get("phase") == "Running":
            self._running.add(key)
        self._ordinals[place] += 1
        self._review_ordinal(place)
        self._review(uid)

    def _review(self, uid: str) -> None:
        clock, live = self._case.clock, len(self._pods.get(uid, ()))
        if live > self._asked.get(uid, live) and self._may_scale_down(uid):
            clock.start(("replicas", uid), self._case.report.now_s, 0, partial(self._report_surplus, uid))
        else:
            clock.stop(("replicas", uid))

    def _may_scale_down(self, uid: str) -> bool:
        """As in Kubernetes, an OrderedReady set removes no pod until all those that it keeps are running."""
        if uid not in self._kept:
            return True
        running = {self._places[key][1][0] for key in self._pods[uid] if key in self._running}
        return all(str(ordinal) in running for ordinal in self._kept[uid])

    def _report_surplus(self, uid: str) -> None:
        pods = list(self._pods[uid].values())
        message = f"the owner of pod {pods[0].key} keeps {len(pods)} pods, but asks for {self._asked[uid]}"
        self._case.report.violation("replicas", message, *(pod.subject for pod in pods[:8]))

    def _review_ordinal(self, place: tuple[str, tuple[str, ...]]) -> None:
        clock = self._case.clock
        if self._ordinals[place] > 1:
            clock.start(("ordinal", place), self._case.report.now_s, 0, partial(self._report_twins, place))
            return
        clock.stop(("ordinal", place))
        if not self._ordinals[place]:
            del self._ordinals[place]

    def _report_twins(self, place: tuple[str, tuple[str, ...]]) -> None:
        twins = [pod for key, pod in self._pods[place[0]].items() if self._places[key] == place]
        message = f"pods {twins[0].key} and {twins[1].key} have the same ordinal of their workload"
        self._case.report.violation("replicas", message, *(pod.subject for pod in twins))
