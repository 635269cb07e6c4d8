from tests.apiserver_stub.apply.requests import MAPS, PODS, config_map
from tests.apiserver_stub.served import APPLY, MERGE, Served, eventually
from tests.support import node, pod


def test_no_record_is_kept_for_a_pod_until_it_is_applied(rest):
    assert "managedFields" not in rest.ok("POST", f"{PODS}?fieldManager=a", pod("p"))["metadata"]
    labelled = rest.ok("PATCH", f"{PODS}/p?fieldManager=a", {"metadata": {"labels": {"a": "b"}}}, MERGE)
    assert "managedFields" not in labelled["metadata"]
    code, body = rest.call("PATCH", f"{PODS}/p?fieldManager=b", pod("p", labels={"a": "c"}), APPLY)
    assert (code, body["details"]["causes"][0]["field"]) == (409, ".metadata.labels.a")


def test_an_applied_pod_runs_and_applying_it_again_writes_nothing(tmp_path):
    with Served(tmp_path, schedulers=1, nodeAgents=1) as served:
        rest, request = served.rest, ("PATCH", f"{PODS}/p?fieldManager=a", pod("p"), APPLY)
        rest.ok("POST", "/api/v1/nodes", node("n"))
        record = rest.ok(*request)["metadata"]["managedFields"]
        eventually(lambda: rest.get(f"{PODS}/p")["status"]["phase"] == "Running")
        running = rest.get(f"{PODS}/p")
        assert running["metadata"]["managedFields"] == record
        assert rest.ok(*request) == running


def test_the_oldest_of_many_updaters_are_merged(rest):
    rest.ok("PATCH", f"{MAPS}/m?fieldManager=a", config_map(x="1"), APPLY)
    for number in range(15):
        stored = rest.ok("PATCH", f"{MAPS}/m?fieldManager=u{number}", {"data": {f"k{number}": "1"}}, MERGE)
    owned = {item["manager"]: item["fieldsV1"]["f:data"] for item in stored["metadata"]["managedFields"]}
    assert len(owned) == 11
    assert len(owned["ancient-changes"]) == 6
