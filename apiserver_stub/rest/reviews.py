"""Access reviews. The one token has every right, so each answer is yes."""

from muster_core.model.resources import Manifest, Resource

_ALLOWED = {"allowed": True, "reason": "Muster does not enforce RBAC"}
_EVERY_RULE = {
    "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}],
    "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    "incomplete": False,
}
_USER = {"userInfo": {"username": "muster", "groups": ["system:masters", "system:authenticated"]}}


def _review(kind: str, group: str = "authorization", *, namespaced: bool = False) -> Resource:
    return Resource(f"{kind.lower()}s.{group}.k8s.io", kind, ("v1",), namespaced, has_status=False)


# The status that each kind is answered with. None is stored.
REVIEWS: dict[Resource, Manifest] = {
    _review("SelfSubjectAccessReview"): _ALLOWED,
    _review("SubjectAccessReview"): _ALLOWED,
    _review("LocalSubjectAccessReview", namespaced=True): _ALLOWED,
    _review("SelfSubjectRulesReview"): _EVERY_RULE,
    _review("SelfSubjectReview", "authentication"): _USER,
}


def answered(resource: Resource, review: Manifest) -> Manifest:
    header = {"apiVersion": resource.api_version(), "kind": resource.kind}
    return {"metadata": {}} | review | header | {"status": REVIEWS[resource]}
