"""Calls the REST front end, which owns selectors, tables and cascading deletion."""

import http.client
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from muster.runtime.state_dir import StateDir
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest, Resource
from muster_core.rpc.errors import Unavailable

_TIMEOUT_S = 30.0
_JSON = "application/json"
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"


class RestClient:
    def __init__(self, state_dir: Path) -> None:
        state = StateDir(state_dir)
        address = urlsplit(state.running().url).netloc
        tls = ssl.create_default_context(cafile=state.ca_file)
        self._connection = http.client.HTTPSConnection(address, timeout=_TIMEOUT_S, context=tls)
        self._headers = {"Authorization": f"Bearer {state.token()}", "User-Agent": "muster"}

    def call(
        self, verb: str, resource: Resource, namespace: str, name: str, *, table: bool = False, **query: Any
    ) -> Manifest:
        """An empty name means the collection, and an empty namespace all namespaces."""
        parts = ["apis" if resource.group else "api", *resource.api_version().split("/")]
        if resource.namespaced and namespace:
            parts += ["namespaces", namespace]
        parts += [resource.plural, name] if name else [resource.plural]
        options = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        path = "/".join(quote(part, safe="", errors="replace") for part in parts)
        try:
            headers = self._headers | {"Accept": _TABLE if table else _JSON}
            self._connection.request(verb, f"/{path}?{options}", headers=headers)
            response = self._connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"the API server does not answer ({error})") from None
        if response.getheader("Content-Type", "").partition(";")[0] != _JSON:
            raise ApiError(response.status, response.reason, f"the API server answers: {response.reason}")
        body = msgspec.json.decode(data, type=Manifest)
        if response.status >= 400:
            raise ApiError(response.status, body.get("reason", ""), body["message"])
        return body
