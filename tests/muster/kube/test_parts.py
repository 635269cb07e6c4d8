"""The transport's parts that need no server."""

import asyncio
import json
import subprocess
import sys

import pytest
from msgspec import Raw

from benchmarks.control_plane import write_kubeconfig
from muster.kube.credentials import load_credentials
from muster.kube.lease import LeaseLock
from muster.kube.reflector import Reflector, watched_object
from muster.kube.trimming import trim
from muster.kube.view import View
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.pod import decode_pod
from muster_core.model.resources import NODES, PODS, RESOURCES
from muster_core.rpc import tls
from tests.apiserver_stub.samples import full_pod
from tests.muster.kube.clusters import beside
from tests.support import node, pod, simulated


def encoded(manifest, **metadata):
    return json.dumps(manifest | {"metadata": manifest["metadata"] | metadata}).encode()


def trimmed(manifest):
    return trim(RESOURCES[PODS], "v1", encoded(manifest))


def test_pods_that_differ_only_in_what_kubernetes_adds_have_one_spec():
    def admitted(suffix):
        manifest = pod(f"p-{suffix}", volumes=[{"name": f"kube-api-access-{suffix}", "projected": {}}])
        manifest["metadata"]["managedFields"] = [{"manager": suffix}]
        manifest["spec"]["containers"][0] |= {
            "volumeMounts": [{"name": f"kube-api-access-{suffix}", "mountPath": "/token"}],
            "env": [{"name": "RANK", "value": suffix}],
        }
        return json.loads(trimmed(manifest))

    assert admitted("a")["spec"] == admitted("b")["spec"]
    assert admitted("a")["metadata"] == {"name": "p-a"}


@pytest.mark.parametrize(
    "manifest",
    [
        full_pod(),
        pod("claim", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]),
        pod("sidecar", initContainers=[pod("x", 2)["spec"]["containers"][0] | {"restartPolicy": "Always"}]),
    ],
    ids=["full", "claim", "sidecar"],
)
def test_trimming_keeps_the_shape(manifest):
    assert decode_pod(trimmed(manifest)).shape is decode_pod(encoded(manifest)).shape


def test_the_log_leaves_out_heartbeats_and_tells_a_slow_reader_to_list_again():
    view = View(window=2)
    view.replace(NODES, "v1", [watched_object(Raw(encoded(node(name)))) for name in "abc"])
    beat = node("a")
    beat["status"]["conditions"] = [{"type": "Ready", "lastHeartbeatTime": "now"}]
    view.update(NODES, [watched_object(Raw(encoded(beat, resourceVersion="9")))])
    assert view.version == 3
    view.replace(NODES, "v1", [watched_object(Raw(encoded(node(name)))) for name in "bc"])
    assert [(key, deleted) for _, key, _, deleted in view.changes_after(2)] == [("c", False), ("a", True)]
    with pytest.raises(ApiError, match="list again"):
        view.changes_after(1)


async def test_a_watch_resumes_from_a_bookmark():
    paths, seen, resumed = [], [], asyncio.Event()

    class Server:
        async def request(self, method, path):
            return b'{"metadata": {"resourceVersion": "5"}, "items": []}'

        async def stream(self, path, on_lines, timeout_s):
            paths.append(path)
            on_lines([b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "80"}}}'])
            if len(paths) == 2:
                resumed.set()

    running = asyncio.create_task(Reflector(Server(), RESOURCES[PODS], seen.extend, seen.extend).run())
    await resumed.wait()
    running.cancel()
    assert [path.rpartition("=")[2] for path in paths[:2]] == ["5", "80"]
    assert seen == []


@simulated
async def test_a_copy_that_is_cut_off_stands_down_before_its_rival_starts():
    leases = []

    class Link:
        cut = False

        async def request(self, method, path, body=None):
            if self.cut:
                await asyncio.Future()
            if method != "GET":
                leases.append(body)
            elif not leases:
                raise ApiError(404, "NotFound", "no such Lease")
            return json.dumps(leases[-1]).encode()

    link = Link()
    first, second = LeaseLock(link, "a/b", "first", 15), LeaseLock(Link(), "a/b", "second", 15)
    await first.acquire()
    keeping = asyncio.create_task(first.keep())
    async with beside(second.acquire()):
        await asyncio.sleep(100)
        assert first.is_leader() and not second.is_leader()
        link.cut = True
        await keeping
        await asyncio.sleep(4)
        assert not first.is_leader() and not second.is_leader()
        await asyncio.sleep(4)
        assert second.is_leader()


@pytest.fixture
def kubeconfig(tmp_path):
    return write_kubeconfig(tmp_path / "config", "https://127.0.0.1:1", tls.new_authority().certificate, "t")


def test_an_exec_plugin_supplies_the_token(kubeconfig):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}})
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "echo", "args": [answer]}}
    kubeconfig.write_text(json.dumps(config))
    assert load_credentials(kubeconfig).authorization == "Bearer fresh"


@pytest.mark.parametrize(
    "changes",
    [
        {"clusters": 3},
        {"current-context": "other"},
        {"clusters": [{"name": "local", "cluster": {}}]},
        {"users": [{"name": "local", "user": {"client-certificate": "none", "client-key": "none"}}]},
        {
            "users": [
                {"name": "local", "user": {"client-certificate-data": "eA==", "client-key-data": "eA=="}}
            ]
        },
    ],
)
def test_a_wrong_kubeconfig_is_one_line_that_names_the_file(kubeconfig, changes):
    kubeconfig.write_text(json.dumps(json.loads(kubeconfig.read_text()) | changes))
    with pytest.raises(BadInput, match=rf"^{kubeconfig}: .*\Z"):
        load_credentials(kubeconfig)


def test_the_command_refuses_a_missing_kubeconfig(tmp_path):
    command = [sys.executable, "-m", "muster", "schedule", "--kubeconfig", tmp_path / "none"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
