"""Which proxy leads to the API server, by kubectl's rules."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment


def choose_proxy(server: str, proxy_url: str | None) -> str | None:
    """The kubeconfig's, or else the environment's. Raises ValueError for one that cannot be used."""
    source, proxy, target = "cluster.proxy-url", proxy_url, urlsplit(server)
    if not proxy:
        variables = getproxies_environment()
        source, proxy = f"{target.scheme.upper()}_PROXY", variables.get(target.scheme)
        if not proxy or _is_exempt(target.hostname or "", target.port or 443, variables.get("no", "")):
            return None
        if "://" not in proxy:
            proxy = f"http://{proxy}"
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ValueError(f"{source}: a {scheme or 'schemeless'} proxy is not supported, only http and https")
    return proxy


def _is_exempt(host: str, port: int, no_proxy: str) -> bool:
    """urllib's own test knows no address ranges, and those are how a cluster's network is exempted."""
    for entry in ("localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(",", " ").split()):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        name = entry.removesuffix(f":{port}").removeprefix("*")
        if entry == "*" or host == name or host.endswith(f".{name.removeprefix('.')}"):
            return True
    return False
