"""`up --ray-address` on two Ray nodes, each in a network namespace whose only link leads to the other."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from muster.runtime.launcher import stop
from tests.commands import MUSTER, alive, eventually, program, refusal
from tests.support import gang

HOSTS = ("10.77.0.1", "10.77.0.2")
HEAD = f"{HOSTS[0]}:6379"


class Machine:
    def __init__(self, stack, environment):
        self._stack = stack
        self._environment = environment
        self._holder = self._keep(subprocess.Popen(["unshare", "--net", "sleep", "infinity"]))
        self.pid = self._holder.pid
        eventually(lambda: network_of(self.pid) != network_of(os.getpid()))
        self._enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, *command):
        words = [*self._enter, *map(str, command)]
        return subprocess.run(
            words, env=self._environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def start_ray(self, host, *options):
        command = [Path(sys.executable).with_name("ray"), "start", "--block", f"--node-ip-address={host}"]
        sizes = ["--num-cpus=0", "--object-store-memory=83886080", "--disable-usage-stats"]
        node = subprocess.Popen(
            [*self._enter, *command, *sizes, *options],
            env=self._environment | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        self._keep(node)
        assert any("Ray runtime started" in line for line in node.stdout)
        return node

    def _keep(self, process):
        self._stack.enter_context(process)
        self._stack.callback(end_with_children, psutil.Process(process.pid))
        return process


def network_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


def end_with_children(parent):
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def machines():
    if (
        sys.platform != "linux"
        or os.geteuid() != 0
        or subprocess.run(["unshare", "--net", "true"]).returncode
    ):
        pytest.skip("making network namespaces needs root on Linux")
    ip = program("ip")
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        # Without this file Ray would try the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }
        pair = first, second = Machine(stack, environment), Machine(stack, environment)
        first.run(ip, "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", second.pid)
        for machine, host in zip(pair, HOSTS, strict=True):
            machine.run(ip, "address", "add", f"{host}/30", "dev", "eth0")
            machine.run(ip, "link", "set", "eth0", "up")
            machine.run(ip, "link", "set", "lo", "up")
            assert "default" not in machine.run(ip, "route")
        nodes = [
            first.start_ray(
                HOSTS[0], "--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={home}"
            ),
            second.start_ray(HOSTS[1], f"--address={HEAD}"),
        ]
        yield first, second, nodes


@pytest.mark.long
@pytest.mark.cluster
def test_a_gang_runs_on_components_spread_over_two_machines(machines, tmp_path):
    first, second, ray_nodes = machines
    state = tmp_path / "state"

    def muster(*arguments):
        return first.run(*MUSTER, *arguments, "--state", state)

    def components():
        return {one["name"]: one for one in json.loads(muster("status", "--json"))["components"]}

    (tmp_path / "cluster.yaml").write_text("nodeAgents: 1")
    (tmp_path / "gang.yaml").write_text(yaml.dump_all(gang("far", 3)))
    try:
        muster("up", "--detach", "--ray-address", HEAD, "-c", tmp_path / "cluster.yaml")
        before = components()
        networks = dict(zip(HOSTS, (network_of(first.pid), network_of(second.pid)), strict=True))
        assert {(one["host"], network_of(one["pid"])) for one in before.values()} == set(networks.items())
        assert (before["apiserver"]["host"], before["queue"]["host"]) == HOSTS

        psutil.Process(before["queue"]["pid"]).kill()
        muster("apply", "-f", tmp_path / "gang.yaml")
        eventually(lambda: muster("get", "pods").count("Running") == 3)
        after = eventually(lambda: (now := components())["queue"]["restarts"] == 1 and now)
        actors = [psutil.Process(one["pid"]) for one in after.values()]
    finally:
        stop(state)
    eventually(lambda: not alive(actors))
    assert [node.poll() for node in ray_nodes] == [None, None]


def test_a_malformed_ray_address_is_refused(tmp_path):
    assert "HOST:PORT" in refusal("up", "--ray-address", "ray://nowhere", "--state", tmp_path)
