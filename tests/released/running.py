"""Runs Muster through what is public alone, so that the same code drives the release and the current tree."""

import contextlib
import io
import json
import ssl
import subprocess
import sys
import time
import urllib.request
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import yaml

PATIENCE_S = 60
(COMMAND,) = entry_points(group="console_scripts", name="muster")


def muster(*arguments):
    """The installed command, in this process, which saves starting an interpreter."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with mock.patch.multiple(sys, argv=["muster", *map(str, arguments)], stdout=out, stderr=err):
        try:
            COMMAND.load()()
        except SystemExit as end:
            status = end.code or 0
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    result = muster(*arguments)
    assert result.returncode == 0, f"{arguments}\n{result.stderr[-2000:]}\n{result.stdout[-2000:]}"
    return result.stdout


def json_of(*arguments):
    return json.loads(succeeds(*arguments, "--json"))


def settled(look, done):
    """What `look` gives once `done` accepts it, or at the end of our patience, for the caller to judge."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not done(seen := look()) and time.monotonic() < deadline_s:
        time.sleep(0.2)
    return seen


class Cluster:
    """A running cluster, reached as kubectl reaches it."""

    def __init__(self, state):
        self.state = Path(state)
        kubeconfig = yaml.safe_load((self.state / "kubeconfig").read_text())
        self._server = kubeconfig["clusters"][0]["cluster"]["server"]
        self._headers = {"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"}
        trust = ssl.create_default_context(cafile=self.state / "ca.crt")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )

    def run(self, *arguments):
        return succeeds(*arguments, "--state", self.state)

    def json_of(self, *arguments):
        return json_of(*arguments, "--state", self.state)

    def apply(self, manifests):
        path = self.state.with_name("manifests.json")
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
        self.run("apply", "-f", path)

    def text(self, path):
        with self._opener.open(urllib.request.Request(self._server + path, headers=self._headers)) as answer:
            return answer.read().decode()

    def get(self, path):
        return json.loads(self.text(path))

    def pods(self, prefix=""):
        pods = self.get("/api/v1/namespaces/default/pods")["items"]
        return {name: pod for pod in pods if (name := pod["metadata"]["name"]).startswith(prefix)}

    def resources(self):
        """From discovery: the path of each group version, with each of its resources."""
        groups = self.get("/apis")["groups"]
        paths = [
            "/api/v1",
            *(f"/apis/{one['groupVersion']}" for group in groups for one in group["versions"]),
        ]
        return [(path, resource) for path in paths for resource in self.get(path)["resources"]]

    def objects(self):
        """Every stored object, in every version that serves it. Events are not stored."""
        found = {}
        for path, resource in self.resources():
            if "list" in resource["verbs"] and resource["name"] != "events":
                for item in self.get(f"{path}/{resource['name']}")["items"]:
                    namespace, name = item["metadata"].get("namespace", ""), item["metadata"]["name"]
                    found[f"{path}/{resource['name']} {namespace}/{name}"] = item
        return found


@contextlib.contextmanager
def cluster_in(state, *options):
    """Without options, `up` takes the settings that the directory holds."""
    with contextlib.chdir(state.parent):  # where there is no cluster.yaml
        try:
            succeeds("up", "--detach", "--state", state, *options)
            yield Cluster(state)
        finally:
            succeeds("down", "--state", state)
