"""Admission: conversion to the storage version, defaulting, validation and immutability.

What comes out is safe for every parser in kubemodel. The result's top level and its `metadata` are the
caller's to change; everything below them may be shared with other objects.
"""

from collections.abc import Mapping

from muster_core.model import errors, resources
from muster_core.model.admission.groups import LEAVES, PROTECTION_FINALIZER
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.admission.kinds import KINDS, OLD_BODIES
from muster_core.model.admission.meta import METADATA, are_labels, subdomain
from muster_core.model.admission.pods import clean_pod_spec
from muster_core.model.admission.priority import PRIORITY_FIELDS, Refused, check_class, priority_fields
from muster_core.model.admission.schema import Cached, Field, Invalid, Problems, WrongType
from muster_core.model.admission.versions import to_storage, to_version, version_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest, Resource
from muster_core.model.volumes import CLAIM_PROTECTION, VOLUME_PROTECTION

__all__ = [
    "PROTECTION_FINALIZER",
    "admit_create",
    "admit_options",
    "admit_status",
    "admit_update",
    "changed_metadata",
    "new_metadata",
    "refusal",
    "to_storage",
    "to_version",
]

_METADATA = Cached(METADATA)
_SERVER_FIELDS = ("uid", "resourceVersion", "creationTimestamp", "generation")
_DELETION_FIELDS = ("deletionTimestamp", "deletionGracePeriodSeconds")
_PRIORITISED = (resources.PODS, resources.POD_GROUPS, resources.COMPOSITES)
_PROTECTIONS = {
    resources.POD_GROUPS: PROTECTION_FINALIZER,
    resources.VOLUME_CLAIMS: CLAIM_PROTECTION,
    resources.VOLUMES: VOLUME_PROTECTION,
}
_STATUSES = {name: Cached(kind.status) for name, kind in KINDS.items() if kind.status}
_API_VERSIONS = {name: resource.api_version() for name, resource in resources.RESOURCES.items()}


def admit_create(resource: Resource, manifest: Manifest, classes: Mapping[str, Manifest]) -> Manifest:
    """The object to store. `classes` are the PriorityClasses by name. Raises ApiError."""
    try:
        return _create(resource, manifest, classes)
    except (WrongType, Invalid, Refused) as error:
        raise refusal(resource, str(manifest["metadata"].get("name", ""))[:253], error) from None


def admit_update(resource: Resource, old: Manifest, new: Manifest, subresource: str) -> Manifest:
    """The object to store. The "status" subresource cannot change the spec, nor "" the status."""
    try:
        return _update(resource, old, new, subresource)
    except (WrongType, Invalid) as error:
        raise refusal(resource, old["metadata"]["name"], error) from None


def admit_status(resource: Resource, name: str, status: Manifest) -> Manifest:
    """The status to store for the object called `name`. It may be shared with other objects."""
    if resource.name not in _STATUSES:
        raise errors.bad_request(f"{resource.name} have no status")
    return _cleaned(resource, name, _STATUSES[resource.name], status, "status")


def admit_options(kind: str, schema: Field, given: Manifest) -> Manifest:
    """Checks what is sent but not stored: see `options`."""
    return _cleaned(Resource(kind.lower(), kind, ("v1",)), "", schema, given, "")


def _cleaned(resource: Resource, name: str, schema: Field, value: Manifest, path: str) -> Manifest:
    problems = Problems()
    try:
        cleaned: Manifest = schema.clean(value, path, problems)
        problems.check()
    except (WrongType, Invalid) as error:
        raise refusal(resource, name, error) from None
    return cleaned


def _create(resource: Resource, manifest: Manifest, classes: Mapping[str, Manifest]) -> Manifest:
    problems, kind = Problems(), KINDS[resource.name]
    metadata = new_metadata(resource, manifest["metadata"], problems)
    if resource.name == resources.PODS:
        spec, status = clean_pod_spec(manifest.get("spec"), metadata.get("labels") or {}, problems)
        problems.check()
        spec.update(priority_fields(spec, classes))
        spec.setdefault("priority", 0)
        return {
            **manifest,
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": spec,
            "status": status,
        }
    admitted = _body(resource, manifest, metadata, problems)
    given = admitted.pop("status", None)
    if resource.name == resources.NODES and kind.status:
        admitted["status"] = kind.status.clean({} if given is None else given, "status", problems)
    elif kind.status:
        admitted["status"] = kind.first_status
    problems.check()
    if resource.name in _PRIORITISED and (fields := priority_fields(admitted["spec"], classes)):
        admitted["spec"] = admitted["spec"] | fields
    if resource.name == resources.JOBS and not manifest["spec"].get("selector"):
        _label_job_pods(admitted)
    elif protection := _PROTECTIONS.get(resource.name):
        if protection not in (finalizers := metadata.get("finalizers", ())):
            metadata["finalizers"] = [*finalizers, protection]
    elif resource.name == resources.PRIORITY_CLASSES:
        check_class(admitted, classes, problems)
        problems.check()
    return admitted


def new_metadata(resource: Resource, given: Manifest, problems: Problems) -> Manifest:
    rest = given.copy()
    name = rest.pop("name", "")
    if type(name) is not str:
        raise WrongType("metadata.name", name, "a string")
    if not name:
        problems.required("metadata.name", "name or generateName is required")
    elif why := (KINDS[resource.name].name if resource.name in KINDS else subdomain)(name):
        problems.invalid("metadata.name", name, why)
    # Labels often differ from pod to pod, so good ones are kept out of what is cached.
    labels = {"labels": rest.pop("labels")} if "labels" in rest and are_labels(rest["labels"]) else {}
    if name and len(rest) == 1 and type(rest.get("namespace")) is str:
        return given.copy()
    for field in _SERVER_FIELDS + _DELETION_FIELDS:
        rest.pop(field, None)
    return {"name": name, **_METADATA.clean(rest, "metadata", problems), **labels}


def _body(resource: Resource, manifest: Manifest, metadata: Manifest, problems: Problems) -> Manifest:
    """A whole object in the storage version, with its status not yet looked at."""
    api_version = _API_VERSIONS[resource.name]
    if manifest.get("apiVersion") != api_version:
        if old_body := OLD_BODIES.get((resource.name, version_of(resource, manifest))):
            manifest = old_body.clean(manifest, "", problems)
            problems.check()
        manifest = to_storage(resource, manifest)
    admitted: Manifest = KINDS[resource.name].body.clean(manifest, "", problems)
    admitted.update(apiVersion=api_version, kind=resource.kind, metadata=metadata)
    if resource.name == resources.NAMESPACES:
        metadata["labels"] = metadata.get("labels", {}) | {"kubernetes.io/metadata.name": metadata["name"]}
    elif resource.name == resources.JOBS:
        admitted["spec"].setdefault("selector", {"matchLabels": {JOB_NAME_LABEL: metadata["name"]}})
    return admitted


def _label_job_pods(job: Manifest) -> None:
    """With what the default selector selects, which Kubernetes' own Job controller relies on."""
    template = job["spec"]["template"]
    metadata = template.get("metadata", {})
    labels = metadata.get("labels", {}) | {JOB_NAME_LABEL: job["metadata"]["name"]}
    job["spec"] = job["spec"] | {"template": template | {"metadata": metadata | {"labels": labels}}}


def _labels_its_pods(job: Manifest) -> bool:
    labels = job["spec"]["template"].get("metadata", {}).get("labels", {})
    return bool(labels.get(JOB_NAME_LABEL) == job["metadata"]["name"])


def _update(resource: Resource, old: Manifest, new: Manifest, subresource: str) -> Manifest:
    problems, kind = Problems(), KINDS[resource.name]
    metadata = changed_metadata(old["metadata"], new.get("metadata"), problems)
    if subresource == "status" and kind.status:
        given = to_storage(resource, new).get("status")
        status = kind.status.clean({} if given is None else given, "status", problems)
        problems.check()
        return {**old, "metadata": metadata, "status": status}
    if resource.name != resources.PODS:
        admitted = _body(resource, new, metadata, problems)
    else:
        spec = new.get("spec")
        if spec != old["spec"]:
            spec = clean_pod_spec(spec, old["metadata"].get("labels", {}), problems)[0]
        else:
            spec = old["spec"]  # equal in Python is not enough: 1 == 1.0 == True
        admitted = {**new, "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    problems.check()
    admitted.pop("status", None)
    if "status" in old:
        admitted["status"] = old["status"]
    if resource.name in _PRIORITISED:
        kept = {name: old["spec"][name] for name in PRIORITY_FIELDS if name in old["spec"]}
        admitted["spec"] = admitted["spec"] | {k: v for k, v in kept.items() if k not in admitted["spec"]}
    if resource.name == resources.JOBS and _labels_its_pods(old):
        _label_job_pods(admitted)
    elif resource.name == resources.PRIORITY_CLASSES:
        problems.immutable("", old, admitted, ("value", "preemptionPolicy"))
    if kind.check_object_change:
        kind.check_object_change(old, admitted, problems)
    if kind.check_change and admitted["spec"] != old["spec"]:
        kind.check_change(old["spec"], admitted["spec"], problems)
        if not problems and (resource.name, version_of(resource, new)) in OLD_BODIES:
            problems.immutable("spec", old["spec"], admitted["spec"], ("schedulingPolicy", LEAVES))
    problems.check()
    return admitted


def changed_metadata(old: Manifest, given: object, problems: Problems) -> Manifest:
    if given is old:
        return old.copy()
    metadata: Manifest = METADATA.clean({} if given is None else given, "metadata", problems)
    for field in ("name", "namespace", *_SERVER_FIELDS, *_DELETION_FIELDS):
        if field in old:
            metadata[field] = old[field]
        else:
            metadata.pop(field, None)
    added = [name for name in metadata.get("finalizers", ()) if name not in old.get("finalizers", ())]
    if added and "deletionTimestamp" in old:
        why = f"no new finalizers can be added if the object is being deleted, found new finalizers {added}"
        problems.forbidden("metadata.finalizers", why)
    return metadata


def refusal(resource: Resource, name: str, error: Exception) -> ApiError:
    if isinstance(error, Refused):
        return errors.forbidden(resource.name, name, str(error))
    if isinstance(error, WrongType) and resource.name == resources.SECRETS:
        return errors.bad_request(f'Secret "{name}" cannot be handled as a Secret: {error.without_value}')
    if not isinstance(error, Invalid):
        return errors.bad_request(f'{resource.kind} "{name}" cannot be handled as a {resource.kind}: {error}')
    lines = [f"{problem.field}: {problem.message}" for problem in error.problems]
    listed = lines[0] if len(lines) == 1 else f"[{', '.join(lines)}]"
    details = {"name": name, "kind": resource.kind, "causes": [item._asdict() for item in error.problems]}
    if resource.group:
        details["group"] = resource.group
    kind = f"{resource.kind}.{resource.group}".rstrip(".")
    return ApiError(422, "Invalid", f'{kind} "{name}" is invalid: {listed}', details)
