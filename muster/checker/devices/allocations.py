"""No device is given twice, none is leaked, and none is held by a pod that did not start."""

from functools import partial

import msgspec

from muster.checker.case import Case, Transaction
from muster.checker.devices.objects import (
    Claim,
    Device,
    Stock,
    accepts,
    alternatives,
    claims_of,
    read_claim,
    wanted_share,
)
from muster.checker.devices.starts import unstarted
from muster.checker.entries import cast, entry_of
from muster.checker.history import Write
from muster.checker.objects import Pod
from muster.checker.specs import Plain
from muster_core.model.resources import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES

_RELEASE_WITHIN_S = 5.0
_UNUSED_FOR_S = 660.0  # for a pod that gets no attempt


class Allocations:
    def __init__(self, case: Case) -> None:
        self._case, self._world, self._report = case, case.world, case.report
        self._stock = Stock()
        self._claims_of: dict[str, list[str]] = {}  # by pod key
        self._before: dict[str, Claim | None] = {}  # the claims that this transaction has touched
        self._turned_down: set[str] = set()  # the uids of pods that found no node, since their claims changed
        self._classes_changed = 0  # at this version

    def written(self, write: Write, transaction: Transaction) -> None:
        """After the world has taken the write in."""
        stock, key = self._stock, write.key
        if write.resource == PODS:
            pod = self._world.pods.get(key)
            if key in self._claims_of or (pod is not None and pod.spec.needs_devices):
                self._pod_written(key, pod, msgspec.json.decode(write.object), write.writer)
        elif write.resource == RESOURCE_CLAIMS:
            old, claim = stock.claims.get(key), read_claim(key, msgspec.json.decode(write.object))
            self._before.setdefault(key, old)
            self._turned_down -= claim.consumers.keys() - (old.consumers if old else {}).keys()
            stock.set_claim(key, None if write.deleted else claim)
            transaction.may_conflict |= old is not None
        elif write.resource == RESOURCE_SLICES:
            stock.set_slice(key, msgspec.json.decode(write.object)["spec"], write.deleted)
            transaction.may_conflict = True
        elif write.resource == DEVICE_CLASSES:
            self._classes_changed = write.version
            stock.classes[key] = msgspec.json.decode(write.object)["spec"].get("selectors") or []
            if write.deleted:
                del stock.classes[key]

    def _pod_written(self, key: str, pod: Pod | None, manifest: Plain, writer: str) -> None:
        touched = self._claims_of.pop(key, [])
        if pod is not None and pod.spec.needs_devices:
            self._claims_of[key] = claims_of(key, manifest)
            touched = touched + self._claims_of[key]
            conditions = manifest.get("status", {}).get("conditions") or ()
            tried = pod.waiting and writer.startswith("scheduler")  # Others carry an old condition along.
            if tried and any("nodes are available" in (it.get("message") or "") for it in conditions):
                self._turned_down.add(pod.uid)
        if pod is None or not pod.waiting:
            self._turned_down.discard(manifest["metadata"]["uid"])
        for name in touched:
            self._before.setdefault(name, self._stock.claims.get(name))

    def judge(self, transaction: Transaction) -> None:
        before, self._before = self._before, {}
        if not self._case.promises.own_scheduler:
            return
        for key, old in before.items():
            claim = self._stock.claims.get(key)
            renewed = claim is None or old is None or claim.grants != old.grants
            if renewed and old is not None and transaction.writer.startswith(("scheduler", "controllers")):
                self._judge_release(key, old)
            if claim is not None and transaction.plan:
                if renewed and claim.grants is not None:
                    self._judge_allocation(key, claim, transaction.plan.snapshot_version)
                self._judge_reservation(key, claim, old)
            self._watch(key, claim)
        if transaction.plan and self._case.promises.default_filters:
            for pod in transaction.bound:
                self._judge_bind(pod)

    def at_rest(self) -> None:
        for entry, proof in unstarted(self._case, self._stock, self._claims_of):
            self._report.violation(
                "device-progress", f"{entry} still waits, but {proof}", *cast(self._case, entry)
            )

    def _consumers(self, claim: Claim) -> list[Pod]:
        """Those that have not ended."""
        pods = ((uid, self._world.pods.get(key)) for uid, key in claim.consumers.items())
        return [pod for uid, pod in pods if pod and pod.uid == uid and (pod.occupies or pod.waiting)]

    def _judge_release(self, key: str, old: Claim) -> None:
        if pod := next((pod for pod in self._consumers(old) if pod.occupies), None):
            self._violation("device-fit", key, f"lost its devices while pod {pod.key} uses them", pod)

    def _judge_allocation(self, key: str, claim: Claim, snapshot_version: int) -> None:
        self._report.counts["device allocations"] += 1
        given: dict[str, list[Device]] = {}
        for grant in claim.grants or ():
            if (device := self._stock.device(grant.device)) is None:
                self._violation(
                    "device-fit", key, f"was given {'/'.join(grant.device)}, which nobody publishes"
                )
                return
            if grant.takes_room and (excess := self._stock.excess(device)):
                self._violation("device-once", key, f"was given {'/'.join(grant.device)}, which now {excess}")
            given.setdefault(grant.request, []).append(device)
        if objection := self._unmet(claim, given, snapshot_version >= self._classes_changed):
            self._violation("device-fit", key, objection)

    def _unmet(self, claim: Claim, given: dict[str, list[Device]], classes_known: bool) -> str:
        for request in claim.spec.get("requests") or ():
            chosen = [(name, one) for name, one in alternatives(request).items() if name in given]
            if len(chosen) != 1:
                return f"was given {len(chosen)} alternatives of request {request['name']}"
            [(name, wish)] = chosen
            if wish.get("allocationMode") != "All" and len(given[name]) != wish.get("count", 1):
                return f"was given {len(given[name])} devices for request {name}"
            selectors = self._stock.classes.get(wish["deviceClassName"], []) if classes_known else []
            if any(device.matches(selectors + wish.get("selectors", [])) is False for device in given[name]):
                return f"was given a device that request {name} does not select"
            shares = [grant.share for grant in claim.grants or () if grant.request == name]
            for device, share in zip(given[name], shares, strict=True):
                if device.plain and device.shareable and share != wanted_share(wish, device):
                    return f"was given another share of {device.name[2]} than request {name} asks for"
        for constraint in claim.spec.get("constraints") or ():
            attribute, named = constraint.get("matchAttribute"), constraint.get("requests")
            values = [
                device.attributes.get(attribute or constraint["distinctAttribute"])
                for name, devices in given.items()
                if not named or name in named or name.partition("/")[0] in named
                for device in devices
            ]
            if values and (None in values or len(set(values)) != (1 if attribute else len(values))):
                return f"was given devices that break its constraint on {attribute or 'a distinct attribute'}"
        return ""

    def _judge_reservation(self, key: str, claim: Claim, old: Claim | None) -> None:
        """Only volumes, or binding pod by pod, are a reason to take devices ahead of the binds."""
        for pod in self._consumers(claim) if self._case.promises.atomic else ():
            fresh = pod.waiting and not (old and pod.uid in old.consumers)
            if fresh and not any(one.spec.claims for one in entry_of(self._case, pod).pods):
                self._violation(
                    "device-hoarding", key, f"was reserved for pod {pod.key} without its bind", pod
                )

    def _judge_bind(self, pod: Pod) -> None:
        node = self._world.nodes.get(pod.node)
        for key in self._claims_of.get(pod.key, ()):
            claim = self._stock.claims.get(key)
            if claim is None or claim.grants is None or pod.uid not in claim.consumers:
                self._violation("device-fit", key, f"is not reserved for pod {pod.key}, which was bound", pod)
                continue
            devices = filter(None, (self._stock.device(grant.device) for grant in claim.grants))
            if node and not (
                accepts(claim.selector, node) and all(device.serves(node) for device in devices)
            ):
                self._violation(
                    "device-fit", key, f"is of no use on {pod.node}, where {pod.key} was bound", pod
                )

    def _watch(self, key: str, claim: Claim | None) -> None:
        """Starts or stops the time limits within which the claim must give its devices back."""
        consumers = self._consumers(claim) if claim else []
        waiting = [pod for pod in consumers if pod.waiting]
        released = self._case.config.controllers.runs("resourceclaim")
        leaked = claim and claim.consumers and all(claim.consumers.values()) and not consumers
        refused = [pod for pod in waiting if pod.uid in self._turned_down and not pod.nominated]
        retried = self._case.config.queue.order != "fifo" and self._case.promises.group_cycle
        limits_s = (_RELEASE_WITHIN_S, _UNUSED_FOR_S, self._case.config.queue.max_backoff + _RELEASE_WITHIN_S)
        findings = (
            ("device-leak", "keeps its devices, though all its pods have ended", leaked and released),
            ("device-hoarding", "stays reserved for a pod that has no node", waiting and released),
            ("device-hoarding", "stays reserved for a pod that found no node", refused and retried),
        )
        for limit_s, (invariant, why, holds) in zip(limits_s, findings, strict=True):
            if holds:
                overdue = partial(self._violation, invariant, key, why, *waiting[:3])
                self._case.clock.start((why, key), self._report.now_s, limit_s, overdue)
            else:
                self._case.clock.stop((why, key))

    def _violation(self, invariant: str, key: str, what: str, *pods: Pod) -> None:
        subjects = [(RESOURCE_CLAIMS, key), *(pod.subject for pod in pods)]
        self._report.violation(invariant, f"claim {key or 'from a template'} {what}", *subjects)
