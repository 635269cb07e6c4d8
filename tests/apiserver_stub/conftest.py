import pytest

from tests.apiserver_stub.served import Served


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def rest(served):
    return served.rest
