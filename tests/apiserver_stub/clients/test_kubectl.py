"""The real kubectl, with no flag but those of each command."""

import json

import pytest
import yaml

from tests.apiserver_stub.samples import budget, everything, gang_of, job, made, namespace, workload
from tests.apiserver_stub.served import eventually
from tests.support import gang, node, pod, pod_group

pytestmark = pytest.mark.cluster
PODS = "/api/v1/namespaces/default/pods"


def test_version_and_discovery(kubectl):
    assert (
        json.loads(kubectl.run("version -o json").stdout)["serverVersion"]["gitVersion"] == "v1.34.3+muster"
    )
    rows = kubectl.table("api-resources")
    assert ["podgroups", "pg", "scheduling.k8s.io/v1beta1", "true", "PodGroup"] in rows
    assert ["compositepodgroups", "cpg", "scheduling.k8s.io/v1beta1", "true", "CompositePodGroup"] in rows
    assert "minCount" in kubectl("explain podgroups.spec.schedulingPolicy.gang")


def test_every_kind_can_be_applied_twice_listed_and_described(kubectl, served):
    manifests = [item for item in everything() if item["metadata"]["name"] not in ("j", "set")]
    for item in manifests:
        item["metadata"].pop("ownerReferences", None)
        item.get("spec", {}).pop("nodeName", None)  # The node's taint would evict it.
    applied = kubectl.run("apply -f -", *manifests)
    assert applied.stdout.count(" created\n") == len(manifests)
    assert applied.stderr == ""
    again = [item for item in manifests if item["kind"] not in ("Pod", "Node")]
    assert len(kubectl("apply -f -", *again).splitlines()) == len(again)
    for words in ("get -o wide -f -", "describe -f -"):
        printed = kubectl(words, *manifests)
        assert all(item["metadata"]["name"] in printed for item in manifests)


def test_ordinary_kinds_are_created_through_protobuf_scaled_and_listed(kubectl, served):
    kubectl("create secret generic token --from-literal=key=value")
    assert served.rest.get("/api/v1/namespaces/default/secrets/token")["data"] == {"key": "dmFsdWU="}
    kubectl("create deployment web --image=web --port=80 --replicas=0")
    stored = served.rest.get("/apis/apps/v1/namespaces/default/deployments/web")["spec"]
    assert stored["replicas"] == 0
    assert stored["template"]["spec"]["containers"][0]["ports"] == [{"containerPort": 80, "protocol": "TCP"}]
    kubectl("scale deployment web --replicas=2")
    assert ["deployment.apps/web", "0/2"] in [row[:2] for row in kubectl.table("get all")]
    assert kubectl("auth can-i delete pods") == "yes\n"


def test_apply_changes_only_what_differs(kubectl, served):
    first = [
        *gang("g", 1, labels={"old": "1"}),
        job("j", parallelism=2, suspend=True, scheduling={"schedulingPolicy": gang_of(2)}),
    ]
    kubectl("apply -f -", *first)
    assert kubectl("apply -f -", *first).count(" unchanged\n") == 3
    first[0]["spec"]["schedulingPolicy"] = first[2]["spec"]["scheduling"]["schedulingPolicy"] = gang_of(5)
    first[1]["metadata"]["labels"] = {"new": "2"}
    first[1]["spec"]["containers"][0]["image"] = "next"
    first[2]["spec"]["parallelism"] = 5
    assert kubectl("apply -f -", *first).count(" configured\n") == 3
    stored = served.rest.get(f"{PODS}/g-0")
    assert stored["metadata"]["labels"] == {"new": "2"}
    assert stored["spec"]["containers"] == first[1]["spec"]["containers"]
    assert kubectl.table("get pg")[1][:4] == ["g", "Gang", "5", "Pending"]


def test_refusals_say_why(kubectl):
    assert "spec.schedulingPolicy.gang.minCount: Invalid value: -1" in kubectl.fails(
        "apply -f -", pod_group("g", -1)
    )
    kubectl("create -f -", pod("p"))
    assert "AlreadyExists" in kubectl.fails("create -f -", pod("p"))
    assert "pods run no containers" in kubectl.fails("logs p")
    kubectl("create -f -", job("j", pod("t", priorityClassName="none")))
    eventually(lambda: "Error creating: pods" in kubectl("describe job j"))
    stale = json.loads(kubectl("get pod p -o json"))
    kubectl("label pod p a=b")
    assert "the object has been modified" in kubectl.fails("replace -f -", stale)


def test_a_misspelt_field_is_refused_or_warned_of(kubectl):
    typo = pod("p")
    typo["spec"]["containers"][0]["resorces"] = {}
    complaint = 'unknown field "spec.containers[0].resorces" (did you mean "resources"?)'
    assert complaint in kubectl.fails("apply -f -", typo)
    assert kubectl.run("apply --validate=warn -f -", typo).stderr == f"Warning: {complaint}\n"
    typo["metadata"]["labels"] = {"a": "b"}
    assert kubectl("apply -f -", typo) == "pod/p configured\n"  # This write does not bring the field.
    typo["metadata"]["lables"] = {"a": "c"}
    assert 'patch: Pod in version "v1"' in kubectl.fails("apply -f -", typo)


def test_lists_and_files_with_a_foreign_kind_are_applied(kubectl):
    foreign = made("cert-manager.io/v1", "Issuer", "default")
    assert 'no matches for kind "Issuer"' in kubectl.fails("apply -f -", foreign, pod_group("g", 1))
    member = pod("p", labels={"scheduling.x-k8s.io/pod-group": "co"})
    kubectl("apply -f -", {"apiVersion": "v1", "kind": "List", "items": [member]})
    exported = json.loads(kubectl("get podgroups,pods -o json"))
    assert len(kubectl("apply -f -", exported).splitlines()) == 2
    assert kubectl.table("get pod p -o wide")[1][-1] == "co"
    assert "pod/p pruned" in kubectl.run("apply --prune --all -f -", pod("q")).stdout


def test_containers_follow_the_phase_of_their_pod(kubectl):
    setup = [{"name": "setup", "image": "i"}, {"name": "side", "image": "i", "restartPolicy": "Always"}]
    pods = pod("run", 0, nodeName="n", initContainers=setup), pod("done", 0, nodeName="n", run_for="1ms")
    kubectl("create -f -", node("n"), *pods)
    kubectl("wait --for=condition=ContainersReady pod/run")
    kubectl("wait --for=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=0 pod/done")
    assert [row[:3] for row in kubectl.table("get pods")[1:]] == [
        ["done", "0/1", "Completed"],
        ["run", "2/2", "Running"],
    ]
    rows = kubectl.table("describe pod run")
    assert [row[1] for row in rows if row[:1] == ["State:"]] == ["Terminated", "Running", "Running"]
    assert ["Initialized", "True"] in rows


def test_create_commands_send_protobuf(kubectl, served):
    kubectl("create namespace team")
    kubectl("create priorityclass low --value=-7 --description=slow --preemption-policy=Never")
    kubectl("create job pi -n team --image=perl -- perl -e 1")
    kubectl("create pdb keep --selector=app=a --min-available=50%")
    kubectl("create service clusterip web --tcp=80:8080")
    kubectl("run p --image=i --env=A=b --port=80 --restart=Never")
    get = served.rest.get
    low = get("/apis/scheduling.k8s.io/v1/priorityclasses/low")
    assert (low["value"], low["description"], low["preemptionPolicy"]) == (-7, "slow", "Never")
    (made_pod,) = eventually(lambda: get("/api/v1/namespaces/team/pods")["items"])
    assert made_pod["spec"]["containers"][0]["command"] == ["perl", "-e", "1"]
    assert (
        get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/keep")["spec"]["minAvailable"] == "50%"
    )
    assert get("/api/v1/namespaces/default/services/web")["spec"]["ports"][0]["targetPort"] == 8080
    assert get(f"{PODS}/p")["spec"]["containers"][0]["env"] == [{"name": "A", "value": "b"}]


def test_get(kubectl):
    elsewhere = pod("far")
    elsewhere["metadata"]["namespace"] = "team"
    near = [pod(f"p{index}", labels={"half": str(index % 2)}) for index in range(4)]
    kubectl("create -f -", namespace("team"), node("n"), elsewhere, *near, pod("run", nodeName="n"))
    kubectl("wait --for=condition=Ready pod/run node/n")

    def names(options):
        return [row[0] for row in kubectl.table(f"get pods --no-headers {options}")]

    assert names("") == names("--chunk-size=2") == ["p0", "p1", "p2", "p3", "run"]
    assert names("-A") == ["default"] * 5 + ["team"]
    assert names("-l half=1") == ["p1", "p3"]
    assert names("--field-selector=spec.nodeName=n,status.phase!=Pending") == ["run"]
    header, row = kubectl.table("get pod run -o wide")
    assert header[:7] == ["NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "NODE"]
    assert [*row[:4], row[6]] == ["run", "1/1", "Running", "0", "n"]
    assert kubectl.table("get nodes")[1][:2] == ["n", "Ready"]
    assert yaml.safe_load(kubectl("get pod p1 -o yaml")) == json.loads(kubectl("get pod p1 -o json"))
    assert "(1 in total)" in kubectl("describe node n")


def test_get_watch(kubectl, served):
    kubectl("create -f -", node("n"), pod("first"))
    with kubectl.stream("get pods -w --no-headers") as rows:
        assert next(rows)[:3] == ["first", "0/1", "Pending"]
        served.rest.ok("POST", PODS, pod("second", nodeName="n", run_for="1ms"))
        assert next(rows)[:3] == ["second", "0/1", "Pending"]
        assert next(row for row in rows if row[2] == "Completed")[0] == "second"


def test_patch_label_and_annotate(kubectl, served):
    two = pod("p")
    two["spec"]["containers"].append({"name": "side", "image": "a"})
    kubectl(
        "create -f -", two, workload("w", podGroupTemplates=[{"name": "t", "schedulingPolicy": gang_of(1)}])
    )
    kubectl('patch pod p -p {"spec":{"containers":[{"name":"side","image":"b"}]}}')
    kubectl('patch pod p --type=merge -p {"metadata":{"labels":{"a":"1","b":"2"}}}')
    kubectl('patch pod p --type=json -p [{"op":"replace","path":"/spec/containers/0/image","value":"c"}]')
    kubectl("label pod p a- c=3")
    kubectl("annotate pod p note=hello")
    kubectl("label pod p d=4 --dry-run=server")
    stored = served.rest.get(f"{PODS}/p")
    assert [container["image"] for container in stored["spec"]["containers"]] == ["c", "b"]
    assert stored["metadata"]["labels"] == {"b": "2", "c": "3"}
    assert stored["metadata"]["annotations"] == {"note": "hello"}
    assert "may not change fields" in kubectl.fails('patch pod p -p {"spec":{"nodeName":"n"}}')


def test_taint_and_cordon(kubectl, served):
    kubectl("create -f -", node("n"))
    kubectl("taint node n a=b:NoSchedule c:PreferNoSchedule")
    kubectl("taint node n c-")
    kubectl("cordon n")
    spec = served.rest.get("/api/v1/nodes/n")["spec"]
    assert spec["unschedulable"]
    assert [taint for taint in spec["taints"] if "/" not in taint["key"]] == [
        {"key": "a", "value": "b", "effect": "NoSchedule"}
    ]
    kubectl("uncordon n")
    assert "unschedulable" not in served.rest.get("/api/v1/nodes/n")["spec"]


def test_drain_honours_budgets(kubectl, served):
    guarded = [pod(f"p{index}", nodeName="n", labels={"app": "a"}) for index in range(2)]
    kubectl(
        "create -f -",
        node("n", 3),
        *guarded,
        pod("free", nodeName="n"),
        budget("b", {"app": "a"}, minAvailable=1),
    )
    kubectl("wait --for=jsonpath={.status.disruptionsAllowed}=1 pdb/b")
    command = "drain n --force"
    with kubectl.stream(command) as lines:
        assert len({next(line[0] for line in lines if line[-1] == "evicted") for _ in range(2)}) == 2
    (left,) = served.rest.get(PODS)["items"]
    assert left["metadata"]["labels"] == {"app": "a"}
    assert "deletionTimestamp" not in left["metadata"]
    kubectl("delete pdb b")
    assert "node/n drained" in kubectl.run(command).stdout
    assert served.rest.get(PODS)["items"] == []


def test_events_and_describe(kubectl, served):
    kubectl("create -f -", pod("p"))
    uid = served.rest.get(f"{PODS}/p")["metadata"]["uid"]

    def record(reason, detail):
        served.on_loop(lambda: served.server.events.record(1e9, "pods", "default/p", uid, reason, detail))

    record("FailedScheduling", "no room")
    for command in (
        "events",
        "events --for pod/p",
        "get events",
        "get events.events.k8s.io",
        "describe pod p",
    ):
        assert {"Warning", "FailedScheduling", "room"} <= set(kubectl.table(command)[-1]), command
    with kubectl.stream("get events -w --no-headers") as rows:
        next(rows)
        record("Scheduled", "n")
        assert " ".join(next(rows)[1:]) == "Normal Scheduled pod/p Successfully assigned default/p to n"


def test_a_job_runs_and_is_deleted_with_its_pods(kubectl, served):
    template = pod("t", 0, nodeName="n", run_for="1ms")
    kubectl("apply -f -", node("n"), *(job(name, template, completions=2, parallelism=2) for name in "abc"))
    kubectl("wait --for=condition=Complete job --all")
    assert kubectl.table("get job a")[1][:3] == ["a", "Complete", "2/2"]
    assert "2 Succeeded" in kubectl("describe job a")
    kubectl("delete job a --cascade=foreground")
    assert len(served.rest.get(PODS)["items"]) == 4
    kubectl("delete job b --cascade=orphan")
    kubectl("delete job c")
    kubectl("wait --for=delete pod -l job-name=c")
    left = [item["metadata"] for item in served.rest.get(PODS)["items"]]
    assert [(item["labels"]["job-name"], item.get("ownerReferences")) for item in left] == [("b", None)] * 2


def test_deleting_a_namespace_waits_for_its_contents(kubectl, served):
    kubectl("create -f -", namespace("team"), node("n"))
    kubectl("create -n team -f -", *gang("g", 1, nodeName="n"))
    kubectl("delete namespace team")
    assert served.rest.get("/api/v1/pods")["items"] == []
    assert served.rest.get("/apis/scheduling.k8s.io/v1beta1/podgroups")["items"] == []
