import pytest

from tests.apiserver_stub.served import require
from tests.muster.kube.clusters import Kubernetes


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    require("etcd", "kube-apiserver")
    with Kubernetes.started(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def kube(control_plane):
    """A real control plane without nodes, pods or groups."""
    yield control_plane
    control_plane.clear()
