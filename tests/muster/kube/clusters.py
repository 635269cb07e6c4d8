"""A real control plane, on which Muster has only the rights of examples/real-kubernetes/rbac.yaml."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.control_plane import ControlPlane
from muster.inputs.cluster_config import parse_config
from muster.kube import second_scheduler
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster_core.model.dialects.coscheduling import COSCHEDULING_LABEL
from muster_core.model.dialects.kueue import KUEUE_COUNT, KUEUE_LABEL
from muster_core.model.resources import RESOURCES
from muster_core.rpc import tls
from tests import support
from tests.apiserver_stub.served import PATIENCE_S, Rest, eventually
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
PODS = "/api/v1/namespaces/default/pods"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/muster"
GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"
_CLIENT_AUTHORITY = tls.new_authority()
_CLUSTER_WIDE = {resource.kind for resource in RESOURCES.values() if not resource.namespaced}


def pod(name, *args, **options):
    """No kubelet would end a grace period."""
    options = {"schedulerName": "muster", "terminationGracePeriodSeconds": 0} | options
    return support.pod(name, *args, **options)


def gang(dialect, name, size, **options):
    if dialect == "kueue":
        marks, group = {"labels": {KUEUE_LABEL: name}, "annotations": {KUEUE_COUNT: str(size)}}, []
    else:
        marks = {"labels": {COSCHEDULING_LABEL: name}}
        kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
        group = [kind | {"metadata": {"name": name}, "spec": {"minMember": size}}]
    return [*group, *(pod(f"{name}-{index}", **marks, **options) for index in range(size))]


def nodes(count):
    return [support.node(f"n{index}") for index in range(count)]


def pod_group_crd(group, version):
    """As loose as a CRD can be."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"podgroups.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "podgroups", "kind": "PodGroup"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def client_certificate(user):
    """As the `user` of a kubeconfig, such as kind and kubeadm write."""
    key, now, pem = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(
        x509.load_pem_x509_certificate(_CLIENT_AUTHORITY.certificate).subject,
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, user)]),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(days=1),
    ).sign(serialization.load_pem_private_key(_CLIENT_AUTHORITY.key, None), hashes.SHA256())
    secret = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    parts = {"client-certificate-data": certificate.public_bytes(pem), "client-key-data": secret}
    return {name: base64.b64encode(data).decode() for name, data in parts.items()}


async def until(check):
    """The first true result. `check` may block."""
    async with asyncio.timeout(PATIENCE_S):
        while not (result := await asyncio.to_thread(check)):
            await asyncio.sleep(0.05)
    return result


@asynccontextmanager
async def beside(work):
    """Runs `work` until the block ends; its failure ends the block."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


class Cluster:
    """What tests do on any server that speaks Kubernetes' REST API."""

    def __init__(self, server):
        self.server = server
        self.rest = Rest(server)
        self.kubeconfig = server.kubeconfig

    def create(self, *manifests):
        for manifest in manifests:
            kind, version = manifest["kind"], manifest["apiVersion"]
            namespace = manifest["metadata"].get("namespace", "default")
            scope = "" if kind in _CLUSTER_WIDE else f"/namespaces/{namespace}"
            plural = kind.lower() + ("es" if kind.endswith("s") else "s")
            self.rest.ok(
                "POST", f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}", manifest
            )

    def pods(self, prefix=""):
        # Without a limit, a kube-apiserver that has just started answers 429 until its cache is full.
        found = {item["metadata"]["name"]: item for item in self.rest.get(f"{PODS}?limit=500")["items"]}
        return {name: item for name, item in found.items() if name.startswith(prefix)}

    def bound(self, prefix=""):
        found = self.pods(prefix).items()
        return {name: item["spec"]["nodeName"] for name, item in found if "nodeName" in item["spec"]}

    def told_to_wait(self, prefix):
        conditions = [support.condition(item, "PodScheduled") for item in self.pods(prefix).values()]
        return conditions and all(item.get("reason") == "Unschedulable" for item in conditions)

    def events(self, name):
        """Not those of an earlier test's pod of the same name."""
        uid = self.pods()[name]["metadata"]["uid"]
        path = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid%3D{uid}"
        return {event["reason"] for event in self.rest.get(path)["items"]}

    def connect(self):
        return connect(partial(load_credentials, self.kubeconfig))

    @asynccontextmanager
    async def scheduling(self, lease_s=60, **settings):
        """The body of `muster schedule`, in the test's process. Settings are the keys of cluster.yaml."""
        settings = {"queue": {"initialBackoff": 0.05, "maxBackoff": 0.2}} | settings
        config = second_scheduler.for_real_cluster(parse_config(settings, "test"))
        async with (
            self.connect() as rest,
            beside(second_scheduler.serve(rest, config, "kube-system/muster", lease_s)),
        ):
            yield


class Kubernetes(Cluster):
    @classmethod
    @contextmanager
    def started(cls, directory, flags=()):
        (directory / "clients.crt").write_bytes(_CLIENT_AUTHORITY.certificate)
        with ControlPlane(
            directory, flags=[f"--client-ca-file={directory / 'clients.crt'}", *flags]
        ) as plane:
            kube = cls(plane)
            eventually(lambda: kube.rest.call("GET", "/api/v1/namespaces/kube-system").code == 200)
            kube.create(*yaml.safe_load_all((EXAMPLES / "real-kubernetes/rbac.yaml").read_text()))
            kube.create(pod_group_crd("scheduling.x-k8s.io", "v1alpha1"))
            eventually(lambda: kube.rest.call("GET", "/apis/scheduling.x-k8s.io/v1alpha1").code == 200)
            kube.kubeconfig = kube.kubeconfig_of("muster")
            yield kube

    def kubeconfig_of(self, account):
        path = f"/api/v1/namespaces/kube-system/serviceaccounts/{account}/token"
        return self.kubeconfig_with(
            account, token=self.rest.ok("POST", path, {"spec": {}})["status"]["token"]
        )

    def kubeconfig_with(self, name, **user):
        config = json.loads(self.server.kubeconfig.read_text())
        config["users"][0]["user"] = user
        file = self.server.kubeconfig.with_name(f"{name}.kubeconfig")
        file.write_text(json.dumps(config))
        return file

    def clear(self):
        for path in (f"{PODS}?gracePeriodSeconds=0", GROUPS, "/api/v1/nodes"):
            self.rest.ok("DELETE", path)
        self.rest.call("DELETE", LEASE)
