"""The API server's HTTPS address: Kubernetes' REST paths, /metrics and the live page."""

import ssl

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from apiserver_stub.rest import build_app, listen, start_runner
from apiserver_stub.service import ApiServer
from muster.client import metrics
from muster.client.client import Client
from muster.faults.table import FileFaultTable
from muster.runtime.launcher.assignment import Assignment
from muster.runtime.launcher.ports import LOOPBACK
from muster.runtime.state_dir import StateDir
from muster.web.routes import add_routes
from muster_core.config import ClusterConfig
from muster_core.rpc.grpc_transport import REUSE_PORT
from muster_core.rpc.transport import Transport, component_names


async def serve_front_end(
    server: ApiServer, transport: Transport, config: ClusterConfig, assignment: Assignment, state: StateDir
) -> None:
    client = Client(transport, "front-end")

    async def metrics_page(request: web.Request) -> web.Response:
        page = await metrics.scrape(client, component_names(config))
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = build_app(server, assignment.token)
    app.router.add_get("/metrics", metrics_page)
    add_routes(app, server, client, config, FileFaultTable(state.path), assignment.token)
    runner = await start_runner(app)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(state.server_keys_file)
    await listen(runner, (LOOPBACK, assignment.rest_port), tls, reuse_port=REUSE_PORT)
