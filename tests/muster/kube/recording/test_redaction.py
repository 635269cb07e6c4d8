"""A history keeps all that the checker reads."""

import json

import pytest
from msgspec import Raw

from muster.checker.objects import read_groups, read_pod
from muster.fuzz.dialects import gang_with_roles
from muster.fuzz.dice import Dice
from muster.kube.recording.redaction import redact
from muster_core.model.resources import BY_KIND, PODS
from tests.support import pod


def assert_read_alike(manifest):
    resource, whole = BY_KIND[manifest["apiVersion"], manifest["kind"]], json.dumps(manifest).encode()
    kept = redact(resource, resource.versions[0], whole)
    if resource.name != PODS:
        assert read_groups(resource.name, "a/b", kept) == read_groups(resource.name, "a/b", manifest)
        return
    before, after = (read_pod("a/b", Raw(data))[0] for data in (whole, json.dumps(kept).encode()))
    assert before.group and (after.group, after.wishes) == (before.group, before.wishes)
    assert after.spec.requests == before.spec.requests


@pytest.mark.parametrize("seed", range(20))
def test_a_gang_of_any_dialect_reads_the_same(seed):
    def make_pods(name, count, metadata):
        return [pod(name, **metadata)]

    for manifest in gang_with_roles(Dice(seed), "g", "default", make_pods):
        assert_read_alike(manifest)


def test_a_gang_that_is_its_owners_reads_the_same():
    member = pod("p", annotations={"scheduling.volcano.sh/group-min-member": "2"})
    member["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "controller": True}]
    assert_read_alike(member)
