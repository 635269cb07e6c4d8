import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from benchmarks.control_plane import find_program
from tests.apiserver_stub.served import PATIENCE_S, Served, require


class Kubectl:
    def __init__(self, cluster):
        self._environment = os.environ | {
            "KUBECONFIG": str(cluster.kubeconfig),
            "HOME": str(cluster.directory),
        }

    def run(self, words, *manifests):
        command = [find_program("kubectl"), *(words.split() if isinstance(words, str) else words)]
        given = "\n".join(map(json.dumps, manifests))
        return subprocess.run(
            command, input=given, env=self._environment, capture_output=True, text=True, timeout=PATIENCE_S
        )

    def __call__(self, words, *manifests):
        """The output of a command that must succeed without a warning."""
        done = self.run(words, *manifests)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def fails(self, words, *manifests):
        done = self.run(words, *manifests)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def table(self, words):
        return [line.split() for line in self(words).splitlines()]

    @contextmanager
    def stream(self, words):
        command = [find_program("kubectl"), *words.split()]
        with subprocess.Popen(command, env=self._environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield map(str.split, process.stdout)
            finally:
                process.kill()


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path, nodeAgents=1) as cluster:
        yield cluster


@pytest.fixture
def kubectl(served):
    require("kubectl")
    return Kubectl(served)
