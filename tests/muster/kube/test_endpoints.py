"""What an operator sees of `muster schedule`: its endpoints and its decision log."""

import logging
import re
import socket

import pytest

from benchmarks.control_plane import free_port, write_kubeconfig
from muster.kube.endpoints import parse_address
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc import tls
from tests.apiserver_stub.served import Served
from tests.muster.kube.clusters import Cluster, gang, nodes, pod, until
from tests.muster.kube.operating import Command, decisions_in, http_get


@pytest.fixture
def cluster(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with Served(tmp_path) as served:
        yield Cluster(served)


async def test_two_copies_start_on_loopback_and_the_standby_is_healthy_and_ready(cluster, caplog):
    def addresses():
        return re.findall(r"/readyz are at http://(\S+)", caplog.text)

    cluster.create(*nodes(1), pod("p"))
    async with cluster.scheduling():
        await until(cluster.bound)
        async with cluster.scheduling():
            await until(lambda: len(addresses()) == 2)
            await until(lambda: all(http_get(one, "/readyz") == (200, "ok") for one in addresses()))
            await until(lambda: all(http_get(one, "/healthz") == (200, "ok") for one in addresses()))
            await until(lambda: "muster_decisions_total{" in http_get(addresses()[0], "/metrics")[1])
            active, standby = await until(lambda: [http_get(one, "/metrics")[1] for one in addresses()])
    assert all(one.startswith("127.0.0.1:") for one in addresses())
    assert 'leader_election_master_status{name="muster"} 1.0' in active
    assert 'muster_decisions_total{outcome="bind"} 1.0' in active
    assert "scheduler_pending_pods{" in active and "scheduler_schedule_attempts_total{" in active
    assert 'leader_election_master_status{name="muster"} 0.0' in standby and "scheduler_" not in standby


async def test_a_copy_that_cannot_read_pods_is_healthy_but_not_ready(cluster, caplog):
    def refuse_pods(writer, verb, resource, key):
        if resource == "pods":
            raise ApiError(503, "ServiceUnavailable", "not now")

    cluster.server.server.intercept = refuse_pods
    async with cluster.scheduling():
        address = (await until(lambda: re.search(r"/readyz are at http://(\S+)", caplog.text)))[1]
        await until(lambda: http_get(address, "/readyz") == (503, "cannot read pods: not now"))
        await until(lambda: http_get(address, "/healthz") == (200, "ok"))
        cluster.server.server.intercept = lambda *request: None
        await until(lambda: http_get(address, "/readyz") == (200, "ok"))


async def test_each_decision_is_one_line_with_the_gang_the_nodes_the_victims_and_why(cluster, caplog):
    def first(outcome):
        return next((one for one in decisions_in(caplog.text) if one["outcome"] == outcome), None)

    cluster.create(*nodes(2), pod("old", nodeName="n0", schedulerName="other"), pod("huge", 2))
    cluster.create(*gang("kueue", "g", 2, priority=5))
    async with cluster.scheduling():
        await until(lambda: first("bind") and first("wait"))
    preempt, bind = first("preempt"), first("bind")
    assert (preempt["gang"], preempt["victims"], preempt["dryRun"]) == ("default/g", ["default/old"], False)
    assert "waiting for 1 pod(s) to leave" in preempt["why"]
    assert (bind["gang"], bind["pods"], bind["nodes"]) == ("default/g", 2, {"n0": 1, "n1": 1})
    assert [one["outcome"] for one in decisions_in(caplog.text)].count("bind") == 1
    huge = next(one for one in decisions_in(caplog.text) if one["entry"] == "pods/default/huge")
    assert (huge["gang"], huge["outcome"]) == (None, "wait") and "Insufficient" in huge["why"]


async def test_a_bind_that_the_server_refuses_is_not_logged_as_made(cluster, caplog):
    def refuse_binds(writer, verb, resource, key):
        if verb == "bind":
            raise ApiError(403, "Forbidden", "a webhook says no")

    cluster.create(*nodes(1), pod("p"))
    cluster.server.server.intercept = refuse_binds
    async with cluster.scheduling():
        decision, *_ = await until(lambda: decisions_in(caplog.text))
    assert decision["outcome"] == "refused" and "a webhook says no" in decision["why"]


@pytest.mark.parametrize(
    ("text", "address"), [("10.0.0.1:80", ("10.0.0.1", 80)), (":8080", ("", 8080)), ("[::1]:0", ("::1", 0))]
)
def test_an_address_is_a_host_and_a_port(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize(
    "text", ["", "8080", "host", "host:", "host:65536", "host:1/x", "a@b:1", "[::1", "::1:80"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(BadInput, match="--listen"):
        parse_address(text)


def test_a_port_that_is_taken_ends_the_command_with_one_line(tmp_path):
    url = f"https://127.0.0.1:{free_port()}"
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", url, tls.new_authority().certificate, "token")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with Command("copy", tmp_path, "schedule", "--kubeconfig", kubeconfig, "--listen", address) as copy:
            assert copy.process.wait() == 2
    assert copy.log.read_text() == f"error: --listen: cannot listen on {address}: Address already in use\n"
