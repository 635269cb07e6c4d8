"""The soak's reading of the audit log can fail."""

import pytest

from tests.muster.kube.soak import MUSTER_ACCOUNT, judge_audit_log


def by_muster(verb, name, subresource=None, **more):
    target = {"resource": "pods", "name": name, "subresource": subresource}
    return {"user": {"username": MUSTER_ACCOUNT}, "verb": verb, "objectRef": target, "requestURI": "/"} | more


def mark(name, reason):
    return by_muster("patch", name, "status", requestObject={"status": {"conditions": [{"reason": reason}]}})


THEIR_PODS = {"filler": MUSTER_ACCOUNT, "stray": None}


def test_a_victim_that_was_marked_is_counted():
    entries = [
        mark("filler", "PreemptionByScheduler"),
        by_muster("delete", "filler"),
        by_muster("delete", "own"),
    ]
    assert judge_audit_log(entries, THEIR_PODS) == ({MUSTER_ACCOUNT: 1}, [])


@pytest.mark.parametrize(
    "entries",
    [
        [by_muster("delete", "filler")],
        [mark("filler", "GangRollback"), by_muster("delete", "filler")],
        [mark("stray", "PreemptionByScheduler"), by_muster("delete", "stray")],
        [by_muster("patch", "stray")],
    ],
    ids=["unmarked", "rolled back", "out of reach", "annotated"],
)
def test_any_other_write_to_kube_schedulers_pods_is_wrong(entries):
    assert judge_audit_log(entries, THEIR_PODS)[1]
