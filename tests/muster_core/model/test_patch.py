import copy

import pytest

from muster_core.model.admission.kinds import schema_of
from muster_core.model.errors import ApiError
from muster_core.model.patch import merge_patch, strategic_merge_patch
from muster_core.model.resources import PODS

A, B, C = ({"name": name, "image": "old"} for name in "abc")
TARGET = {
    "metadata": {"finalizers": ["x", "y"]},
    "spec": {"containers": [A, B], "tolerations": [{"key": "k"}]},
}


def test_merge_patch_merges_objects_and_replaces_the_rest():
    target = {"a": {"b": 1, "c": 2}, "d": [1], "e": 1}
    assert merge_patch(target, {"a": {"b": None}, "d": [2], "e": {"f": 1, "g": None}}) == {
        "a": {"c": 2},
        "d": [2],
        "e": {"f": 1},
    }
    assert target["a"] == {"b": 1, "c": 2}


@pytest.mark.parametrize(
    ("part", "patch", "changes"),
    [
        (
            "spec",
            {"containers": [{"name": "b", "image": "new"}, C]},
            {"containers": [A, B | {"image": "new"}, C]},
        ),
        ("spec", {"containers": [{"name": "a", "$patch": "delete"}]}, {"containers": [B]}),
        ("spec", {"containers": [C, {"$patch": "replace"}]}, {"containers": [C]}),
        ("spec", {"$setElementOrder/containers": [{"name": "b"}, {"name": "a"}]}, {"containers": [B, A]}),
        ("spec", {"tolerations": [{"key": "l"}]}, {"tolerations": [{"key": "l"}]}),
        ("spec", {"$retainKeys": ["containers"]}, {"tolerations": None}),
        ("spec", {"$patch": "replace", "containers": [C]}, {"containers": [C], "tolerations": None}),
        ("metadata", {"finalizers": ["y", "z"]}, {"finalizers": ["x", "y", "z"]}),
        ("metadata", {"$deleteFromPrimitiveList/finalizers": ["x"]}, {"finalizers": ["y"]}),
    ],
)
def test_strategic_merge(part, patch, changes):
    target = copy.deepcopy(TARGET)
    assert strategic_merge_patch(target, {part: patch}, schema_of(PODS, "v1")) == merge_patch(
        TARGET, {part: changes}
    )
    assert target == TARGET


@pytest.mark.parametrize(
    "spec", [{"containers": [{"image": "i"}]}, {"containers": [1]}, {"$patch": "shuffle"}, {"$retainKeys": 1}]
)
def test_a_malformed_strategic_patch_is_a_bad_request(spec):
    with pytest.raises(ApiError) as refused:
        strategic_merge_patch(TARGET, {"spec": spec}, schema_of(PODS, "v1"))
    assert refused.value.code == 400
