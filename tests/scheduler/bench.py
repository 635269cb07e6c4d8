"""One scheduler's synchronous core, fed with manifests directly: no queue, no API server, no loop."""

import copy
import itertools

import msgspec

from muster.inputs.cluster_config import parse_config
from muster_core.model import resources
from muster_core.model.admission import admit_create
from muster_core.model.resources import BY_KIND, key_of
from scheduler.configuration import load_profiles
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Nominate
from scheduler.cycle.scheduler import Scheduler
from scheduler.gates import choose_parts


class Workbench:
    def __init__(self, *manifests, **settings):
        config = parse_config({"nodePools": []} | settings, "test")
        parts, metrics = choose_parts(config.feature_gates), SchedulerMetrics(lambda: 0.0)
        self.scheduler = Scheduler(config, parts, load_profiles(config), metrics)
        self.cache = self.scheduler.cache
        self.placer = self.scheduler.cycles["default-scheduler"].placer
        self._versions = itertools.count(1)
        self.add({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}, *manifests)

    def add(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            resource = BY_KIND[manifest["apiVersion"], manifest["kind"]]
            if resource.namespaced:
                manifest["metadata"].setdefault("namespace", "default")
            status, deletion = manifest.get("status"), manifest["metadata"].get("deletionTimestamp")
            uid = manifest["metadata"].get("uid")
            manifest = admit_create(resource, manifest, {})
            if status and (resource.name == resources.PODS or resource.name not in resources.MODELLED):
                manifest["status"] = status
            if deletion:
                manifest["metadata"]["deletionTimestamp"] = deletion
            version = next(self._versions)
            manifest["metadata"] |= {
                "uid": uid or f"uid-{version}",
                "creationTimestamp": "2026-01-01T00:00:00Z",
            }
            self.cache.apply(
                [(resource.name, key_of(manifest), msgspec.json.encode(manifest), False)], version
            )

    def remove(self, resource, key):
        self.cache.apply([(resource, key, b"{}", True)], next(self._versions))

    def attempt_pod(self, name):
        return self.scheduler.schedule(f"pods/default/{name}", 0.0)

    def attempt_group(self, name, resource=resources.POD_GROUPS):
        return self.scheduler.schedule(f"{resource}/default/{name}", 0.0)


def placed(outcome):
    """Node by pod name, if the outcome binds anything."""
    if not isinstance(outcome, Bind):
        return {}
    return {pod.name: node for pod, node in zip(outcome.pods, outcome.plan.nodes, strict=True)}


def evicted(outcome):
    return sorted(pod.name for pod in outcome.victims) if isinstance(outcome, Nominate) else []
