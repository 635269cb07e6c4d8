"""Many runs at once: on this machine's cores, on Ray, and cut short."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from muster.runtime.errors import ClusterFailed
from muster.runtime.workers import open_workers
from tests.commands import MUSTER, alive, eventually, muster, refusal, start, succeeds

SCENARIO = """
cluster: {nodePools: [{name: gpu, count: 2, resources: {nvidia.com/gpu: 1}}]}
jobs: [{name: job, arrivals: {rate: 1/m, count: 20}, requests: {nvidia.com/gpu: 1}, runFor: {mean: 2m}}]
"""


@pytest.fixture
def scenario(tmp_path):
    (path := tmp_path / "load.yaml").write_text(SCENARIO)
    return path


def test_two_processes_give_the_figures_of_one(scenario):
    command = ["compare", scenario, "--vary", "nodePools.gpu.count=1,3", "--seeds", "0:2", "--json"]
    assert succeeds(*command, "--jobs", 2) == succeeds(*command, "--jobs", 1)


def test_a_worker_that_dies_is_reported():
    with pytest.raises(ClusterFailed, match="worker process died"), open_workers(2, None, 2) as workers:
        list(workers.run([partial(os._exit, 1)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jobs 0", "--jobs: invalid value 0"),
        ("--ray-address nowhere", "expected the head's HOST:PORT"),
        ("--real --jobs 2", "one run at a time"),
    ],
)
def test_bad_options(scenario, options, message):
    assert message in refusal("compare", scenario, "--policy", "fifo", *options.split())


def interrupt_call(monkeypatch, target, real, number):
    calls = []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(target, interrupted)


def test_an_interrupted_comparison_keeps_its_runs_and_pairs_what_it_can(scenario, monkeypatch):
    from muster.cli.compare import simulate_and_measure

    interrupt_call(monkeypatch, "muster.cli.compare.simulate_and_measure", simulate_and_measure, 4)
    result = muster("compare", scenario, "--policy", "fifo,priority", "--jobs", 1, "--json")
    found = json.loads(result.stdout)
    first, second = found["variants"]
    assert (result.returncode, found["interrupted"]) == (130, True)
    assert [[run["seed"] for run in one["runs"]] for one in (first, second)] == [[0, 1], [0]]
    assert first["measures"]["mean_wait_s"]["mean"] == first["runs"][0]["results"]["job_wait_s"]["mean"]


def test_an_interrupted_fuzz_reports_the_seeds_that_it_finished(monkeypatch):
    from muster.fuzz.search import _try_seed

    interrupt_call(monkeypatch, "muster.fuzz.search._try_seed", _try_seed, 2)
    result = muster("fuzz", "--seeds", "1:50", "--jobs", 1, "--json")
    found = json.loads(result.stdout)
    assert (result.returncode, found["runs"], found["interrupted"]) == (130, 1, True)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_worker_behind(number):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with start("fuzz", "--seeds", "0:100000", "--jobs", "2", "--json", **options) as command:
        assert "of 100,000" in command.stderr.readline()
        workers = psutil.Process(command.pid).children()
        command.send_signal(number)
        output, _ = command.communicate()
    assert len(workers) >= 2
    eventually(lambda: not alive(workers))
    if number != signal.SIGKILL:
        assert command.returncode == 130 and json.loads(output)["runs"] > 0


@pytest.fixture
def ray_head():
    """A Ray with two CPUs on loopback. Gives its address, and the environment that it is joined with."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray would try the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        }
        program = (
            "import ray, sys;"
            "head = ray.init('local', num_cpus=2, include_dashboard=False, object_store_memory=80 * 2**20,"
            f" _temp_dir={home!r});"
            "print(head.address_info['gcs_address'], flush=True); sys.stdin.read()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as head:
            address = head.stdout.readline().strip()
            try:
                assert address.startswith("127.0.0.1:")
                yield address, environment
            finally:
                for process in psutil.Process(head.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                head.kill()


@pytest.mark.long
@pytest.mark.cluster
def test_ray_gives_the_results_of_this_process(ray_head, scenario):
    address, environment = ray_head
    for command in (
        ["compare", str(scenario), "--vary", "nodePools.gpu.count=1,3", "--seeds", "0:2", "--json"],
        ["fuzz", "--seeds", "1:4", "--json"],
    ):
        there = subprocess.check_output([*MUSTER, *command, "--ray-address", address], env=environment)
        here = succeeds(*command, "--jobs", 1)
        assert json.loads(there) | {"seconds": 0} == json.loads(here) | {"seconds": 0}
