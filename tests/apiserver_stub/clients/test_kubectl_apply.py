"""Server-side apply and custom kinds, through kubectl."""

import json

import pytest

from tests.apiserver_stub.apply.requests import config_map, container, deployment
from tests.apiserver_stub.custom.widgets import widget, widgets
from tests.support import pod

pytestmark = pytest.mark.slow


def test_a_kustomization_is_applied_on_the_server(kubectl, tmp_path):
    def kustomize(*manifests):
        (tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
        settings = {"resources": ["all.yaml"], "configMapGenerator": [{"name": "made", "literals": ["a=b"]}]}
        (tmp_path / "kustomization.yaml").write_text(json.dumps(settings))
        return f"apply --server-side -k {tmp_path}"

    assert (
        kubectl(kustomize(widgets(), deployment(container("a"), replicas=0))).count("serverside-applied") == 3
    )
    kubectl("wait --for=condition=Established crd/widgets.example.com")
    kubectl(kustomize(widget("w", size=2, color="red")))
    kubectl("scale wd/w --replicas=4")
    assert kubectl.table("get gear") == [["NAME", "SIZE", "READY"], ["w", "4"]]
    command = kustomize(widget("w", size=3))
    assert 'conflict with "kubectl" with subresource "scale"' in kubectl.fails(command)
    kubectl(f"{command} --force-conflicts")
    assert json.loads(kubectl("get widget w -o json"))["spec"] == {"size": 3}
    assert "retry" in kubectl("explain widget.spec")


def test_fields_of_a_client_side_apply_pass_to_the_server_side(kubectl):
    kubectl("apply -f -", config_map(x="1", y="1"), pod("p", labels={"x": "1", "y": "1"}))
    kubectl("label configmap/m pod/p other=kept")
    kubectl("apply --server-side -f -", config_map(x="2"), pod("p", labels={"x": "2"}))
    stored_map, stored_pod = json.loads(kubectl("get configmap/m pod/p -o json"))["items"]
    assert (stored_map["data"], stored_map["metadata"]["labels"]) == ({"x": "2"}, {"other": "kept"})
    assert stored_pod["metadata"]["labels"] == {"x": "2", "other": "kept"}
