"""Runs the command of examples/real-kubernetes/deployment.yaml as a kubelet would, but without an image.

    unshare --map-root-user --net python -m tests.muster.kube.as_deployed BIN DIRECTORY

BIN holds the installed `muster`. The command listens on every address, so this needs a network of its own.
"""

import base64
import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from benchmarks.control_plane import Program
from tests.apiserver_stub.served import PATIENCE_S, eventually
from tests.muster.kube.clusters import EXAMPLES, LEASE, Kubernetes, nodes
from tests.muster.kube.operating import http_get

# In a mount namespace: the service account where Kubernetes puts it, no file writable, and no capability.
_AS_A_CONTAINER = """
account=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs none /var/run
mkdir -p $account
cp "$1"/* $account
shift
for point in / /var/run/ /tmp /var/tmp /dev/shm; do
    if mountpoint -q $point; then mount -o remount,bind,ro $point; fi
done
cd /
test ! -w /tmp
exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all env -i "$@"
"""


def mount_account(kube, name, directory):
    config = json.loads(kube.kubeconfig_of(name).read_text())
    directory.mkdir()
    (directory / "token").write_text(config["users"][0]["user"]["token"])
    authority = config["clusters"][0]["cluster"]["certificate-authority-data"]
    (directory / "ca.crt").write_bytes(base64.b64decode(authority))
    return directory


def passes(container, probe):
    request = container[probe]["httpGet"]
    [port] = [item["containerPort"] for item in container["ports"] if item["name"] == request["port"]]
    with suppress(ConnectionRefusedError):
        # A kubelet calls the pod's own address, which a listener on 127.0.0.1 would not answer.
        return http_get(f"127.0.0.2:{port}", request["path"])[0] == 200
    return False


def main(bin_directory, directory):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], __doc__
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    deployment = yaml.safe_load((EXAMPLES / "real-kubernetes/deployment.yaml").read_text())
    spec = deployment["spec"]["template"]["spec"]
    [container] = spec["containers"]
    with Kubernetes.started(directory) as kube:
        strictly = "/apis/apps/v1/namespaces/kube-system/deployments?fieldValidation=Strict"
        assert kube.rest.ok("POST", strictly, deployment)["spec"]["replicas"] == 2
        # A kind that was just defined refuses a watch until its cache is filled, and Muster would warn.
        groups = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups?watch=true&timeoutSeconds=1"
        eventually(lambda: kube.rest.call("GET", groups) == (200, b""))
        server, account = urlsplit(kube.server.url), directory / "account"
        environment = [f"KUBERNETES_SERVICE_HOST={server.hostname}", f"KUBERNETES_SERVICE_PORT={server.port}"]
        arguments = ["--mount", "sh", "-ec", _AS_A_CONTAINER, "sh"]
        arguments += [mount_account(kube, spec["serviceAccountName"], account), f"PATH={bin_directory}"]
        copy = Program(
            "muster", directory, [*arguments, *environment, *container["command"]], shutil.which("unshare")
        )
        try:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                eventually(lambda probe=probe: copy.process.poll() is not None or passes(container, probe))
                assert copy.process.poll() is None
            kube.create(
                *nodes(1), *yaml.safe_load((EXAMPLES / "real-kubernetes/gang.yaml").read_text())["items"]
            )
            eventually(lambda: len(kube.bound()) == 2)
            copy.process.terminate()
            assert copy.process.wait(PATIENCE_S) == 0
        finally:
            copy.stop()
            print(copy.log.read_text())
        assert " WARNING " not in copy.log.read_text()
        assert not kube.rest.get(LEASE)["spec"]["holderIdentity"]


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute())
