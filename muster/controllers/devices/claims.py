"""Makes pods' ResourceClaims from their templates, and gives devices back when their pods have ended."""

from muster.controllers.controller import Controller
from muster.controllers.names import Suffixes
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model.devices.claims import DEALLOCATED, FINALIZER, MAX_CONSUMERS
from muster_core.model.devices.references import CLAIM_REFUSED, Reference, references
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import CLAIM_TEMPLATES, PODS, RESOURCE_CLAIMS, Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
# A plan may claim devices ahead of its binds, and waits up to ten minutes for its volumes.
UNUSED_FOR_S = 660.0

_mentions_claims = mentioning("resourceClaims")
_mentions_allocation = mentioning("allocation")
_mentions_deletion = mentioning("deletionTimestamp")


class ResourceClaims(Controller):
    """Its keys are "<resource>/<key>", of pods and of claims."""

    watches = (CLAIM_TEMPLATES, RESOURCE_CLAIMS, PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._pods: dict[str, Pod] = {}  # those that name claims
        self._named_by: dict[str, dict[str, None]] = {}  # pod keys, by claim
        self._lacking: dict[str, dict[str, None]] = {}  # pod keys, by the template that does not exist
        self._refusals: dict[str, str] = {}  # by pod key: why its claim could not be made
        self._unused_since: dict[str, float] = {}  # by claim, while it is reserved for a pod without a node

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == PODS and not (self._pods or _mentions_claims(self.view.changed_pods)):
            return
        for _, key, data, deleted in changes:
            if resource == PODS:
                if key in self._pods or _mentions_claims(data):
                    self._pod_changed(key, None if deleted else decode_pod(data))
            elif resource == CLAIM_TEMPLATES:
                self.marked.update((f"{PODS}/{pod}", None) for pod in self._lacking.pop(key, ()))
            elif deleted:
                self.mark(f"{RESOURCE_CLAIMS}/{key}")
                self.marked.update((f"{PODS}/{pod}", None) for pod in self._named_by.get(key, ()))
            elif _mentions_allocation(data) or _mentions_deletion(data) or key in self._unused_since:
                self.mark(f"{RESOURCE_CLAIMS}/{key}")

    def _pod_changed(self, key: str, pod: Pod | None) -> None:
        old = self._pods.pop(key, None)
        if pod is not None and pod.shape.needs_devices:
            self._pods[key] = pod
        before, now = (references(one) if one else () for one in (old, pod))
        if old and pod and before == now and _stage(old) == _stage(pod):
            return
        self.mark(f"{PODS}/{key}")
        for reference in before:
            _unfile(self._named_by, reference.key, key)
            _unfile(self._lacking, f"{key.partition('/')[0]}/{reference.template}", key)
        for reference in now:
            if reference.key:
                self._named_by.setdefault(reference.key, {})[key] = None
        if pod is None or not pod.waiting or (old and old.uid != pod.uid):
            self._refusals.pop(key, None)
            self.marked.update((f"{RESOURCE_CLAIMS}/{one.key}", None) for one in (*before, *now) if one.key)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        resource, _, name = key.partition("/")
        if resource == PODS:
            pod = self._pods.get(name)
            return self._make_claims(pod) if pod is not None and pod.waiting else []
        since_s = self._unused_since.pop(name, now_s)
        claim = self.view.get(RESOURCE_CLAIMS, name)
        return [] if claim is None else self._review(name, claim, since_s, now_s)

    def _make_claims(self, pod: Pod) -> list[Operation]:
        writes, statuses, refusal = [], [], self._refusals.get(pod.key)
        for index, reference in enumerate(references(pod)):
            if not reference.template:
                continue
            name = reference.key.partition("/")[2] or _name_for(pod, reference, index)
            if f"{pod.namespace}/{name}" not in self.view.objects[RESOURCE_CLAIMS]:
                template = self.view.get(
                    CLAIM_TEMPLATES, template_key := f"{pod.namespace}/{reference.template}"
                )
                if template is None:
                    self._lacking.setdefault(template_key, {})[pod.key] = None
                    return []
                writes.append(operations.create(_from_template(template, name, pod, reference)))
                if refusal:
                    continue
            # Normally before its claim is seen to exist, so that both are written in one batch.
            statuses.append({"name": reference.name, "resourceClaimName": name})
        changes: Manifest = {"resourceClaimStatuses": statuses or None}
        refusal = refusal if writes else None
        if (pod.condition(CLAIM_REFUSED) or {}).get("message") != refusal:
            changes["conditions"] = [
                {"type": CLAIM_REFUSED, "status": refusal and "True", "message": refusal}
            ]
        if "conditions" in changes or len(statuses) != sum(
            bool(it.template and it.key) for it in references(pod)
        ):
            writes.append(operations.set_status(PODS, pod.key, changes, pod.uid))
        return writes

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        if operation.verb == Operation.CREATE and refusal.reason != "AlreadyExists":
            pod = key.partition("/")[2]
            if pod in self._pods and pod not in self._refusals:
                self._refusals[pod] = refusal.message
                self.mark(key)

    def _review(self, key: str, claim: Manifest, since_s: float, now_s: float) -> list[Operation]:
        metadata, status = claim["metadata"], claim.get("status") or {}
        before, deleting = status.get("reservedFor") or [], "deletionTimestamp" in metadata
        consumers = self._consumers(key, before, since_s, now_s) if "allocation" in status else []
        finalizers = metadata.get("finalizers") or []
        changes: Manifest = {}
        patch: Manifest = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
        if consumers:
            changes = {} if consumers == before else {"reservedFor": consumers}
        elif FINALIZER in finalizers and (before or deleting):
            changes = DEALLOCATED
            patch["metadata"]["finalizers"] = [one for one in finalizers if one != FINALIZER] or None
        elif before:  # No scheduler allocated it, so it stays allocated.
            changes = {"reservedFor": None}
        writes = [
            operations.patch(RESOURCE_CLAIMS, key, patch | {"status": changes}, metadata["uid"])
        ] * bool(changes)
        if not consumers and not deleting and self._owner_has_finished(metadata):
            writes.append(operations.delete(RESOURCE_CLAIMS, key, metadata["uid"]))
        return writes

    def _consumers(self, key: str, listed: list[Manifest], since_s: float, now_s: float) -> list[Manifest]:
        """Who an allocated claim should be reserved for."""
        consumers, namespace = [], key.partition("/")[0]
        for consumer in listed:
            if consumer["resource"] == PODS and not consumer.get("apiGroup"):
                pod = self._pods.get(f"{namespace}/{consumer['name']}")
                if pod is None or pod.uid != consumer["uid"] or not (pod.holds_room or pod.waiting):
                    continue
                if pod.waiting:
                    if now_s >= since_s + UNUSED_FOR_S:
                        continue
                    self._unused_since[key] = since_s
                    self.mark_at(f"{RESOURCE_CLAIMS}/{key}", since_s + UNUSED_FOR_S)
            consumers.append(consumer)
        uids = {consumer["uid"] for consumer in consumers}
        for pod in map(self._pods.__getitem__, self._named_by.get(key, ())):
            if pod.holds_room and pod.uid not in uids:  # It was created with its node.
                consumers.append({"resource": PODS, "name": pod.name, "uid": pod.uid})
        return consumers[:MAX_CONSUMERS]

    def _owner_has_finished(self, metadata: Manifest) -> bool:
        if POD_CLAIM_NAME not in metadata.get("annotations", ()):
            return False
        for owner in metadata.get("ownerReferences") or ():
            pod = self._pods.get(f"{metadata['namespace']}/{owner['name']}")
            if pod is not None and pod.uid == owner["uid"] and pod.finished:
                return True
        return False


def _stage(pod: Pod) -> tuple[str, bool, bool]:
    return pod.uid, pod.waiting, pod.holds_room


def _unfile(index: dict[str, dict[str, None]], place: str, key: str) -> None:
    if place in index:
        index[place].pop(key, None)
        if not index[place]:
            del index[place]


def _name_for(pod: Pod, reference: Reference, index: int) -> str:
    stem = f"{pod.name}-{reference.name}"[:57].rstrip("-.")
    # Two suffixes if the stem was cut, for the members of a large gang may then all have the same.
    suffixes = [Suffixes(pod.uid).of(index), *([Suffixes(pod.name).of(0)] if len(stem) > 50 else [])]
    return f"{stem}-{''.join(suffixes)}"


def _from_template(template: Manifest, name: str, pod: Pod, reference: Reference) -> Manifest:
    given = template["spec"].get("metadata") or {}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    metadata = {
        "name": name,
        "namespace": pod.namespace,
        "labels": given.get("labels"),
        "annotations": (given.get("annotations") or {}) | {POD_CLAIM_NAME: reference.name},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    spec = template["spec"].get("spec") or {}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": spec}
