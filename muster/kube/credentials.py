"""Where the server is and who we are to it, as Kubernetes' own Python client reads them."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kubernetes import client, config

from muster_core.model.errors import BadInput


@dataclass(frozen=True)
class Credentials:
    url: str
    tls: ssl.SSLContext
    authorization: str = field(default="", repr=False)
    server_name: str | None = None
    proxy: str | None = None


def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    """Without a kubeconfig, the service account of the pod that we run in. Blocks on an exec plugin."""
    found = client.Configuration()
    found.proxy = None  # Only the kubeconfig may name one.
    try:
        if kubeconfig is None:
            config.load_incluster_config(found)  # type: ignore[no-untyped-call]
        else:
            config.load_kube_config(str(kubeconfig), context, found, persist_config=False)  # type: ignore[no-untyped-call]
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        # From 3.13 on Python demands extensions that kubectl does not, and that older clusters' CAs lack.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        source = kubeconfig or "no --kubeconfig, and no pod's service account"
        raise BadInput(f"{source}: {' '.join(str(error).split())[:300]}") from None
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if found.host == client.Configuration().host or not found.host.startswith(("https://", "http://")):
        raise BadInput(f"{kubeconfig}: cluster.server: expected an address such as https://HOST:6443")
    authorization = found.get_api_key_with_prefix("BearerToken", alias="authorization") or ""
    return Credentials(found.host, tls, authorization.strip(), found.tls_server_name, found.proxy)
