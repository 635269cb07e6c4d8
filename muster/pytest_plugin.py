"""Fixtures that give any project's tests a running cluster. Installing Muster registers them."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest


@dataclass(frozen=True)
class RunningCluster:
    kubeconfig: Path
    url: str
    state_dir: Path  # for `--state`; holds `ca.crt`, `token` and `logs/`


@pytest.fixture(scope="session")
def muster_config() -> dict[str, Any]:
    """The keys of cluster.yaml. Override this fixture to choose them."""
    return {}


@pytest.fixture(scope="session")
def muster_cluster(
    muster_config: dict[str, Any], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[RunningCluster]:
    """One cluster for the whole session. It stops with pytest, even if pytest is killed."""
    # pytest loads this module for every run, so it imports nothing of Muster until a test asks.
    from muster.inputs.cluster_config import parse_config
    from muster.runtime.launcher import launch

    config = parse_config(muster_config, "the muster_config fixture")
    stack = AsyncExitStack()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        cluster = runner.run(stack.enter_async_context(launch(config, tmp_path_factory.mktemp("muster"))))
        try:
            yield RunningCluster(cluster.kubeconfig, cluster.url, cluster.state.path)
        finally:
            runner.run(stack.aclose())
