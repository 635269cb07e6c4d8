"""A kopf operator: each Widget gets a ConfigMap that it owns, and reports its size."""

import json
import os
import ssl
from urllib.request import Request, urlopen

import kopf

SERVER, TOKEN, AUTHORITY = (os.environ[name] for name in ("SERVER", "TOKEN", "AUTHORITY"))


@kopf.on.login()
def login(**_):
    return kopf.ConnectionInfo(server=SERVER, token=TOKEN, ca_path=AUTHORITY)


@kopf.on.create("widgets")
def create(namespace, **_):
    child = {"apiVersion": "v1", "kind": "ConfigMap"}
    kopf.adopt(child)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    request = Request(
        f"{SERVER}/api/v1/namespaces/{namespace}/configmaps", json.dumps(child).encode(), headers
    )
    urlopen(request, context=ssl.create_default_context(cafile=AUTHORITY)).close()


@kopf.on.field("widgets", field="spec.size")
def report(new, patch, **_):
    patch.status["size"] = new


@kopf.on.delete("widgets")
def delete(**_):
    """Having this handler makes kopf hold each Widget with a finalizer."""
