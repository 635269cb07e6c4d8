"""One real cluster, from the fixture that other projects get."""

import asyncio
import json
import os
import re
import signal
import subprocess
import urllib.request
from contextlib import closing, suppress

import grpc
import pytest
import yaml

from muster.runtime.launcher import StateDir, connect
from muster.runtime.launcher.ports import hold_port
from muster_core.model.errors import ApiError
from muster_core.rpc import methods
from muster_core.rpc.grpc_transport import GrpcTransport
from tests.apiserver_stub.custom.widgets import widget, widgets
from tests.commands import components, eventually, program, refusal, succeeds
from tests.support import ROOT, gang, node, pod

pytestmark = pytest.mark.cluster

METHODS = [value for value in vars(methods).values() if isinstance(value, methods.Method)]


@pytest.fixture(autouse=True)
def state(muster_cluster, monkeypatch):
    monkeypatch.setenv("MUSTER_STATE", str(muster_cluster.state_dir))
    return muster_cluster.state_dir


def apply(*manifests, namespace):
    return succeeds("apply", "-f", "-", "-n", namespace, stdin=yaml.dump_all(manifests)).splitlines()


def get(*arguments):
    return json.loads(succeeds("get", *arguments, "--json"))


def running(namespace):
    return get("pods", "-n", namespace, "--field-selector", "status.phase=Running")["items"]


def test_status_and_kubeconfig_keep_their_contracts(muster_cluster, state):
    found = components(state).values()
    assert [one["role"] for one in found] == [
        "apiserver",
        "queue",
        "scheduler",
        "nodeagent",
        "nodeagent",
        "controllers",
    ]
    assert len({one["pid"] for one in found}) == 6
    assert muster_cluster.kubeconfig.stat().st_mode & 0o777 == 0o600
    kubeconfig = yaml.safe_load(muster_cluster.kubeconfig.read_text())
    assert kubeconfig["clusters"][0]["cluster"].keys() == {"server", "certificate-authority-data"}
    assert kubeconfig["users"][0]["user"] == {"token": StateDir(state).token()}


def test_apply_get_and_delete(tmp_path):
    manifests = gang("train", 2, labels={"team": "a"})
    assert apply(*manifests, namespace="cli") == [
        "namespace/cli created",
        "podgroup.scheduling.k8s.io/train created",
        "pod/train-0 created",
        "pod/train-1 created",
    ]
    eventually(lambda: len(running("cli")) == 2)
    manifests[1]["metadata"]["labels"] = {"team": "b"}
    assert apply(*manifests[1:], namespace="cli") == ["pod/train-0 configured", "pod/train-1 unchanged"]
    header, row = succeeds("get", "po", "-A", "-l", "team=b", "-o", "wide").splitlines()
    assert {"NAMESPACE", "NODE"} <= set(header.split()) and row.split()[:2] == ["cli", "train-0"]
    assert yaml.safe_load(succeeds("get", "pg/train", "-n", "cli", "-o", "yaml"))["kind"] == "PodGroup"

    assert "either names" in refusal("delete", "pods", "-n", "cli")
    assert succeeds("delete", "pods", "-A", "-l", "team=b") == "pod/train-0 deleted\n"
    (tmp_path / "gang.yaml").write_text(yaml.dump_all(manifests))
    succeeds("delete", "-f", tmp_path, "-n", "cli", "--ignore-not-found")
    eventually(lambda: not get("pods,podgroups", "-n", "cli")["items"])
    assert 'pods "train-0" not found' in refusal("get", "pod", "train-0", "-n", "cli")
    assert 'did you mean "pods"' in refusal("get", "podz")


def test_a_definition_and_its_objects_are_applied_listed_and_deleted(tmp_path):
    (path := tmp_path / "widgets.json").write_text(
        json.dumps({"kind": "List", "items": [widget("a"), widgets()]})
    )
    assert "widget.example.com/a created" in succeeds("apply", "-f", path)
    assert succeeds("get", "wd").split() == ["NAME", "SIZE", "READY", "a", "1"]
    assert "widget.example.com/a deleted" in succeeds("delete", "-f", path)
    assert 'unknown kind "wd"' in refusal("get", "wd")


def test_nothing_of_an_invalid_file_is_applied(tmp_path):
    path = tmp_path / "bad.yaml"
    path.write_text(yaml.dump_all([node("never"), pod("wrong", cpu="lots")]))
    line = refusal("apply", "-f", path, "-n", "never")
    assert str(path) in line and "cpu" in line and "lots" in line
    assert "not found" in refusal("get", "node/never")
    assert "not found" in refusal("get", "namespace/never")


async def test_every_grpc_route_refuses_a_missing_or_wrong_token(state):
    directory = StateDir(state)
    authority = directory.ca_file.read_bytes()
    addresses = {name: (one.host, one.port) for name, one in directory.running().members.items()}
    assert {method.service for method in METHODS} == {"ApiServer", "Queue", "Control"}
    impostor = GrpcTransport(addresses, authority, directory.token()[:-1])
    for name, (host, port) in addresses.items():
        credentials = grpc.ssl_channel_credentials(authority)
        async with grpc.aio.secure_channel(
            f"ipv4:{host}:{port}", credentials, [("grpc.enable_http_proxy", 0)]
        ) as bare:
            for method in METHODS:
                with pytest.raises(ApiError) as wrong:
                    await impostor.call(name, method, method.request(), 60)
                with pytest.raises(grpc.aio.AioRpcError) as missing:
                    await bare.unary_unary(method.path)(b"")
                assert (wrong.value.code, missing.value.code()) == (401, grpc.StatusCode.UNAUTHENTICATED)
    await impostor.close()


async def test_ray_restarts_every_role_on_its_port(state):
    async with connect(state) as cluster:
        before = cluster.members()
        victims = ["apiserver", "queue", "scheduler-0", "nodeagent-0", "controllers"]
        for name in victims:
            os.kill(before[name].process.pid, signal.SIGTERM if name == "queue" else signal.SIGKILL)
        eventually(lambda: all(cluster.pids()[name] != before[name].process.pid for name in victims))
        await cluster.wait_ready()
        after = cluster.members()
    assert [after[name].restarts - before[name].restarts for name in victims] == [1] * 5
    assert [one.port for one in after.values()] == [one.port for one in before.values()]
    await asyncio.to_thread(apply, *gang("after", 3), namespace="restart")
    eventually(lambda: len(running("restart")) == 3)


def test_prometheus_scrapes_with_the_documented_configuration(state, tmp_path):
    (settings,) = re.findall("```yaml\n(.*?)```", (ROOT / "docs" / "monitoring.md").read_text(), re.DOTALL)
    (tmp_path / "prometheus.yml").write_text(settings)
    (tmp_path / ".muster").symlink_to(state)
    apply(pod("counted"), namespace="prometheus")
    eventually(lambda: running("prometheus"))
    with closing(hold_port("127.0.0.1")) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        command = [program("prometheus"), "--config.file=prometheus.yml", f"--web.listen-address={address}"]

        def query(expression):
            assert prometheus.poll() is None
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with (
                suppress(OSError),
                direct.open(f"http://{address}/api/v1/query?query={expression}") as answer,
            ):
                return [float(series["value"][1]) for series in json.load(answer)["data"]["result"]]

        with subprocess.Popen(command, cwd=tmp_path) as prometheus:
            try:
                # Any one scrape may time out on a loaded machine, in whole or for one component.
                eventually(lambda: query("up") == [1])
                assert eventually(lambda: (up := query("muster_component_up")) and all(up) and up) == [1] * 6
                assert eventually(lambda: query("sum(scheduler_schedule_attempts_total)>0"))[0] >= 1
            finally:
                prometheus.kill()
