"""`muster schedule` on kube-apiserver acts as the kubeconfig says: exec plugins, impersonation, proxies."""

import asyncio
import json
import sys

import pytest

from muster.kube import credentials
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.transport import Unavailable
from tests.muster.kube.interceptor import intercepted, seen_with

pytestmark = pytest.mark.cluster
ACCOUNT = "system:serviceaccount:kube-system:muster"

PLUGIN = """
import json, pathlib, sys
kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps(kind | {"status": json.loads(pathlib.Path(sys.argv[1]).read_text())}))
"""


def exec_user(status_file):
    arguments = ["-c", PLUGIN, str(status_file)]
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": arguments,
        }
    }


async def who_am_i(rest):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return json.loads(await rest.request("POST", path, {}))["status"]["userInfo"]


async def test_an_exec_plugin_that_failed_is_asked_again_and_nothing_is_sent_as_nobody(
    kube, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(credentials, "MIN_RELOAD_INTERVAL_S", 0)
    sent, status = [], tmp_path / "status"

    async def note(request):
        sent.append(request.headers.get("Authorization"))

    status.write_text(json.dumps({"token": "expired"}))
    async with intercepted(kube, note) as seen, seen_with(seen, exec_user(status)).connect() as rest:
        for next_status in ("not JSON", json.dumps({"token": kube.server.token})):
            status.write_text(next_status)
            with pytest.raises(ApiError, match="Unauthorized"):
                await who_am_i(rest)
        assert (await who_am_i(rest))["username"] == "admin"
    assert None not in sent
    assert "exited with 1" in caplog.text


async def test_a_token_is_renewed_before_the_server_refuses_it(kube, tmp_path):
    status = tmp_path / "status"
    status.write_text(json.dumps({"token": kube.server.token, "expirationTimestamp": "2020-01-01T00:00:00Z"}))
    async with seen_with(kube, exec_user(status)).connect() as rest, asyncio.timeout(30):
        status.write_text(json.dumps(json.loads(kube.kubeconfig.read_text())["users"][0]["user"]))
        while (await who_am_i(rest))["username"] != ACCOUNT:
            await asyncio.sleep(0.05)


async def test_it_acts_as_the_user_that_the_kubeconfig_asks_for(kube):
    user = {"token": kube.server.token, "as": "guest", "as-uid": "7", "as-groups": ["a", "b"]}
    guest = seen_with(kube, user | {"as-user-extra": {"example.com/scope": ["x", "y"]}})
    async with guest.connect() as rest:
        assert await who_am_i(rest) == {
            "username": "guest",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"example.com/scope": ["x", "y"]},
        }
    with pytest.RaisesGroup(pytest.RaisesExc(BadInput, match='User "guest" cannot')):
        async with guest.scheduling():
            await asyncio.sleep(60)


async def test_an_http_proxy_is_used_and_a_socks_one_is_refused_by_name(kube):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        address = f"user:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with seen_with(kube, **{"proxy-url": f"http://{address}"}).connect() as rest:
            with pytest.raises(Unavailable, match=r"the proxy answered 403 Forbidden$"):
                await who_am_i(rest)
    assert asked[0].startswith(f"CONNECT {kube.server.url.removeprefix('https://')}".encode())
    with pytest.raises(BadInput, match="proxy-url: a socks5 proxy is not supported"):
        seen_with(kube, **{"proxy-url": f"socks5://{address}"}).connect()
