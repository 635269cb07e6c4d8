"""Runs a kubeconfig's exec credential plugin.

Kubernetes' Python client can too, but it waits for ever, and after a failure it carries on as nobody.
"""

import os
import subprocess
from datetime import datetime
from pathlib import Path

import msgspec

from muster_core.model.resources import Manifest

TIMEOUT_S = 60.0
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct):
    apiVersion: str
    status: Issued


def run_exec_plugin(plugin: Manifest, cluster: Manifest, directory: Path) -> Issued:
    """`directory` is the kubeconfig's. Raises ValueError with the reason."""
    command, version = plugin.get("command"), plugin.get("apiVersion")
    if not (command and version):
        raise ValueError("user.exec needs a command and an apiVersion")
    if plugin.get("interactiveMode") == "Always":
        raise ValueError("user.exec.interactiveMode is Always, but a scheduler has nobody to ask")
    spec: Manifest = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = msgspec.json.encode({"apiVersion": version, "kind": "ExecCredential", "spec": spec})
    variables = {item["name"]: item["value"] for item in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [directory / command if os.sep in command else command, *(plugin.get("args") or ())],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": request.decode()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_S,
            check=False,
        )
    except FileNotFoundError:
        raise ValueError(f"exec plugin {command} was not found. {plugin.get('installHint') or ''}") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"exec plugin {command} gave no answer in {TIMEOUT_S:g}s") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        raise ValueError(f"exec plugin {command} exited with {done.returncode}: {said}")
    try:
        answer = msgspec.json.decode(done.stdout, type=_Answer)
    except msgspec.DecodeError as error:
        raise ValueError(f"exec plugin {command} did not print an ExecCredential: {error}") from None
    issued = answer.status
    if answer.apiVersion != version:
        raise ValueError(f"exec plugin {command} answered in {answer.apiVersion}, not {version}")
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise ValueError(f"exec plugin {command} gave neither a token nor a certificate with its key")
    return issued


def _cluster_info(cluster: Manifest) -> Manifest:
    info = {name: cluster[name] for name in _CLUSTER_INFO if name in cluster}
    for extension in cluster.get("extensions") or ():
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info
