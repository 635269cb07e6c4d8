"""Runs Muster's commands for a real cluster as an operator would, and reads what they and the server log."""

import http.client
import json
import re
import sys
from contextlib import closing, contextmanager

import yaml

from benchmarks.control_plane import Program
from tests.apiserver_stub.served import PATIENCE_S, eventually
from tests.muster.kube.clusters import EXAMPLES, Kubernetes

READS = ["get", "list", "watch"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "None", "users": ["admin"], "verbs": READS},
        {"level": "Request", "resources": [{"group": "", "resources": ["pods/status"]}]},
        {"level": "Metadata"},
    ],
}


class Audited(Kubernetes):
    """With an audit log, and a kubeconfig for the account of rbac-read-only.yaml."""

    @classmethod
    @contextmanager
    def started(cls, directory):
        policy, log = directory / "audit-policy.json", directory / "audit.log"
        policy.write_text(json.dumps(_AUDIT_POLICY))
        with super().started(directory, [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]) as kube:
            kube.create(*yaml.safe_load_all((EXAMPLES / "real-kubernetes/rbac-read-only.yaml").read_text()))
            kube.reader_kubeconfig, kube.audit_log = kube.kubeconfig_of("muster-reader"), log
            yield kube

    def audited(self):
        """A request has an entry when it arrives, and another when it is answered."""
        lines = self.audit_log.read_text().splitlines()
        return [json.loads(line) for line in lines if line.endswith("}")]


class Command(Program):
    """A long-running command of Muster's, with its log in the directory under `name`."""

    def __init__(self, name, directory, *arguments):
        super().__init__(name, directory, ["-m", "muster", *map(str, arguments)], sys.executable)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        super().start()

    def wait_for(self, pattern):
        """In the log of the current process."""

        def found():
            assert self.process.poll() is None, self.failure("exited")
            return re.search(pattern, self.log.read_bytes()[self._log_start :].decode())

        return eventually(found)

    def get(self, path):
        return http_get(self.wait_for(r"/readyz are at http://(\S+)")[1], path)

    def is_active(self):
        return 'leader_election_master_status{name="muster"} 1.0' in self.get("/metrics")[1]

    def decisions(self):
        return decisions_in(self.log.read_text())

    def finish(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.failure("failed")


def http_get(address, path):
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as link:
        link.request("GET", path)
        answer = link.getresponse()
        return answer.status, answer.read().decode()


def decisions_in(log):
    return [json.loads(line) for line in re.findall(r" decision (\{.*\})$", log, re.MULTILINE)]
