"""A failure here means that Ray's private names have changed, and ray_internals.py must follow.

Nothing here starts Ray.
"""

import inspect
import sys
from unittest import mock

import pytest

from muster.runtime.launcher.ray_internals import start_head


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])  # Ray adds to it, and later clusters would inherit that.
    import ray._private.node

    return ray


def test_ray_still_takes_the_arguments_that_start_a_head(ray, tmp_path):
    node = ray._private.node.Node
    assert isinstance(node.gcs_address, property)
    init_source = inspect.getsource(ray.init)
    with (
        mock.patch.object(node, "__init__", autospec=True, return_value=None) as construct,
        mock.patch.object(node, "gcs_address", "127.0.0.1:1"),
        mock.patch.object(ray, "init", autospec=True) as init,
    ):
        start_head(tmp_path, agents_may_be_slow=True)
    parameters = construct.call_args.args[1]
    assert (parameters.node_ip_address, parameters.temp_dir) == ("127.0.0.1", str(tmp_path))
    assert parameters.runtime_env_agent_port and parameters.metrics_agent_port
    # ray.init() takes these through **kwargs, so its signature does not show them.
    unstable = [name for name in init.call_args.kwargs if name.startswith("_")]
    assert unstable and [name for name in unstable if f'"{name}"' not in init_source] == []


def test_the_dashboard_is_still_started_by_the_method_that_we_replace(ray):
    assert "self.start_api_server(" in inspect.getsource(ray._private.node.Node.start_head_processes)


def test_the_raylet_is_still_started_and_found_as_we_do_it(ray):
    node = ray._private.node.Node
    source = inspect.getsource(node.__init__)
    assert source.index("self.start_ray_processes()") < source.index("ray._private.services.get_node(")
    assert callable(ray._raylet.InnerGcsClient.get_all_node_info) and callable(node.dead_processes)
