"""The dry run on a live server. test_operating.py holds it to a real one's audit log."""

import logging

from muster.inputs.cluster_config import parse_config
from muster.kube.dry_run import serve_dry_run
from muster.kube.endpoints import ON_LOOPBACK
from muster.kube.second_scheduler import for_real_cluster
from tests.apiserver_stub.served import Served
from tests.muster.kube.clusters import Cluster, beside, nodes, pod, until
from tests.muster.kube.operating import decisions_in
from tests.support import gang


async def test_it_only_reads_and_goes_on_after_falling_behind(tmp_path, caplog):
    def outcomes():
        return {one["entry"].rpartition("/")[2]: one["outcome"] for one in decisions_in(caplog.text)}

    def create_at_once():
        for manifest in gang("g", 4):
            resource = "pods" if manifest["kind"] == "Pod" else "podgroups.scheduling.k8s.io"
            served.server.registry.create(resource, manifest)

    caplog.set_level(logging.INFO)
    config, verbs = for_real_cluster(parse_config({"apiServer": {"watchWindow": 2}}, "test")), set()
    with Served(tmp_path) as served:
        cluster = Cluster(served)
        cluster.create(*nodes(5), pod("p"))
        served.server.intercept = lambda writer, verb, *_: verbs.add(verb) if writer == "muster" else None
        async with cluster.connect() as rest, beside(serve_dry_run(rest, config, ON_LOOPBACK)):
            await until(lambda: outcomes() == {"p": "bind"})
            served.on_loop(create_at_once)
            await until(lambda: outcomes() == {"p": "bind", "g": "bind"})
        assert "starting afresh" in caplog.text and verbs <= {"list", "watch"} and verbs
        assert cluster.bound() == {}
