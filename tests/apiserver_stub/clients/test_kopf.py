import base64
import subprocess
from pathlib import Path

import pytest
import yaml

from benchmarks.control_plane import find_program
from tests.apiserver_stub.custom.widgets import DEFINITIONS, WIDGETS, widget, widgets
from tests.apiserver_stub.served import MERGE, eventually, require

MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.mark.slow
def test_an_operator_runs_its_own_kind(served, tmp_path):
    require("kopf")
    rest, authority = served.rest, tmp_path / "ca.pem"
    cluster = yaml.safe_load(served.kubeconfig.read_text())["clusters"][0]["cluster"]
    authority.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    environment = {"SERVER": served.url, "TOKEN": served.token, "AUTHORITY": str(authority), "USER": "test"}
    script = Path(__file__).with_name("widget_operator.py")
    command = [find_program("kopf"), "run", "--standalone", "--all-namespaces", script]

    def size():
        return rest.get(f"{WIDGETS}/a").get("status", {}).get("size")

    rest.ok("POST", DEFINITIONS, widgets())
    with subprocess.Popen(command, env=environment) as operator:
        try:
            rest.ok("POST", WIDGETS, widget("a", size=2))
            (child,) = eventually(lambda: rest.get(MAPS)["items"])
            assert child["metadata"]["ownerReferences"][0]["kind"] == "Widget"
            eventually(lambda: size() == 2)
            rest.ok("PATCH", f"{WIDGETS}/a/scale", {"spec": {"replicas": 5}}, MERGE)
            eventually(lambda: size() == 5)
            assert rest.ok("DELETE", f"{WIDGETS}/a")["metadata"]["finalizers"]
            eventually(lambda: rest.get(WIDGETS)["items"] == rest.get(MAPS)["items"] == [])
            assert operator.poll() is None
        finally:
            operator.kill()
