import ipaddress
import json
import os
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import yaml

from muster.runtime.launcher import StateDir, stop
from tests.commands import (
    MUSTER,
    SMALLEST,
    alive,
    cluster_processes,
    components,
    eventually,
    program,
    refusal,
    start,
    succeeds,
)
from tests.support import gang


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / ("a long path " * 10) / "state"
    yield path
    stop(path)


@pytest.fixture
def smallest(tmp_path):
    (tmp_path / "cluster.yaml").write_text(SMALLEST)


def names(state, kind):
    return succeeds("get", kind, "-o", "name", "--state", state).split()


@pytest.mark.long
@pytest.mark.cluster
def test_up_reopens_the_data_under_other_gates(state, tmp_path):
    settings = {"nodePools": [{"name": "a", "count": 2}], "nodeAgents": 0, "schedulers": 0}
    (tmp_path / "first.yaml").write_text(json.dumps(settings))
    (tmp_path / "next.yaml").write_text(json.dumps(settings | {"featureGates": {"GenericWorkload": False}}))
    assert "2 nodes" in succeeds("up", "--detach", "-c", "first.yaml", "--state", state)
    assert "muster down --state" in refusal("up", "-c", "first.yaml", "--state", state)
    succeeds("apply", "-f", "-", "--state", state, stdin=yaml.dump_all(gang("kept", 1)))
    succeeds("delete", "node/a-1", "--state", state)

    processes = cluster_processes(state)
    os.kill(components(state)["apiserver"]["pid"], signal.SIGSTOP)
    # On a loaded machine, one that is well may miss a deadline too.
    found = eventually(lambda: (now := components(state))["controllers"]["status"] and now)
    assert {name: one["state"] for name, one in found.items()} == {
        "apiserver": "no answer",
        "controllers": "ready",
    }
    succeeds("down", "--state", state)
    assert alive(processes) == []
    assert [file.name for file in state.glob("objects.db*")] == ["objects.db"]

    assert "settings    next.yaml" in succeeds("up", "--detach", "-c", "next.yaml", "--state", state)
    assert names(state, "nodes,pods,pg") == ["node/a-0", "pod/kept-0", "podgroup.scheduling.k8s.io/kept"]
    assert StateDir(state).running().config["featureGates"]["GenericWorkload"] is False

    processes = cluster_processes(state)
    shutil.rmtree(state)
    eventually(lambda: not alive(processes))


@pytest.mark.long
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("target", "number", "status"),
    [
        ("command", signal.SIGINT, 0),
        ("command", signal.SIGTERM, 0),
        ("command", signal.SIGKILL, -signal.SIGKILL),
        ("reaper", signal.SIGKILL, 1),
        ("supervisor", signal.SIGKILL, 1),
    ],
)
def test_no_signal_leaves_a_process_behind(state, smallest, target, number, status):
    with start("up", "--state", state, stdout=subprocess.PIPE, text=True) as up:
        assert "ready" in up.stdout.readline()
        processes = cluster_processes(state)
        os.kill(components(state)["controllers"]["pid"], signal.SIGSTOP)
        os.kill(
            {"command": up.pid, "reaper": processes[0].pid, "supervisor": processes[1].pid}[target], number
        )
        assert up.wait() == status
    eventually(lambda: not StateDir(state).is_locked())
    assert alive(processes[2:]) == []
    eventually(lambda: not alive(processes))


@pytest.mark.cluster
def test_an_interrupted_start_leaves_no_process_behind(state, smallest):
    with start("up", "--detach", "--state", state) as up:
        eventually(lambda: len(psutil.Process(up.pid).children(recursive=True)) > 2)
        processes = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGINT)
        assert up.wait() == 130
    assert alive(processes) == []


@pytest.mark.cluster
def test_a_component_that_cannot_start_ends_up_with_its_reason(state, smallest):
    state.mkdir(parents=True)
    with closing(sqlite3.connect(StateDir(state).database)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal("up", "--detach", "--state", state)
    assert "Traceback" in StateDir(state).log("apiserver").read_text()
    assert not StateDir(state).is_locked()


@pytest.mark.cluster
def test_a_traced_run_contacts_only_loopback(state, tmp_path, monkeypatch):
    (tmp_path / "gang.yaml").write_text(yaml.dump_all(gang("traced", 2)))
    command = shlex.join(MUSTER)
    script = f"""set -e
        {command} up --detach
        {command} apply -f gang.yaml
        until {command} get pod/traced-1 | grep Running; do sleep 0.2; done
        {command} down"""
    # A client that honoured the proxy variables would show up in the trace by this port.
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], "http://127.0.0.1:9")
    trace = tmp_path / "trace"
    calls = "trace=connect,sendto,sendmsg,sendmmsg,bind"
    subprocess.run(
        [
            program("strace"),
            "-f",
            "--seccomp-bpf",
            "-qq",
            "-s0",
            "-e",
            calls,
            "-o",
            trace,
            "sh",
            "-c",
            script,
        ],
        env=os.environ | proxies | {"MUSTER_STATE": str(state), "no_proxy": ""},
        check=True,
    )
    found = re.findall(
        r"(\w+)\(.*?port=htons\((\d+)\).*?inet_(?:addr\(|pton\(AF_INET6, )\"(.*?)\"", trace.read_text()
    )
    assert sum(call == "connect" for call, _, _ in found) > 10
    assert {host for call, _, host in found if not is_loopback(host)} == set()
    assert {port for _, port, _ in found} & {"9", "53"} == set()


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize("command", ["status", "get pods", "delete pod/a", "apply -f -"])
def test_a_command_without_a_cluster_says_how_to_start_one(state, command):
    assert "muster up --state" in refusal(
        *command.split(), "--state", state, stdin="{kind: Pod, apiVersion: v1}"
    )


def test_down_without_a_cluster_is_fine(state):
    assert "No cluster is running" in succeeds("down", "--state", state)


def test_a_taken_port_is_refused(state, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (tmp_path / "cluster.yaml").write_text(f"apiServer: {{port: {port}}}")
        assert f"apiServer.port: cannot listen on {port}" in refusal("up", "--state", state)


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "has format 2"), ("{", "cannot be read")]
)
def test_a_foreign_state_directory_is_left_alone(state, smallest, content, message):
    state.mkdir(parents=True)
    (state / "state.json").write_text(content)
    assert message in refusal("up", "--state", state)
    assert (state / "state.json").read_text() == content


def test_a_file_is_no_state_directory(state, smallest):
    assert "cannot be used as a directory" in refusal("up", "--state", "cluster.yaml")


def test_an_unknown_command_names_the_nearest():
    assert 'did you mean "status"' in refusal("stats")
    assert "replay" in succeeds("--help") and "inject" in succeeds("fault")
    assert succeeds("help", "up") == succeeds("up", "-h")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("apply", "'--filename' / '-f'; see `muster apply --help`"),
        ("get pods -o wider", "'wider' is not one of"),
        ("run mixed --seed one", "'--seed'"),
        ("up --detached", "--detach"),
        ("fault heal first", "see `muster fault heal --help`"),
    ],
)
def test_wrong_usage_gets_one_line(command, message):
    assert message in refusal(*command.split())


def test_commands_that_talk_to_a_cluster_do_not_load_ray():
    code = "import sys, muster.cli.lifecycle, muster.cli.objects; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
