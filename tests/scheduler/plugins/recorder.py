"""Records which nodes the real kube-scheduler finds feasible for pods with claims, and checks Muster by it.

A cluster is a list of objects and a list of probes, which are pods. kube-scheduler starts once they all
exist. An extender hears the nodes that passed the filters and turns them all down, and there is no
PostFilter. So nothing is bound, allocated or evicted, and each probe meets the same cluster.
"""

import gzip
import json
import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

import requests

from benchmarks.control_plane import ControlPlane, kube_scheduler
from muster_core.model.resources import BY_KIND, PODS, key_of
from scheduler.cycle.pre_filter import run_pre_filters
from tests.scheduler.bench import Workbench

DATA = Path(__file__).parent / "data"
_PATIENCE_S = 120


def uid_of(kind, name):
    """Stands for the uid of an object that comes earlier in the cluster's list."""
    return f"uid-of:{kind}/{name}"


def record(name, make_cluster, seeds, flags=(), server_flags=()):
    """Writes data/NAME.jsonl.gz. `make_cluster(random)` returns the objects and the probes.

    An object may have a `status`, and a `deletionTimestamp` if it has a finalizer. `flags` go to both
    kube-apiserver and kube-scheduler, and `server_flags` to the first alone.
    """
    with (
        tempfile.TemporaryDirectory() as scratch,
        ControlPlane(Path(scratch), flags=[*flags, *server_flags]) as plane,
    ):
        api = _Api(plane, Path(scratch))
        clusters = [_decide(api, flags, *make_cluster(Random(seed))) for seed in seeds]
    text = "".join(json.dumps(cluster) + "\n" for cluster in clusters)
    (DATA / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def load(name):
    """Clusters, each with `objects` and `probes`. A probe has `pod`, `feasible` and perhaps `message`."""
    return list(map(json.loads, gzip.decompress((DATA / f"{name}.jsonl.gz").read_bytes()).splitlines()))


def replay(cluster, **settings):
    """Yields each probe, with the nodes that Muster finds feasible and its message if there are none."""
    bench = Workbench(*map(_with_uid, cluster["objects"]), **settings)
    bench.add(*(_with_uid(probe["pod"]) for probe in cluster["probes"]))
    for probe in cluster["probes"]:
        key = f"{PODS}/{key_of(probe['pod'])}"
        unit, cycle = bench.scheduler.find(key)
        evaluator = cycle.placer.evaluator
        rows = [] if run_pre_filters(unit, evaluator) else evaluator.ranked_rows(unit.pods[0])[0]
        feasible = sorted(bench.cache.snapshot.names[row] for row in rows)
        yield probe, feasible, None if feasible else bench.scheduler.schedule(key, 0.0).status.message


def first_sentence(message):
    return message and message.split(". ")[0].rstrip(".")


def _with_uid(manifest):
    metadata = manifest["metadata"]
    return manifest | {"metadata": metadata | {"uid": uid_of(manifest["kind"], metadata["name"])}}


def _decide(api, flags, objects, pods):
    for manifest in [*objects, *pods]:
        if BY_KIND[manifest["apiVersion"], manifest["kind"]].namespaced:
            manifest["metadata"].setdefault("namespace", "default")
    # A claim may name the probe that owns it, and a bound pod's claim may name that pod.
    for manifest in [*pods, *objects]:
        api.create(manifest)
    with _extender() as (url, feasible):
        settings = {
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        }
        with kube_scheduler(api.directory, api.kubeconfig, flags=flags, **settings) as program:
            messages = [api.verdict(pod, program) for pod in pods]
    for manifest in [*pods, *reversed(objects)]:
        api.remove(manifest)
    probes = []
    for pod, message in zip(pods, messages, strict=True):
        nodes = feasible.get(key_of(pod), [])
        probes.append({"pod": pod, "feasible": sorted(nodes)} | ({} if nodes else {"message": message}))
    return {"objects": objects, "probes": probes}


@contextmanager
def _extender():
    feasible = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            feasible[key_of(asked["Pod"])] = asked["NodeNames"]
            failed = dict.fromkeys(asked["NodeNames"], "recorded")
            with suppress(ConnectionError):  # kube-scheduler is stopped in the middle of a retry.
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"NodeNames": [], "FailedAndUnresolvableNodes": failed}).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", feasible
        finally:
            server.shutdown()


class _Api:
    def __init__(self, plane, directory):
        self.directory, self.kubeconfig, self._url = directory, plane.kubeconfig, plane.url
        (authority := directory / "ca.crt").write_bytes(plane._authority.certificate)
        self._http = requests.Session()
        self._http.verify, self._http.trust_env = str(authority), False
        self._http.headers["Authorization"] = f"Bearer {plane.token}"
        self._uids = {}

    def create(self, manifest):
        body = json.loads(re.sub('uid-of:[^"]+', lambda found: self._uids[found[0]], json.dumps(manifest)))
        address = self._address(manifest)
        stored = self._call("POST", address.rpartition("/")[0], json=body)
        self._uids[uid_of(manifest["kind"], manifest["metadata"]["name"])] = stored["metadata"]["uid"]
        if body.get("status") and manifest["kind"] != "Node":
            self._patch(f"{address}/status", {"status": body["status"]})
        if "deletionTimestamp" in manifest["metadata"]:
            self._call("DELETE", address)

    def remove(self, manifest):
        self._call("DELETE", self._address(manifest), params={"gracePeriodSeconds": 0})
        if self._http.get(self._address(manifest)).ok:  # No controller is there to take finalizers off.
            self._patch(self._address(manifest), {"metadata": {"finalizers": None}})

    def verdict(self, pod, scheduler):
        """kube-scheduler writes no condition on a pod that a PreEnqueue plugin keeps, so that is an error."""
        deadline_s = time.monotonic() + _PATIENCE_S
        while not (conditions := self._call("GET", self._address(pod))["status"].get("conditions")):
            if time.monotonic() > deadline_s or scheduler.process.poll() is not None:
                raise scheduler.failure(f"never tried {key_of(pod)}")
            time.sleep(0.1)
        return conditions[0]["message"]

    def _address(self, manifest):
        resource, metadata = BY_KIND[manifest["apiVersion"], manifest["kind"]], manifest["metadata"]
        root = f"{self._url}/{'apis' if resource.group else 'api'}/{manifest['apiVersion']}"
        scope = f"namespaces/{metadata['namespace']}/" if resource.namespaced else ""
        return f"{root}/{scope}{resource.plural}/{metadata['name']}"

    def _patch(self, address, patch):
        self._call("PATCH", address, json=patch, headers={"Content-Type": "application/merge-patch+json"})

    def _call(self, method, address, **options):
        response = self._http.request(method, address, **options)
        if not response.ok:
            raise RuntimeError(f"{method} {address}: {response.text}")
        return response.json()
