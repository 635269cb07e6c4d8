"""Where the server is and who we are to it, read by Kubernetes' own Python client, and kept fresh."""

import logging
import math
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader

from muster.inputs.documents import load_document
from muster.kube.exec_plugin import run_exec_plugin
from muster.kube.proxies import choose_proxy
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest

MIN_RELOAD_INTERVAL_S = 1.0
_REREAD_FILES_S = 60.0  # as client-go does, because the kubelet rotates a pod's token
_SHARE_OF_LIFETIME = 0.8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    url: str
    tls: ssl.SSLContext
    authorization: str = field(default="", repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    impersonation: tuple[tuple[str, str], ...] = ()  # headers
    renew_at_s: float = math.inf  # Unix time


class CredentialSource:
    """Shared between threads. A load that fails leaves the last credentials in use, and is tried again."""

    def __init__(self, load: Callable[[], Credentials]) -> None:
        self._load = load
        self._credentials = load()
        self._loading = threading.Lock()
        self._not_before_s = 0.0
        self._said = ""

    def current(self) -> Credentials:
        """Never blocks: credentials that are due are renewed in the background."""
        if time.time() >= self._credentials.renew_at_s and self.may_reload():
            threading.Thread(target=self.reload, name="credentials", daemon=True).start()
        return self._credentials

    def may_reload(self) -> bool:
        return time.monotonic() >= self._not_before_s and not self._loading.locked()

    def reload(self) -> None:
        if not self._loading.acquire(blocking=False):
            return
        try:
            fresh = self._load()
            # As after `kubectl config use-context`. What was read in one cluster is not true of another.
            if fresh.url != self._credentials.url:
                raise BadInput(f"the kubeconfig now names {fresh.url}, not {self._credentials.url}")
            self._credentials, self._said = fresh, ""
        except BadInput as error:
            if str(error) != self._said:
                log.warning("cannot renew the credentials, and will try again: %s", error)
            self._said = str(error)
        finally:
            self._not_before_s = time.monotonic() + MIN_RELOAD_INTERVAL_S
            self._loading.release()


def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    """Without a kubeconfig, the service account of the pod that we run in. Blocks on an exec plugin."""
    found = client.Configuration()
    found.proxy = None  # `choose_proxy` reads the environment.
    user: Manifest = {}
    renew_at_s = time.time() + _REREAD_FILES_S
    try:
        if kubeconfig is None:
            config.load_incluster_config(found)  # type: ignore[no-untyped-call]
        else:
            document = load_document(kubeconfig)
            user, cluster = _choose_context(document, context)
            if user.get("exec") and not (user.get("token") or user.get("tokenFile")):
                renew_at_s = _exchange_exec_plugin(user, cluster, kubeconfig.absolute().parent)
            loader = KubeConfigLoader(document, context, config_base_path=str(kubeconfig.absolute().parent))  # type: ignore[no-untyped-call]
            loader.load_and_set(found)  # type: ignore[no-untyped-call]
        if found.host == client.Configuration().host or not found.host.startswith(("https://", "http://")):
            raise ValueError("cluster.server: expected an address such as https://HOST:6443")
        authorization = found.get_api_key_with_prefix("BearerToken", alias="authorization") or ""
        if not authorization and (provider := user.get("auth-provider")):
            raise ValueError(f"user.auth-provider {provider.get('name')} gave no token: use an exec plugin")
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        contents = tuple(Path(file).read_bytes() for file in files if file)
        return Credentials(
            found.host,
            _tls_context(*files, bool(found.verify_ssl), contents),
            authorization.strip(),
            found.tls_server_name,
            choose_proxy(found.host, found.proxy),
            _impersonation(user),
            renew_at_s,
        )
    except (config.ConfigException, OSError, ValueError, TypeError, AttributeError, KeyError) as error:
        source = kubeconfig or "no --kubeconfig, and no pod's service account"
        raise BadInput(f"{source}: {' '.join(str(error).split())[:300]}") from None


def _choose_context(document: Manifest, name: str | None) -> tuple[Manifest, Manifest]:
    """Its user and its cluster, as parts of `document`."""

    def named(kind: str, wanted: str | None) -> Manifest:
        for item in document.get(f"{kind}s") or ():
            if item.get("name") == wanted:
                return item.get(kind) or {}
        raise ValueError(f"has no {kind} named {wanted!r}")

    context = named("context", name or document.get("current-context"))
    user = named("user", context["user"]) if context.get("user") else {}
    return user, named("cluster", context.get("cluster"))


def _exchange_exec_plugin(user: Manifest, cluster: Manifest, directory: Path) -> float:
    """Replaces the user's plugin with what it issues. Returns when to ask again."""
    issued = run_exec_plugin(user.pop("exec"), cluster, directory)
    if issued.token:
        user["token"] = issued.token
    if issued.client_certificate_data:
        user["client-certificate-data"] = b64encode(issued.client_certificate_data.encode()).decode()
        user["client-key-data"] = b64encode(issued.client_key_data.encode()).decode()
    if issued.expiration_timestamp is None:
        return math.inf  # A 401 will say when.
    return time.time() + _SHARE_OF_LIFETIME * (issued.expiration_timestamp.timestamp() - time.time())


def _impersonation(user: Manifest) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    if user.get("as-uid"):
        headers.append(("Impersonate-Uid", user["as-uid"]))
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.get("as"):
        return (("Impersonate-User", user["as"]), *headers)
    if headers:
        raise ValueError("user.as-groups, as-uid and as-user-extra need user.as")
    return ()


@lru_cache(maxsize=4)
def _tls_context(
    authority: str | None, certificate: str | None, key: str | None, verify: bool, contents: tuple[bytes, ...]
) -> ssl.SSLContext:
    """The same object while the files' `contents` stay the same: open connections are pooled by it."""
    tls = ssl.create_default_context(cafile=authority)
    # From 3.13 on Python demands extensions that kubectl does not, and that older clusters' CAs lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        tls.load_cert_chain(certificate, key)
    if not verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
