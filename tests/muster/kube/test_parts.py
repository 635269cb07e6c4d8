"""The transport's parts that need no server."""

import asyncio
import json
import subprocess
import sys

import pytest
from msgspec import Raw

from benchmarks.control_plane import write_kubeconfig
from muster.kube import exec_plugin
from muster.kube.budgets import PendingDisruptions
from muster.kube.credentials import CredentialSource, load_credentials
from muster.kube.lease import LeaseLock
from muster.kube.proxies import choose_proxy
from muster.kube.reflector import Reflector, watched_object
from muster.kube.trimming import trim
from muster.kube.view import View
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.pod import decode_pod
from muster_core.model.resources import BUDGETS, NODES, PODS, RESOURCES
from muster_core.rpc import tls
from tests.apiserver_stub.samples import budget, full_pod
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


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


@pytest.mark.parametrize(
    ("wanted", "applied", "allocated", "status", "held"),
    [
        ("1", "3", "1", {}, 3000),
        ("3", "1", "1", {}, 3000),
        ("1", "1500m", "2", {}, 2000),
        ("8", "1", "2", INFEASIBLE, 2000),
        ("8", "1", "1", {"resize": "Infeasible"}, 1000),
        ("8", None, "1", INFEASIBLE, 8000),
    ],
)
@pytest.mark.parametrize("sidecar", [False, True])
def test_a_resized_pod_holds_the_most_that_it_may_use(wanted, applied, allocated, status, held, sidecar):
    manifest = pod("p", 0, cpu=wanted, nodeName="n0")
    granted = {"name": "main", "allocatedResources": {"cpu": allocated}}
    granted |= {"resources": {"requests": {"cpu": applied}}} if applied else {}
    if sidecar:
        spec = manifest["spec"]
        spec["initContainers"] = [spec["containers"][0] | {"restartPolicy": "Always"}]
        spec["containers"] = [{"name": "idle"}]
    manifest["status"] = status | {"initContainerStatuses" if sidecar else "containerStatuses": [granted]}
    assert decode_pod(trimmed(manifest)).shape.requests["cpu"] == held


@pytest.mark.parametrize("noticed", [True, False])
@simulated
async def test_a_victim_is_debited_until_the_status_shows_it_or_two_minutes_pass(noticed):
    def status(allowed, healthy):
        manifest = budget("b", {"app": "a"}) | {
            "status": {"disruptionsAllowed": allowed, "currentHealthy": healthy}
        }
        return [watched_object(Raw(encoded(manifest, namespace="default")))]

    view = View(window=10)
    disruptions, budgets = PendingDisruptions(view), view.state.budgets
    view.replace(BUDGETS, "v1", status(2, 5))
    async with beside(disruptions.run()):
        disruptions.add(decode_pod(encoded(pod("victim", labels={"app": "a"}))))
        await asyncio.sleep(100)
        assert budgets.disruptions_allowed("default/b") == 1
        if noticed:
            view.update(BUDGETS, status(1, 4))
            assert budgets.disruptions_allowed("default/b") == 1
        await asyncio.sleep(30)
        assert budgets.disruptions_allowed("default/b") == (1 if noticed else 2)


async def test_a_list_whose_pages_expire_is_read_in_one_piece():
    limits, listed = [], asyncio.Event()

    class Server:
        async def request(self, method, path):
            limits.append(path.partition("limit=")[2].partition("&")[0])
            if path.endswith("continue=more"):
                raise ApiError(410, "Expired", "too old")
            return json.dumps({"metadata": {"continue": "" if limits[-1] == "0" else "more"}}).encode()

        async def stream(self, path, on_lines, timeout_s):
            await asyncio.Future()

    async with beside(Reflector(Server(), RESOURCES[PODS], lambda _: listed.set(), print).run()):
        await asyncio.wait_for(listed.wait(), 30)
    assert limits == ["500", "500", "0"]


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


def exec_user(*command, **more):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": command[0], "args": command[1:]} | more}


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (exec_user("false"), "exec plugin false exited with 1"),
        (exec_user("echo", "hello"), "did not print an ExecCredential"),
        (exec_user("sleep", "60"), "gave no answer in 1s"),
        (exec_user("./none", installHint="Install it."), "was not found. Install it."),
        (exec_user("true", interactiveMode="Always"), "interactiveMode"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider azure gave no token"),
        ({"token": "t", "as-groups": ["a"]}, "need user.as"),
    ],
)
def test_a_user_that_cannot_be_honoured_is_refused_by_name(kubeconfig, monkeypatch, user, message):
    monkeypatch.setattr(exec_plugin, "TIMEOUT_S", 1)
    config = json.loads(kubeconfig.read_text())
    kubeconfig.write_text(json.dumps(config | {"users": [{"name": "local", "user": user}]}))
    with pytest.raises(BadInput, match=message):
        load_credentials(kubeconfig)


def test_a_kubeconfig_that_has_turned_to_another_cluster_is_not_followed(kubeconfig, caplog):
    source = CredentialSource(lambda: load_credentials(kubeconfig))
    kubeconfig.write_text(kubeconfig.read_text().replace("127.0.0.1:1", "127.0.0.1:2"))
    source.reload()
    assert source.current().url == "https://127.0.0.1:1"
    assert "now names https://127.0.0.1:2" in caplog.text


@pytest.mark.parametrize(
    ("host", "no_proxy", "used"),
    [
        ("api.example", "", True),
        ("api.example", "other, .example", False),
        ("api.example", "ample", True),
        ("api.example", "api.example:6443", False),
        ("api.example", "*", False),
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.0.0.0/16", True),
        ("127.0.0.1", "", False),
    ],
)
def test_https_proxy_is_used_unless_the_server_is_exempt(monkeypatch, host, no_proxy, used):
    for name, value in (("https_proxy", "127.0.0.1:3128"), ("no_proxy", no_proxy)):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(name.upper(), value)
    assert choose_proxy(f"https://{host}:6443", None) == ("http://127.0.0.1:3128" if used else None)
    assert choose_proxy(f"https://{host}:6443", "http://127.0.0.1:1") == "http://127.0.0.1:1"


def test_the_command_refuses_a_missing_kubeconfig(tmp_path):
    command = [sys.executable, "-m", "muster", "schedule", "--kubeconfig", tmp_path / "none"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
