"""The fields of the Workload API and of the other group dialects, and which of them may change."""

from collections.abc import Iterator

from muster_core.model.admission.meta import (
    CONDITIONS,
    DNS_LABEL,
    LABEL_KEY,
    PREEMPTION_POLICY,
    QUANTITIES,
    SUBDOMAIN,
    path_segment,
)
from muster_core.model.admission.pod_spec import POD_SPEC
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    COUNT,
    TEXT,
    Choice,
    Field,
    Integer,
    List,
    Object,
    Problems,
    Rule,
    Text,
)
from muster_core.model.group import MAX_TREE_DEPTH
from muster_core.model.resources import Manifest

PROTECTION_FINALIZER = "scheduling.k8s.io/podgroup-protection"
MAX_USER_PRIORITY = 1_000_000_000
MAX_TEMPLATES = 8
MAX_REPLICAS = 100_000
LEAVES, BRANCHES = "podGroupTemplates", "compositePodGroupTemplates"


def _exactly_one(*names: str) -> Rule:
    return lambda value, path, problems: problems.one_of(path, value, *names)


def policy(*required: str) -> Object:
    gang = Object({"minCount": Integer(1), "minGroupCount": Integer(1)}, required=required)
    return Object({"basic": ANY_OBJECT, "gang": gang}, rule=_exactly_one("basic", "gang"))


def _templates(fields: dict[str, Field], policy_name: str, rule: Rule | None = None) -> List:
    template = Object({"name": DNS_LABEL} | fields, required=("name", policy_name), rule=rule)
    return List(template, merge_key="name", unique=True, most=MAX_TEMPLATES)


_CLAIM = Object(
    {"name": DNS_LABEL, "resourceClaimName": SUBDOMAIN, "resourceClaimTemplateName": SUBDOMAIN},
    required=("name",),
    rule=_exactly_one("resourceClaimName", "resourceClaimTemplateName"),
)
GROUP_FIELDS: dict[str, Field] = {
    "schedulingPolicy": policy("minCount"),
    "schedulingConstraints": Object(
        {"topology": List(Object({"key": LABEL_KEY}, required=("key",)), most=1)}
    ),
    "disruptionMode": Object({"single": ANY_OBJECT, "all": ANY_OBJECT}, rule=_exactly_one("single", "all")),
    "resourceClaims": List(_CLAIM, merge_key="name", unique=True, most=4),
    "priorityClassName": SUBDOMAIN,
    "priority": Integer(high=MAX_USER_PRIORITY),
    "preemptionPolicy": PREEMPTION_POLICY,
}
_COMPOSITE_FIELDS = GROUP_FIELDS | {"schedulingPolicy": policy("minGroupCount")}
_LINKS: dict[str, Field] = {
    "workloadRef": Object(
        {"workloadName": SUBDOMAIN, "templateName": DNS_LABEL}, required=("workloadName", "templateName")
    ),
    "parentCompositePodGroupName": SUBDOMAIN,
}


def _check_parent(spec: Manifest, path: str, problems: Problems) -> None:
    if "parentCompositePodGroupName" in spec and "workloadRef" not in spec:
        problems.required(f"{path}.workloadRef", "must be set when parentCompositePodGroupName is")


_SINGLE: Manifest = {"disruptionMode": {"single": {}}}
POD_GROUP_SPEC = Object(
    GROUP_FIELDS | _LINKS, required=("schedulingPolicy",), defaults=_SINGLE, rule=_check_parent
)
COMPOSITE_SPEC = Object(
    _COMPOSITE_FIELDS | _LINKS, required=("schedulingPolicy", "workloadRef"), defaults=_SINGLE
)
GROUP_STATUS = Object({"conditions": CONDITIONS, "phase": TEXT})


def _check_branch(template: Manifest, path: str, problems: Problems) -> None:
    if not template.get(LEAVES) and not template.get(BRANCHES):
        problems.required(f"{path}.{LEAVES}", "a composite template needs at least one child")


def _too_deep(template: Manifest, path: str, problems: Problems) -> None:
    problems.forbidden(path, f"a tree of templates may have at most {MAX_TREE_DEPTH} levels")


def _children(levels: int) -> dict[str, Field]:
    branches = List(Object({}, rule=_too_deep))
    if levels > 1:
        branches = _templates(_COMPOSITE_FIELDS | _children(levels - 1), "schedulingPolicy", _check_branch)
    return {LEAVES: _templates(GROUP_FIELDS, "schedulingPolicy"), BRANCHES: branches}


def _walk(parent: Manifest, path: str) -> Iterator[tuple[str, Manifest]]:
    for name in (LEAVES, BRANCHES):
        for index, template in enumerate(parent.get(name, ())):
            yield f"{path}.{name}[{index}]", template
            if name == BRANCHES:
                yield from _walk(template, f"{path}.{name}[{index}]")


def _check_workload(spec: Manifest, path: str, problems: Problems) -> None:
    if not spec.get(LEAVES) and not spec.get(BRANCHES):
        problems.required(f"{path}.{LEAVES}", "must have at least one item")
    elif spec.get(LEAVES) and spec.get(BRANCHES):
        problems.forbidden(f"{path}.{BRANCHES}", f"may not be set together with {LEAVES}")
    templates, names = list(_walk(spec, path)), set()
    for where, template in templates:
        if template["name"] in names:
            problems.duplicate(f"{where}.name", template["name"])
        names.add(template["name"])
        for name in ("priorityClassName", "priority"):
            if template.get(name) != templates[0][1].get(name):
                problems.invalid(f"{where}.{name}", template.get(name), "must be the same in all templates")


_CONTROLLER_REF = Object(
    {"apiGroup": SUBDOMAIN, "kind": Text(path_segment), "name": Text(path_segment)}, required=("kind", "name")
)
WORKLOAD_SPEC = Object({"controllerRef": _CONTROLLER_REF} | _children(MAX_TREE_DEPTH), rule=_check_workload)

_V1ALPHA2_FIELDS = GROUP_FIELDS | {"disruptionMode": Choice("Pod", "PodGroup")}
_TEMPLATE_REF = Object(
    {"workloadName": SUBDOMAIN, "podGroupTemplateName": DNS_LABEL},
    required=("workloadName", "podGroupTemplateName"),
)
V1ALPHA2_POD_GROUP_SPEC = Object(
    _V1ALPHA2_FIELDS | {"podGroupTemplateRef": Object({"workload": _TEMPLATE_REF}, required=("workload",))},
    required=("schedulingPolicy",),
)
V1ALPHA2_WORKLOAD_SPEC = Object(
    {"controllerRef": _CONTROLLER_REF, LEAVES: _templates(_V1ALPHA2_FIELDS, "schedulingPolicy")},
    required=(LEAVES,),
)
V1ALPHA1_WORKLOAD_SPEC = Object(
    {"controllerRef": _CONTROLLER_REF, "podGroups": _templates({"policy": policy("minCount")}, "policy")},
    required=("podGroups",),
)

# What the other dialects' PodGroups have in common. Their readers check the rest.
DIALECT_SPEC = Object(
    {"minMember": COUNT, "scheduleTimeoutSeconds": COUNT, "minResources": QUANTITIES}
    | dict.fromkeys(("queue", "priorityClassName"), TEXT)
)


def _check_set(spec: Manifest, path: str, problems: Problems) -> None:
    total = sum(group["spec"]["replicas"] for group in spec["podGroups"])
    if total > MAX_REPLICAS:
        problems.invalid(f"{path}.podGroups", total, f"must have at most {MAX_REPLICAS} replicas in all")


_REPLICAS = Object(
    {"replicas": Integer(1, MAX_REPLICAS), "podSpec": POD_SPEC}, required=("replicas", "podSpec")
)
_SET_GROUP = Object({"name": DNS_LABEL, "spec": _REPLICAS}, required=("name", "spec"))
POD_GROUP_SET_SPEC = Object(
    {"podGroups": List(_SET_GROUP, merge_key="name", unique=True)}, required=("podGroups",), rule=_check_set
)
POD_GROUP_SET_STATUS = Object(
    {"phase": TEXT, "conditions": CONDITIONS, "placements": List(Object({"podName": TEXT, "nodeName": TEXT}))}
)


def _without_min_count(spec: Manifest) -> Manifest:
    """A template with the one thing that may change masked."""
    masked = dict(spec)
    if "gang" in spec.get("schedulingPolicy", {}):
        masked["schedulingPolicy"] = {"gang": spec["schedulingPolicy"]["gang"] | {"minCount": 0}}
    return masked


def _masked_tree(parent: Manifest) -> Manifest:
    return parent | {
        LEAVES: [_without_min_count(template) for template in parent.get(LEAVES, ())],
        BRANCHES: [_masked_tree(template) for template in parent.get(BRANCHES, ())],
    }


def check_pod_group_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    if ("gang" in old["schedulingPolicy"]) != ("gang" in new["schedulingPolicy"]):
        problems.immutable("spec", old, new, ["schedulingPolicy"])
    problems.immutable(
        "spec", old, new, (name for name in POD_GROUP_SPEC.fields if name != "schedulingPolicy")
    )


def check_workload_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    if "controllerRef" in old:
        problems.immutable("spec", old, new, ["controllerRef"])
    before, after = _masked_tree(old), _masked_tree(new)
    for name in (LEAVES, BRANCHES):
        if before[name] != after[name]:
            problems.invalid(f"spec.{name}", new.get(name), "field is immutable, except for gang.minCount")
