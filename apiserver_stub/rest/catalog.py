"""What is served at which path: each resource in each of its versions, and the discovery documents."""

import platform
from dataclasses import dataclass
from functools import cached_property

from apiserver_stub.apply.layout import BuiltIn, Layout
from apiserver_stub.rest.containers import may_have_started, with_containers
from apiserver_stub.rest.reviews import REVIEWS
from apiserver_stub.rest.scale import SCALES, Scale
from muster_core.model import resources
from muster_core.model.admission import to_version
from muster_core.model.resources import RESOURCES, Manifest, Resource

KUBERNETES_VERSION = "v1.34.3"
_ALL_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_CUSTOM = (
    resources.COSCHEDULING_GROUPS,
    resources.VOLCANO_GROUPS,
    resources.KAI_GROUPS,
    resources.POD_GROUP_SETS,
    *resources.OPERATOR_KINDS,
    *resources.QUOTA_KINDS,
)

# core/v1's names for the fields of an events.k8s.io Event.
_CORE_EVENT_FIELDS = {
    "regarding": "involvedObject",
    "note": "message",
    "reportingController": "reportingComponent",
    "deprecatedSource": "source",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
    "deprecatedCount": "count",
}
_NEW_EVENT_FIELDS = {core: name for name, core in _CORE_EVENT_FIELDS.items()}
_NEW_EVENTS = Resource("events.events.k8s.io", "Event", ("v1",), has_status=False)

# What `kubectl get all` lists.
_IN_ALL = (
    *(resources.PODS, resources.SERVICES, resources.JOBS, resources.CRON_JOBS, resources.AUTOSCALERS),
    *(resources.DEPLOYMENTS, resources.DAEMON_SETS, *resources.POD_OWNERS),
)


@dataclass(frozen=True)
class Endpoint:
    resource: Resource
    version: str
    stored: str  # the resource that holds its objects; "" for a review

    @cached_property
    def api_version(self) -> str:
        return self.resource.api_version(self.version)

    @property
    def kind(self) -> str:
        return self.resource.kind

    @property
    def names(self) -> Manifest:
        """As in a CustomResourceDefinition."""
        names = {"singular": self.kind.lower(), "listKind": f"{self.kind}List"}
        return names | {"categories": ["all"] if self.stored in _IN_ALL else []}

    @property
    def layout(self) -> Layout:
        return BuiltIn()

    @property
    def scale(self) -> Scale | None:
        return SCALES.get(self.stored)

    @property
    def prefix(self) -> str:
        return f"{'apis' if self.resource.group else 'api'}/{self.api_version}"

    @property
    def is_custom(self) -> bool:
        """Whether it would take a CustomResourceDefinition in Kubernetes."""
        return self.stored in _CUSTOM

    @property
    def subresources(self) -> tuple[str, ...]:
        if self.stored == resources.PODS:
            return ("binding", "eviction", "status")
        scale = ("scale",) if self.scale else ()
        return (*scale, "status") if self.resource.has_status else scale

    def converts(self, data: bytes) -> bool:
        """Whether clients may see this stored JSON changed. If not, it is sent without being decoded."""
        if self.stored == resources.PODS:
            return may_have_started(data)
        return self.version != self.resource.versions[0] or self.resource is _NEW_EVENTS

    def outward(self, stored: Manifest) -> Manifest:
        if self.stored == resources.PODS:
            return with_containers(stored)
        if self.resource is not _NEW_EVENTS:
            return to_version(self.resource, stored, self.version)
        event = {_NEW_EVENT_FIELDS.get(name, name): value for name, value in stored.items()}
        event.setdefault("eventTime", stored["metadata"]["creationTimestamp"].replace("Z", ".000000Z"))
        return event | {"apiVersion": self.api_version}

    def inward(self, manifest: Manifest) -> Manifest:
        """In a version that admission knows."""
        if self.resource is not _NEW_EVENTS:
            return manifest
        event = {_CORE_EVENT_FIELDS.get(name, name): value for name, value in manifest.items()}
        return event | {"apiVersion": "v1"}


class MetadataEndpoint(Endpoint):
    """The same objects as their metadata alone, which is how a garbage collector reads them."""

    api_version = "meta.k8s.io/v1"
    kind = "PartialObjectMetadata"

    def converts(self, data: bytes) -> bool:
        return True

    def outward(self, stored: Manifest) -> Manifest:
        return {"kind": self.kind, "apiVersion": self.api_version, "metadata": stored["metadata"]}


def _by_prefix() -> dict[str, dict[str, Endpoint]]:
    endpoints = [
        *(Endpoint(item, version, item.name) for item in RESOURCES.values() for version in item.versions),
        Endpoint(_NEW_EVENTS, "v1", resources.EVENTS),
        *(Endpoint(item, "v1", "") for item in REVIEWS),
    ]
    found: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        found.setdefault(endpoint.prefix, {})[endpoint.resource.plural] = endpoint
    return found


# By "api/v1" or "apis/<group>/<version>", then by plural. kubectl prefers what comes first.
ENDPOINTS = _by_prefix()


def discovery_documents(served: dict[str, dict[str, Endpoint]]) -> dict[str, Manifest]:
    """By path."""
    documents: dict[str, Manifest] = {}
    groups: dict[str, Manifest] = {}
    for prefix, endpoints in served.items():
        group_version = prefix.partition("/")[2]
        documents[f"/{prefix}"] = {
            "kind": "APIResourceList",
            "apiVersion": "v1",
            "groupVersion": group_version,
            "resources": [entry for endpoint in endpoints.values() for entry in _entries(endpoint)],
        }
        name, _, version = group_version.rpartition("/")
        if name:
            entry = {"groupVersion": group_version, "version": version}
            group = groups.setdefault(name, {"name": name, "versions": [], "preferredVersion": entry})
            group["versions"].append(entry)
    for name, group in groups.items():
        documents[f"/apis/{name}"] = {"kind": "APIGroup", "apiVersion": "v1", **group}
    return documents | {
        "/api": {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []},
        "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": list(groups.values())},
        "/version": _version(),
    }


def _entries(endpoint: Endpoint) -> list[Manifest]:
    resource = endpoint.resource
    main: Manifest = {
        "name": resource.plural,
        "singularName": endpoint.names["singular"],
        "namespaced": resource.namespaced,
        "kind": resource.kind,
        "verbs": _ALL_VERBS if endpoint.stored else ["create"],
    }
    details: dict[str, Manifest] = {
        "status": {"verbs": ["get", "patch", "update"]},
        "scale": {
            "verbs": ["get", "patch", "update"],
            "kind": "Scale",
            "group": "autoscaling",
            "version": "v1",
        },
        "binding": {"verbs": ["create"], "kind": "Binding"},
        "eviction": {"verbs": ["create"], "kind": "Eviction", "group": "policy", "version": "v1"},
    }
    below = [
        main | {"name": f"{resource.plural}/{name}", "singularName": ""} | details[name]
        for name in endpoint.subresources
    ]
    if resource.short_names:
        main["shortNames"] = list(resource.short_names)
    if categories := endpoint.names.get("categories"):
        main["categories"] = categories
    return [main, *below]


def _version() -> Manifest:
    major, minor, _ = KUBERNETES_VERSION.removeprefix("v").split(".")
    return {
        "major": major,
        "minor": minor,
        "gitVersion": f"{KUBERNETES_VERSION}+muster",
        "platform": f"{platform.system().lower()}/{platform.machine()}",
        **dict.fromkeys(("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler"), ""),
    }
