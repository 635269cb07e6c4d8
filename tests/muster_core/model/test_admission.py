import copy

import pytest

from muster_core.model.admission import admit_create, admit_update, to_version
from muster_core.model.dialects import parse_group, parse_workload
from muster_core.model.errors import ApiError
from muster_core.model.patch import merge_patch
from muster_core.model.resources import POD_GROUPS
from tests.apiserver_stub.samples import (
    REQUIRED,
    everything,
    gang_of,
    job,
    made,
    namespace,
    priority_class,
    resource_of,
    workload,
)
from tests.support import pod, pod_group

SAMPLES = {item["metadata"]["name"]: item for item in everything()}
TEMPLATE = {"name": "t", "schedulingPolicy": gang_of(1)}


def admit(manifest, *classes):
    resource = resource_of(manifest)
    if resource.namespaced:
        manifest = merge_patch(manifest, {"metadata": {"namespace": "default"}})
    return admit_create(resource, manifest, {item["metadata"]["name"]: admit(item) for item in classes})


def change(manifest, patch, subresource=""):
    """Patches the object in the version in which it was written."""
    resource, old = resource_of(manifest), admit(manifest)
    seen = to_version(resource, old, manifest["apiVersion"].rpartition("/")[2])
    return admit_update(resource, old, merge_patch(seen, patch), subresource)


def with_resources(*resources, **spec):
    return pod(
        "p",
        containers=[{"name": f"c{n}", "image": "i", "resources": r} for n, r in enumerate(resources)],
        **spec,
    )


def nested(levels):
    if levels == 1:
        return {"podGroupTemplates": [TEMPLATE]}
    return {
        "compositePodGroupTemplates": [
            {"name": f"c{levels}", "schedulingPolicy": {"basic": {}}, **nested(levels - 1)}
        ]
    }


def test_limits_become_requests_for_pods_but_not_templates():
    manifest = with_resources({"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": "1"}})
    assert admit(manifest)["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", "memory": "1Gi"}
    template = admit(job("j", manifest))["spec"]["template"]
    assert template["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1"}


def test_pod_level_requests_are_the_containers_sum_or_else_the_limit():
    manifest = with_resources(
        *[{"requests": {"cpu": "250m"}}] * 2, resources={"limits": {"cpu": "4", "memory": "1Gi"}}
    )
    assert admit(manifest)["spec"]["resources"]["requests"] == {"cpu": "500m", "memory": "1Gi"}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, "BestEffort"),
        ({"requests": {"cpu": 1}}, "Burstable"),
        ({"limits": {"cpu": 1, "memory": 1}}, "Guaranteed"),
    ],
)
def test_a_new_pod_is_pending_whatever_it_claims(resources, expected):
    manifest = with_resources(resources) | {"status": {"phase": "Running"}}
    assert admit(manifest)["status"] == {"phase": "Pending", "qosClass": expected}


def test_small_defaults():
    assert admit(SAMPLES["full"])["status"]["conditions"][0]["reason"] == "SchedulingGated"
    assert admit(namespace("a"))["metadata"]["labels"] == {"kubernetes.io/metadata.name": "a"}
    assert admit(made("v1", "Node", "n", status={"capacity": {"cpu": 9}}))["status"]["allocatable"] == {
        "cpu": "9"
    }
    assert admit(pod_group("g", 1))["metadata"]["finalizers"] == ["scheduling.k8s.io/podgroup-protection"]
    ports = [{"name": "c", "image": "i", "ports": [{"containerPort": 80}]}]
    assert (
        admit(pod("p", containers=ports, hostNetwork=True))["spec"]["containers"][0]["ports"][0]["hostPort"]
        == 80
    )


@pytest.mark.parametrize("make", [lambda **spec: pod("p", **spec), lambda **spec: pod_group("g", 1, **spec)])
def test_priority_comes_from_the_class_the_default_class_or_the_spec(make):
    classes = [
        priority_class("high", 9, preemptionPolicy="Never"),
        priority_class("usual", 2, globalDefault=True),
    ]
    spec = admit(make(priorityClassName="high"), *classes)["spec"]
    assert (spec["priority"], spec["preemptionPolicy"]) == (9, "Never")
    assert admit(make(), *classes)["spec"]["priority"] == 2
    assert admit(make(priority=7), *classes)["spec"]["priority"] == 7
    assert not admit(make())["spec"].get("priority")


def test_label_keys_are_merged_per_pod_although_specs_are_shared():
    term = {
        "topologyKey": "z",
        "labelSelector": {},
        "matchLabelKeys": ["a", "absent"],
        "mismatchLabelKeys": ["b"],
    }
    spread = {
        "topologyKey": "z",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {},
        "matchLabelKeys": ["a"],
    }
    for value in "12":
        manifest = pod(
            "p",
            labels={"a": value, "b": "x"},
            affinity={"podAffinity": {REQUIRED: [term]}},
            topologySpreadConstraints=[spread],
        )
        spec, same = admit(manifest)["spec"], {"key": "a", "operator": "In", "values": [value]}
        other = {"key": "b", "operator": "NotIn", "values": ["x"]}
        assert spec["affinity"]["podAffinity"][REQUIRED][0]["labelSelector"] == {
            "matchExpressions": [same, other]
        }
        assert spec["topologySpreadConstraints"][0]["labelSelector"] == {"matchExpressions": [same]}


@pytest.mark.parametrize("name", SAMPLES)
def test_unknown_fields_stay_the_input_is_untouched_and_applying_again_changes_nothing(name):
    manifest = SAMPLES[name] | {"future": {"a": [None, ""]}}
    before = copy.deepcopy(manifest)
    admitted = admit(manifest)
    assert admitted["future"] == {"a": [None, ""]}
    assert change(manifest, manifest) == change(manifest, {}) == admitted
    assert manifest == before


def test_every_version_is_one_group():
    assert parse_workload(admit(SAMPLES["w1"]))["t"].min_count == 2
    assert parse_workload(admit(SAMPLES["w2"])) == parse_workload(admit(SAMPLES["w"]))
    stored = admit(SAMPLES["g2"])
    group = parse_group(POD_GROUPS, stored)
    assert (stored["apiVersion"], group.workload, group.disrupt_all) == (
        "scheduling.k8s.io/v1beta1",
        "w",
        True,
    )
    stored["status"] = {"conditions": [{"type": "PodGroupInitiallyScheduled"}]}
    old = to_version(resource_of(stored), stored, "v1alpha2")
    assert (old["spec"], old["status"]) == (
        SAMPLES["g2"]["spec"],
        {"conditions": [{"type": "PodGroupScheduled"}]},
    )


def a_set(replicas, parts=1):
    groups = [
        {"name": f"g{n}", "spec": {"replicas": replicas, "podSpec": pod("p")["spec"]}} for n in range(parts)
    ]
    return made("cortex.cloud/v1alpha1", "PodGroupSet", "s", spec={"podGroups": groups})


INVALID = {
    'annotations[muster/run-for]: Invalid value: "soon"': pod("p", run_for="soon"),
    'annotations[muster/preferred-topology]: Invalid value: "a b"': pod_group(
        "g", 1, annotations={"muster/preferred-topology": "a b"}
    ),
    'pod-group-total-count]: Invalid value: "0"': pod(
        "p", annotations={"kueue.x-k8s.io/pod-group-total-count": "0"}
    ),
    "podset-slice-size]: Required value": pod(
        "p", annotations={"kueue.x-k8s.io/podset-slice-required-topology": "rack"}
    ),
    "spec.schedulingGroup.podGroupName: Required value": pod("p", schedulingGroup={}),
    "spec.workloadRef: Forbidden": pod("p", group="g", workloadRef={"name": "w", "podGroup": "t"}),
    "spec.schedulingPolicy.gang.minCount: Invalid value: 0": pod_group("g", 1, schedulingPolicy=gang_of(0)),
    "must specify exactly one of: `basic`, `gang`": pod_group(
        "g", 1, schedulingPolicy=gang_of(1) | {"basic": {}}
    ),
    "spec.schedulingConstraints.topology: Too many: 2": pod_group(
        "g", 1, schedulingConstraints={"topology": [{"key": "a"}] * 2}
    ),
    "spec.priority: Invalid value: 1000000001": pod_group("g", 1, priority=10**9 + 1),
    "spec.workloadRef: Required value": pod_group("g", 1, parentCompositePodGroupName="c"),
    'spec.disruptionMode: Unsupported value: "All"': merge_patch(
        SAMPLES["g2"], {"spec": {"disruptionMode": "All"}}
    ),
    "spec.podGroups[0].policy: Required value": workload("w", "v1alpha1", podGroups=[{"name": "t"}]),
    "spec.podGroupTemplates: Too many: 9": workload(
        "w", podGroupTemplates=[TEMPLATE | {"name": f"t{n}"} for n in range(9)]
    ),
    'spec.podGroupTemplates[1].name: Duplicate value: "t"': workload("w", podGroupTemplates=[TEMPLATE] * 2),
    "must be the same in all templates": workload(
        "w", podGroupTemplates=[TEMPLATE, TEMPLATE | {"name": "u", "priority": 1}]
    ),
    "spec.podGroupTemplates: Required value": workload("w"),
    "at most 4 levels": workload("w", **nested(5)),
    "spec.podGroups[0].spec.replicas: Invalid value: 0": a_set(0),
    "at most 100000 replicas in all": a_set(60_000, 2),
    "must not exceed parallelism, 2": job("j", parallelism=2, scheduling={"schedulingPolicy": gang_of(3)}),
    "spec.backoffLimitPerIndex: Invalid value: 1: requires indexed": job("j", backoffLimitPerIndex=1),
}


@pytest.mark.parametrize("message", INVALID)
def test_a_refusal_names_the_field_and_the_value(message):
    with pytest.raises(ApiError) as refused:
        admit(INVALID[message])
    assert refused.value.code == 422
    assert message in refused.value.message


def test_a_tree_of_four_levels_is_allowed():
    assert admit(workload("w", **nested(4)))["spec"] == nested(4)


def test_the_list_of_problems_is_bounded():
    with pytest.raises(ApiError) as refused:
        admit(pod("p", containers=[{}] * 5000))
    assert len(refused.value.details["causes"]) == 20


def resized(name, count):
    spec = SAMPLES[name]["spec"]
    field, policy = (
        ("podGroups", "policy") if "podGroups" in spec else ("podGroupTemplates", "schedulingPolicy")
    )
    return {field: [spec[field][0] | {policy: gang_of(count)}]}


CHANGES = [
    ("g", {"schedulingPolicy": gang_of(9)}, True),
    ("g", {"schedulingPolicy": {"gang": None, "basic": {}}}, False),
    ("g", {"schedulingConstraints": None}, False),
    ("g", {"disruptionMode": {"single": None, "all": {}}}, False),
    ("g", {"priority": 1}, False),
    ("g", {"parentCompositePodGroupName": None}, False),
    ("g2", {"schedulingPolicy": gang_of(9)}, False),
    ("c", {"schedulingPolicy": {"gang": {"minGroupCount": 2}}}, False),
    ("co", {"minMember": 9}, True),
    ("w", resized("w", 9), True),
    ("w", {"podGroupTemplates": [TEMPLATE]}, False),
    ("w", {"controllerRef": {"name": "other"}}, False),
    ("w1", {"controllerRef": {"kind": "K", "name": "first"}}, True),
    ("w1", resized("w1", 9), False),
    ("w2", resized("w2", 9), False),
    ("old", {"workloadRef": {"podGroupReplicaKey": "s"}}, False),
    ("old", {"nodeSelector": {"c": "d"}}, False),
    ("full", {"nodeSelector": {"c": "d"}, "schedulingGates": None}, True),
    ("full", {"nodeSelector": None}, False),
    ("full", {"schedulingGroup": {"podGroupName": "h"}}, False),
    ("full", {"tolerations": None}, False),
    ("full", {"activeDeadlineSeconds": 10}, False),
    ("j", {"scheduling": {"schedulingPolicy": gang_of(1)}}, True),
    ("j", {"scheduling": None}, False),
    ("j", {"template": {"spec": {"nodeSelector": {"a": "b"}}}}, False),
]


@pytest.mark.parametrize(("name", "spec", "allowed"), CHANGES)
def test_what_may_change(name, spec, allowed):
    if allowed:
        assert change(SAMPLES[name], {"spec": spec})["spec"] != admit(SAMPLES[name])["spec"]
    else:
        with pytest.raises(ApiError, match=r"is invalid: \[?spec"):
            change(SAMPLES[name], {"spec": spec})


def test_spec_and_status_are_written_apart():
    both = {"spec": {"activeDeadlineSeconds": 1}, "status": {"phase": "Running"}}
    for subresource, expected in {"": (1, "Pending"), "status": (None, "Running")}.items():
        changed = change(pod("p"), both, subresource)
        assert (changed["spec"].get("activeDeadlineSeconds"), changed["status"]["phase"]) == expected
