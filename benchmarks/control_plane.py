"""Starts Kubernetes' own etcd, kube-apiserver and kube-scheduler on loopback, for tests and benchmarks."""

import base64
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization

from muster_core.rpc import tls

TOOLS = Path(__file__).resolve().parents[1] / ".tools" / "bin"
_START_TIMEOUT_S = 120.0


def find_program(name: str) -> str | None:
    """In .tools/bin, then on PATH."""
    return shutil.which(name, path=os.pathsep.join([str(TOOLS), os.environ.get("PATH", "")]))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def write_kubeconfig(path: Path, url: str, authority: bytes, token: str) -> Path:
    cluster = {"server": url, "certificate-authority-data": base64.b64encode(authority).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    }
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path


class Program:
    """One child process, with its output in <directory>/<name>.log."""

    def __init__(self, name: str, directory: Path, arguments: Sequence[str], path: str = "") -> None:
        found = path or find_program(name)
        if found is None:
            raise FileNotFoundError(f"{name} is neither in {TOOLS} nor on PATH")
        self.name = name
        self.log = directory / f"{name}.log"
        self._command = [found, *arguments]
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.name} {what}:\n{self.log.read_text(errors='replace')[-2000:]}")


@contextmanager
def kube_scheduler(
    directory: Path,
    kubeconfig: Path,
    *,
    json_client: bool = True,
    rate_limited: bool = False,
    flags: Sequence[str] = (),
    **settings: Any,
) -> Iterator[Program]:
    """`settings` are keys of its KubeSchedulerConfiguration.

    With `rate_limited` it keeps its default of 50 requests a second, after a burst of 100.
    """
    connection: dict[str, Any] = {"kubeconfig": str(kubeconfig)}
    if not rate_limited:
        connection |= {"qps": 5000, "burst": 5000}
    if json_client:
        connection |= {"contentType": "application/json", "acceptContentTypes": "application/json"}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": connection,
        "leaderElection": {"leaderElect": False},
    }
    path = directory / "kube-scheduler.json"
    path.write_text(json.dumps(config | settings))
    program = Program("kube-scheduler", directory, [f"--config={path}", "--secure-port=0", *flags])
    try:
        yield program
    finally:
        program.stop()


@contextmanager
def kube_controller_manager(directory: Path, kubeconfig: Path, *controllers: str) -> Iterator[Program]:
    """With only the controllers of these names."""
    arguments = [f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    arguments += ["--kube-api-qps=5000", "--kube-api-burst=5000"]
    arguments.append(f"--flex-volume-plugin-dir={directory}")  # Or it makes one under /usr.
    program = Program(
        "kube-controller-manager", directory, [*arguments, f"--controllers={','.join(controllers)}"]
    )
    try:
        yield program
    finally:
        program.stop()


@contextmanager
def muster_scheduler(directory: Path, kubeconfig: Path, *options: str) -> Iterator[Program]:
    """`muster schedule`."""
    arguments = ["-m", "muster", "schedule", f"--kubeconfig={kubeconfig}", *options]
    program = Program("muster-schedule", directory, arguments, sys.executable)
    try:
        yield program
    finally:
        program.stop()


class ControlPlane:
    """A context manager. As in scheduler_perf, there are no kubelets, controllers or service accounts."""

    def __init__(self, directory: Path, *, scheduler: bool = False, flags: Sequence[str] = ()) -> None:
        """`flags` go to kube-apiserver, after the others."""
        self._directory = directory
        self._scheduler = scheduler
        self._flags = flags
        self._port = free_port()
        self._authority = tls.new_authority()
        self._stack = ExitStack()
        self.url = f"https://127.0.0.1:{self._port}"
        self.token = secrets.token_hex(16)
        self.ssl = ssl.create_default_context(cadata=self._authority.certificate.decode())
        self.kubeconfig = directory / "kubeconfig"
        self.programs: dict[str, Program] = {}

    def __enter__(self) -> "ControlPlane":
        self._directory.mkdir(parents=True, exist_ok=True)
        write_kubeconfig(self.kubeconfig, self.url, self._authority.certificate, self.token)
        with ExitStack() as stack:
            clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
            for name, flags in (
                ("etcd", self._etcd_flags(clients, peers)),
                ("kube-apiserver", self._apiserver_flags(clients)),
            ):
                self.programs[name] = Program(name, self._directory, flags)
                stack.callback(self.programs[name].stop)
            self._wait_ready()
            if self._scheduler:
                started = kube_scheduler(self._directory, self.kubeconfig, json_client=False)
                self.programs["kube-scheduler"] = stack.enter_context(started)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def restart_apiserver(self) -> None:
        """Kills it, and waits until its successor is ready on the same port."""
        self.programs["kube-apiserver"].stop()
        self.programs["kube-apiserver"].start()
        self._wait_ready()

    def _etcd_flags(self, clients: str, peers: str) -> list[str]:
        return [
            f"--data-dir={self._directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ]

    def _apiserver_flags(self, etcd: str) -> list[str]:
        serving = tls.issue(self._authority)
        certificate, key, tokens = (
            self._directory / name for name in ("server.crt", "server.key", "tokens.csv")
        )
        certificate.write_bytes(serving.certificate)
        # The key also signs service account tokens, for which kube-apiserver reads no PKCS #8.
        pem = serialization.load_pem_private_key(serving.key, None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        for path, secret in ((key, pem), (tokens, f"{self.token},admin,1,system:masters\n".encode())):
            path.touch(0o600)
            path.write_bytes(secret)
        return [
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        ]

    def _wait_ready(self) -> None:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not (self._answers("/readyz") and self._answers("/api/v1/namespaces/default")):
            for program in self.programs.values():
                if program.process.poll() is not None:
                    raise program.failure("exited")
            if time.monotonic() > deadline_s:
                raise self.programs["kube-apiserver"].failure("did not become ready")
            time.sleep(0.1)

    def _answers(self, path: str) -> bool:
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=self.ssl))
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        try:
            opener.open(request, timeout=5).close()
        except OSError:
            return False
        return True
