"""`muster schedule` on kube-apiserver, with other schedulers, other controllers and a poor network."""

import asyncio

import pytest
from aiohttp import web

from benchmarks.proxy import distant
from muster.kube import reflector
from muster.kube.mirror import Mirror
from muster.kube.transport import KubeTransport
from muster.plugins import Filter, Rejection
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.dialects.volcano import VOLCANO_ANNOTATIONS
from muster_core.model.errors import BadInput
from muster_core.model.node import HOSTNAME
from muster_core.model.pod import BINDING
from muster_core.rpc import methods
from muster_core.rpc.plans import Plan, to_request
from muster_core.rpc.transport import APISERVER
from tests.apiserver_stub.samples import budget, made, priority_class
from tests.apiserver_stub.served import MERGE, STRATEGIC, eventually
from tests.muster.kube.clusters import GROUPS, PODS, beside, gang, nodes, pod, pod_group_crd, until
from tests.muster.kube.interceptor import intercepted, seen_with
from tests.support import node

pytestmark = pytest.mark.cluster
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


@pytest.fixture(scope="module", autouse=True)
def high_priority(control_plane):
    control_plane.create(priority_class("high", 10), priority_class("medium", 5))
    probe = pod("probe", priorityClassName="medium")  # Admission reads classes from a cache, which lags.
    eventually(lambda: control_plane.rest.call("POST", f"{PODS}?dryRun=All", probe).code == 201)


def versions(kube, prefix):
    return {name: item["metadata"]["resourceVersion"] for name, item in kube.pods(prefix).items()}


# Other schedulers


def partly_bound(name, schedulers, first_node):
    members = gang("kueue", name, len(schedulers) + 1)[:-1]
    for index, (member, scheduler) in enumerate(zip(members, schedulers, strict=True)):
        member["spec"] |= {"schedulerName": scheduler, "nodeName": f"n{first_node + index}"}
        member["metadata"]["annotations"][BINDING] = "partial@1"
    return members


async def test_only_its_own_pods_are_rolled_back(kube):
    kube.create(
        *nodes(4),
        *partly_bound("theirs", ["other", "other"], 0),
        *partly_bound("mixed", ["other", "muster"], 2),
    )
    before = versions(kube, "")
    async with kube.scheduling(scheduling={"partialGangTimeout": 0.2}):
        await until(lambda: "mixed-1" not in kube.pods())
        await asyncio.sleep(0.5)
    del before["mixed-1"]
    assert versions(kube, "") == before


@pytest.mark.parametrize("size", [2, 3], ids=["complete", "short of a member"])
@pytest.mark.parametrize("theirs", [0, 1])
async def test_another_schedulers_member_of_a_waiting_gang_is_not_written_to(kube, size, theirs):
    members = gang("kueue", "g", size)[:2]
    members[theirs]["spec"]["schedulerName"] = "other"
    kube.create(*nodes(2), *members)
    kube.rest.ok("PATCH", f"{PODS}/g-{theirs}/status", {"status": {"nominatedNodeName": "n0"}}, MERGE)
    before = versions(kube, f"g-{theirs}")
    async with kube.scheduling():
        await until(lambda: "FailedScheduling" in kube.events(f"g-{1 - theirs}"))
    assert versions(kube, f"g-{theirs}") == before
    assert kube.events(f"g-{theirs}") == set()
    assert kube.bound() == {}


# Binds


async def test_a_gangs_members_are_bound_side_by_side(kube):
    arrived, together = [], asyncio.Event()

    async def hold_binds_until_seven_have_come(request):
        if request.path.endswith("/binding"):
            arrived.append(request.path)
            if len(arrived) == 7:
                together.set()
            await together.wait()

    kube.create(*nodes(8), *gang("kueue", "g", 8))
    async with intercepted(kube, hold_binds_until_seven_have_come) as seen, seen.scheduling():
        await until(lambda: len(kube.bound()) == 8)
    assert len(arrived) == 8


@pytest.mark.slow
async def test_a_gang_of_120_survives_a_round_trip_of_300_ms(kube):
    kube.create(node("a", 60), node("b", 60), *gang("kueue", "g", 120))
    async with (
        distant(kube.server.url, 0.3) as url,
        seen_with(kube, server=url).scheduling(scheduling={"partialGangTimeout": 5}),
    ):
        await until(lambda: len(kube.bound()) == 120)


async def test_a_gang_is_not_rolled_back_while_its_binds_are_under_way(kube):
    async def slow_binds(request):
        if request.path.endswith(("g-1/binding", "g-2/binding")):
            await asyncio.sleep(0.8)

    kube.create(*nodes(3), *gang("kueue", "g", 3))
    async with intercepted(kube, slow_binds) as seen, seen.scheduling(scheduling={"partialGangTimeout": 0.2}):
        await until(lambda: len(kube.bound()) == 3 or len(kube.pods()) < 3)
    assert len(kube.bound()) == 3


async def test_a_gang_whose_bind_keeps_failing_is_rolled_back(kube):
    async def refuse_one(request):
        return web.Response(status=500) if request.path.endswith("g-1/binding") else None

    kube.create(*nodes(3), *gang("kueue", "g", 3))
    async with intercepted(kube, refuse_one) as seen, seen.scheduling(scheduling={"partialGangTimeout": 0.5}):
        await until(lambda: sorted(kube.pods()) == ["g-1", "g-2"])
    assert kube.bound() == {}


async def test_no_member_is_sent_when_the_room_of_one_is_known_to_be_taken(kube):
    kube.create(*nodes(2), *gang("kueue", "g", 3), pod("intruder", nodeName="n1"))
    async with kube.connect() as rest:
        transport = KubeTransport(rest, ClusterConfig())
        async with beside(transport.run()):
            await transport.wait_synced()
            view, members = transport.view, [transport.view.state.pods[f"default/g-{i}"] for i in range(2)]
            plans = [
                Plan(item.group, view.version, [item.key], [item.uid], [f"n{i}"], binding="partial")
                for i, item in enumerate(members)
            ]
            response = await transport.call(APISERVER, methods.COMMIT, to_request("s/1", plans), None)
    assert len(response.refusals) == 2
    assert kube.bound("g-") == {}


# Budgets


@pytest.fixture
def guard(kube):
    """Makes a budget for the pods of an app. Counting its bound pods would always allow a disruption."""

    def create(**status):
        kube.create(budget("app", {"app": "a"}, minAvailable=1))
        kube.rest.ok("PATCH", f"{BUDGETS}/app/status", {"status": status}, MERGE)

    yield create
    kube.rest.ok("DELETE", BUDGETS)


def replicas_and_a_dearer_pod(kube, count):
    replicas = [pod(f"app-{i}", labels={"app": "a"}, nodeName=f"n{i}") for i in range(count)]
    kube.create(*nodes(count + 1), *replicas, pod("dear", nodeName=f"n{count}", priorityClassName="medium"))


@pytest.mark.parametrize(
    ("status", "victim"),
    [
        ({"disruptionsAllowed": 0}, "dear"),
        ({"disruptionsAllowed": 1}, "app-"),
        ({"disruptionsAllowed": 0, "disruptedPods": {"app-1": "2030-01-01T00:00:00Z"}}, "app-1"),
    ],
)
async def test_a_budgets_status_decides_who_is_evicted(kube, guard, status, victim):
    guard(**status)
    replicas_and_a_dearer_pod(kube, 2)
    kube.create(pod("high", priorityClassName="high"))
    async with kube.scheduling():
        await until(lambda: kube.bound("high"))
    [gone] = {"app-0", "app-1", "dear"} - kube.pods().keys()
    assert gone.startswith(victim)


async def test_a_disruption_is_not_used_twice_before_the_status_shows_it(kube, guard):
    guard(disruptionsAllowed=1, currentHealthy=3)
    replicas_and_a_dearer_pod(kube, 3)

    async def preempt(name):
        kube.create(pod(name, priorityClassName="high"))
        await until(lambda: kube.bound(name))
        return len(kube.pods("app")), len(kube.pods("dear"))

    async with kube.scheduling():
        assert await preempt("first") == (2, 1)
        assert await preempt("second") == (2, 0)


# In-place resize


def resize(kube, name, cpu):
    patch = {
        "spec": {
            "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}]
        }
    }
    kube.rest.ok("PATCH", f"{PODS}/{name}/resize", patch, STRATEGIC)


def report_as_kubelet(kube, name, cpu, *conditions):
    granted = {"resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}}
    container = {"name": "main", "image": "worker", "imageID": "", "ready": True, "restartCount": 0} | granted
    status = {"phase": "Running", "containerStatuses": [container], "conditions": conditions}
    kube.rest.ok("PATCH", f"{PODS}/{name}/status", {"status": status}, MERGE)


async def test_a_shrinking_pod_holds_its_room_until_the_kubelet_has_taken_it(kube):
    kube.create(node("n0", cpu=4), pod("big", 0, cpu=3, nodeName="n0"), pod("next", 0, cpu=2))
    report_as_kubelet(kube, "big", "3")
    resize(kube, "big", "1")
    async with kube.scheduling():
        await until(lambda: kube.told_to_wait("next"))
        report_as_kubelet(kube, "big", "1")
        await until(lambda: kube.bound("next"))


async def test_an_infeasible_resize_takes_no_room(kube):
    kube.create(node("n0", cpu=4), pod("small", 0, cpu=1, nodeName="n0"))
    resize(kube, "small", "8")
    report_as_kubelet(
        kube, "small", "1", {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    )
    kube.create(pod("high", 0, cpu=3, priorityClassName="high"))
    async with kube.scheduling():
        await until(lambda: kube.bound("high"))
    assert "small" in kube.pods()


# Older and plainer servers


@pytest.mark.slow
async def test_a_quiet_watch_without_bookmarks_is_no_trouble_but_a_dead_one_is_replaced(
    kube, monkeypatch, caplog
):
    monkeypatch.setattr(reflector, "WATCH_S", 1)
    watches = []

    async def no_bookmarks(request):
        if "watch" in request.query:
            watches.append(request)
            if len(watches) == 4:
                await asyncio.Future()
        return {name: value for name, value in request.query.items() if name != "allowWatchBookmarks"}

    async with intercepted(kube, no_bookmarks) as seen, seen.connect() as rest:
        mirror = Mirror(rest, 100, [resources.NODES])
        async with beside(mirror.run()):
            await until(lambda: len(watches) == 4)
            assert "reading nodes" not in caplog.text
            kube.create(node("late"))
            await until(lambda: "late" in mirror.view.state.nodes)
            assert "reading nodes" in caplog.text and not mirror.troubles


async def test_match_label_keys_count_when_the_server_has_not_merged_them(kube):
    rule = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": {"matchLabels": {"app": "a"}}, "matchLabelKeys": ["revision"]}
    old = [pod(f"old-{i}", 0, labels={"app": "a", "revision": "1"}, nodeName="n0") for i in range(2)]
    kube.create(
        node("n0"), node("full", 0), *old, pod("new", labels={"app": "a"}, topologySpreadConstraints=[rule])
    )
    # The server merges only the labels that a pod is created with.
    labelled = kube.rest.ok("PATCH", f"{PODS}/new", {"metadata": {"labels": {"revision": "2"}}}, MERGE)
    assert labelled["spec"]["topologySpreadConstraints"] == [rule]
    async with kube.scheduling():
        await until(lambda: kube.bound("new") or kube.told_to_wait("new"))
    assert kube.bound("new") == {"new": "n0"}


# More resources


def owned_pods(kube, version, kind):
    """Four pods that would all prefer the large node."""
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": pod("any")["spec"]}
    selector = labels if kind == "ReplicationController" else {"matchLabels": labels}
    kube.create(made(version, kind, "web", spec={"selector": selector, "template": template}))
    members = [pod(f"web-{index}", 0, cpu=1, labels=labels) for index in range(4)]
    for member in members:
        owner = {"apiVersion": version, "kind": kind, "name": "web", "uid": "1", "controller": True}
        member["metadata"]["ownerReferences"] = [owner]
    kube.create(node("large", cpu=1000), node("small", cpu=16), *members)


@pytest.mark.parametrize(
    ("version", "kind"),
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")],
)
async def test_the_pods_of_one_owner_are_spread_by_default(kube, version, kind):
    owned_pods(kube, version, kind)
    async with kube.scheduling():
        await until(lambda: len(kube.bound()) == 4)
    assert sorted(kube.bound().values()) == ["large", "large", "small", "small"]


def account_with(kube, name, *rules):
    """Has the rights of Muster's first release, and `rules`."""
    read = ["namespaces", "nodes", "services", "poddisruptionbudgets", "podgroups"]
    rules += (
        {"apiGroups": ["*"], "resources": read, "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["pods", "pods/binding", "pods/status", "events"], "verbs": ["*"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "get", "update"]},
    )
    version, role = "rbac.authorization.k8s.io/v1", {"kind": "ClusterRole", "name": name}
    kube.create(
        made(version, "ClusterRole", name, rules=rules),
        made(version, "ClusterRoleBinding", name, roleRef=role, subjects=[{"kind": "User", "name": name}]),
    )
    eventually(lambda: kube.rest.call("GET", PODS, **{"Impersonate-User": name}).code == 200)
    return seen_with(kube, {"token": kube.server.token, "as": name})


async def test_without_the_right_to_read_owners_it_says_so_and_does_not_spread(kube, caplog):
    kube.rest.ok("DELETE", "/apis/apps/v1/namespaces/default/replicasets")
    owned_pods(kube, "apps/v1", "ReplicaSet")
    async with account_with(kube, "released").scheduling():
        await until(lambda: len(kube.bound()) == 4)
    assert set(kube.bound().values()) == {"large"}
    assert caplog.text.count("reading replicasets.apps: their pods get no default spreading") == 1


class NeedsAHigherClass(Filter):
    name = "NeedsAHigherClass"
    watches = (resources.PRIORITY_CLASSES,)

    def filter(self, pod, nodes):
        found = nodes.snapshot.objects(resources.PRIORITY_CLASSES).get("higher", {})
        yield Rejection(nodes.snapshot.present[nodes.rows] & (found.get("value") != 20), "no higher class")


def with_plugin():
    plugins = {"multiPoint": {"enabled": [{"name": f"{__name__}:NeedsAHigherClass"}]}}
    profiles = [{"schedulerName": "muster", "plugins": plugins}]
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return {"configuration": kind | {"profiles": profiles}}


async def test_what_a_plugin_watches_is_followed(kube):
    rule = {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": ["list", "watch"]}
    kube.create(*nodes(1), pod("a"))
    async with account_with(kube, "watcher", rule).scheduling(scheduling=with_plugin()):
        await until(lambda: kube.told_to_wait("a"))
        kube.create(priority_class("higher", 20))
        await until(kube.bound)


async def test_a_missing_right_to_what_a_plugin_watches_is_named(kube):
    with pytest.RaisesGroup(pytest.RaisesExc(BadInput, match='cannot list resource "priorityclasses"')):
        async with kube.scheduling(scheduling=with_plugin()):
            await asyncio.sleep(60)


# The status of other projects' groups

VOLCANO = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups"


@pytest.fixture(scope="module")
def volcano(control_plane):
    """As in the real ones, coscheduling's CRD has a status subresource and Volcano's has none."""
    jobs = pod_group_crd("batch.volcano.sh", "v1alpha1")
    jobs["metadata"]["name"], jobs["spec"]["names"] = (
        "jobs.batch.volcano.sh",
        {"plural": "jobs", "kind": "Job"},
    )
    control_plane.create(jobs, pod_group_crd("scheduling.volcano.sh", "v1beta1"))
    versions = pod_group_crd("scheduling.x-k8s.io", "v1alpha1")["spec"]["versions"]
    patch = {"spec": {"versions": [versions[0] | {"subresources": {"status": {}}}]}}
    rest = control_plane.rest
    rest.ok(
        "PATCH",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.x-k8s.io",
        patch,
        MERGE,
    )
    eventually(lambda: "podgroups/status" in str(rest.get("/apis/scheduling.x-k8s.io/v1alpha1")))
    for group in ("batch.volcano.sh/v1alpha1", "scheduling.volcano.sh/v1beta1"):
        eventually(lambda group=group: rest.call("GET", f"/apis/{group}").code == 200)


def volcano_job(name, scheduler):
    """With the group that Volcano's controller makes for it."""
    job = made(
        "batch.volcano.sh/v1alpha1",
        "Job",
        name,
        spec={"schedulerName": scheduler, "tasks": [{"replicas": 2}]},
    )
    group = made("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec={"minMember": 2})
    owner = {"apiVersion": job["apiVersion"], "kind": "Job", "name": name, "uid": "1", "controller": True}
    group["metadata"]["ownerReferences"] = [owner]
    return job, group


def status_of(kube, path):
    return kube.rest.get(path).get("status", {})


async def test_a_volcano_job_of_ours_is_let_in_before_it_has_pods(kube, volcano):
    kube.create(*nodes(2), *volcano_job("another", "volcano"), *volcano_job("ours", "muster"))
    async with kube.scheduling():
        await until(lambda: status_of(kube, f"{VOLCANO}/ours").get("phase") == "Inqueue")
        kube.create(
            *(pod(f"ours-{index}", annotations={VOLCANO_ANNOTATIONS[0]: "ours"}) for index in range(2))
        )
        await until(lambda: status_of(kube, f"{VOLCANO}/ours")["phase"] == "Running")
    assert len(kube.bound()) == 2
    assert status_of(kube, f"{VOLCANO}/another") == {}


async def test_a_coscheduling_group_of_ours_gets_its_status_and_no_other_does(kube, volcano):
    mixed = gang("coscheduling", "mixed", 2)
    mixed[-1]["spec"]["schedulerName"] = "other"
    theirs = gang("coscheduling", "foreign", 2, schedulerName="other")
    kube.create(*nodes(2), *mixed, *theirs, *gang("coscheduling", "ours", 2))
    async with kube.scheduling():
        await until(lambda: status_of(kube, f"{GROUPS}/ours").get("scheduled") == 2)
        for name in kube.pods("ours"):
            kube.rest.ok("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running"}}, MERGE)
        await until(lambda: status_of(kube, f"{GROUPS}/ours")["phase"] == "Running")
    assert status_of(kube, f"{GROUPS}/mixed") == status_of(kube, f"{GROUPS}/foreign") == {}


async def test_without_the_right_to_write_a_groups_status_it_says_so_and_still_binds(kube, volcano, caplog):
    kube.create(*nodes(2), *gang("coscheduling", "g", 2))
    async with account_with(kube, "no-status").scheduling():
        await until(
            lambda: len(kube.bound()) == 2 and 'cannot patch resource "podgroups/status"' in caplog.text
        )
