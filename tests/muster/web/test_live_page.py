"""The live page of one real cluster, in Chromium."""

import asyncio
import json
import re
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster.cli.fault import parse_fault
from muster.faults.injector import Injector
from muster.faults.table import FileFaultTable
from muster.runtime.launcher import connect
from muster_core.model import resources
from tests.devices import claim, device_class, naming, node_with
from tests.queues import flavor, queued, team
from tests.support import GPU, gang, node, pod

pytestmark = pytest.mark.cluster

MARKUP = "<img src=x>"
USED, HELD, FREE = "4c9aff", "f3e9d2", "2a3646"
COLOURS_OF_NODE = """(name) => {
  const [x, y] = plan.cells[cluster.nodes.findIndex((node) => node.name === name)];
  const { data } = document.getElementById("map").getContext("2d").getImageData(x, y, plan.side, plan.side);
  const pixels = new Set();
  for (let at = 0; at < data.length; at += 4) {
    pixels.add([...data.slice(at, at + 3)].map((part) => part.toString(16).padStart(2, "0")).join(""));
  }
  return [...pixels];
}"""


class Live:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.address = ""

    def muster(self, *arguments):
        command = [sys.executable, "-m", "muster", *arguments, "--state", str(self.state)]
        return subprocess.run(command, check=True, capture_output=True, text=True, cwd=self.folder).stdout

    def do(self, work):
        """In a thread, because Playwright's loop occupies this one."""

        async def connected():
            async with connect(self.state) as cluster:
                return await work(cluster)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, connected()).result()

    def create(self, *manifests):
        self.do(lambda cluster: cluster.client.create(*manifests))

    def delete(self, resource, *keys):
        self.do(lambda cluster: cluster.client.delete(resource, *keys, grace_period_s=0))

    def inject(self, kind, *settings):
        fault = parse_fault(kind, list(settings))
        self.do(lambda cluster: Injector(cluster, FileFaultTable(self.state)).inject(fault))

    def heal(self):
        self.do(lambda cluster: Injector(cluster, FileFaultTable(self.state)).heal())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Of 2,000 nodes with 8 GPUs each."""
    live = Live(tmp_path_factory.mktemp("live"))
    pool = {"name": "gpu", "count": 2000, "nodesPerRack": 20, "resources": {GPU: 8}}
    settings = {"nodePools": [pool], "nodeAgents": 1, "scheduling": {"reserveAfter": "0s"}}
    (live.folder / "cluster.yaml").write_text(json.dumps(settings))
    try:
        live.address = re.search(r"live page +(\S+)", live.muster("up", "--detach", "-c", "cluster.yaml"))[1]
        yield live
    finally:
        live.muster("down")


@pytest.fixture
def live(cluster):
    """Each test finds the cluster well and empty."""

    async def empty(handle):
        for resource in (resources.PODS, resources.POD_GROUPS, *resources.QUOTA_KINDS):
            await handle.client.delete(resource, *await handle.client.list_json(resource), grace_period_s=0)

    yield cluster
    cluster.heal()
    cluster.do(empty)


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def wait(page, selector, *texts):
    page.wait_for_selector(selector + "".join(f":has-text({json.dumps(text)})" for text in texts))


def colours(page, name):
    return set(page.evaluate(COLOURS_OF_NODE, name))


def hover_over_the_first_node(page):
    page.wait_for_selector("#node-count:text-is('2,000')")
    page.hover("#map", position={"x": 3, "y": 3})


def test_page_needs_a_token_and_its_own_opens_nothing_else(live):
    root, token = live.address.split("/ui?token=")
    tls = ssl.create_default_context(cafile=live.state / "ca.crt")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )

    def status(path, bearer=""):
        request = urllib.request.Request(root + path, headers={"Authorization": f"Bearer {bearer}"})
        try:
            return opener.open(request).status
        except urllib.error.HTTPError as error:
            return error.code

    for path in (
        "/ui",
        *(f"/ui/{name}" for name in ("pulse", "state", "components", "queue", "teams", "explain")),
    ):
        assert [status(path + query) for query in ("", "?token=", "?token=%C3%A9")] == [401] * 3
        assert status(f"{path}?token={token}") == 200
    assert status(f"/ui/queue?token={token}&offset=-1") == 400
    assert status("/ui", (live.state / "token").read_text().strip()) == 200
    assert status(f"/api/v1/pods?token={token}", token) == 401


def test_status_prints_the_address_and_the_page_there_explains_a_waiting_gang(live, page):
    page.goto(re.search(r"live page +(\S+)", live.muster("status"))[1])
    page.wait_for_selector("#node-count:text-is('2,000')")
    assert colours(page, "gpu-0") == {FREE}

    live.create(*gang("fits", 100, gpus=8), *gang("stuck", 21, gpus=8, topology="cortex/topology-rack"))
    page.wait_for_selector("#use-label:text-is('800 of 16,000 GPUs in use')")
    assert colours(page, "gpu-0") == {USED}
    page.click("#waiting a:has-text('default/stuck'):has-text('21 pods'):has-text('unschedulable')")
    page.wait_for_selector("#explanation b:text-is('Would fit') + span:has-text('20 now, of 21 needed')")
    assert page.inner_text("#explanation p").startswith("podgroup/stuck in namespace default")
    live.delete(resources.PODS, *(f"stuck-{index}" for index in range(21)))
    wait(page, "#explanation p", "no pods")

    live.inject("refuse-pods", f"name={MARKUP}")
    wait(page, "#faults li", MARKUP)
    page.goto(f"{live.address}#node={MARKUP}")
    wait(page, "#explanation", f"There is no node named {MARKUP}")
    assert page.locator("img").count() == 0
    live.heal()
    page.wait_for_selector("#faults li", state="detached")
    assert all(url.startswith(live.address.partition("?")[0]) for url in page.requested)


@pytest.mark.parametrize(("fault", "words"), [("pause", "does not answer"), ("kill", "is down")])
def test_a_silent_api_server_makes_the_picture_stale_and_the_others_unknown(live, page, fault, words):
    page.offline = True
    page.goto(live.address)
    page.wait_for_selector("#components .ready:text-is('queue')")
    live.inject(fault, "apiserver", "for=1h")
    wait(page, "#stale", f"The API server {words}", "This picture is from")
    assert page.inner_text("#link") == "stale"
    assert page.locator("#components .down").all_inner_texts() == ["apiserver: no answer"]
    assert page.locator("#components .ready").count() == 0 and page.inner_text("#depth") == "-"
    live.heal()
    page.wait_for_selector("#link:text-is('live')")
    page.wait_for_selector("#components .ready:text-is('queue')")


@pytest.mark.long
def test_a_silent_queue_is_named_and_is_not_shown_as_empty(live, page):
    live.create(pod("large", 9))
    page.goto(live.address)
    wait(page, "#waiting a", "default/large")
    live.inject("pause", "queue")
    page.wait_for_selector("#components .down:text-is('queue: no answer')")
    page.wait_for_selector("#waiting .range:text-is('not known')")
    assert (page.inner_text("#depth"), page.inner_text("#rate")) == ("-", "-")
    page.wait_for_selector("#link:text-is('live')")


def test_any_of_300_gangs_and_2000_nodes_can_be_found_and_has_a_link(live, page):
    running = [item for index in range(150) for item in gang(f"run-{index}", 1, **on(f"gpu-{index}"))]
    waiting = [item for index in range(150) for item in gang(f"wait-{index}", 2, gpus=9)]
    live.create(*running, *waiting)
    page.goto(live.address)
    for name, prefix in (("#waiting", "wait"), ("#running", "run")):
        page.wait_for_selector(f"{name} .range:text-is('1 to 100 of 150')")
        listed = page.locator(f"{name} a span").all_inner_texts()
        page.click(f"{name} button:text-is('Next')")
        page.wait_for_selector(f"{name} .range:text-is('101 to 150 of 150')")
        listed += page.locator(f"{name} a span").all_inner_texts()
        assert sorted(listed) == sorted(f"default/{prefix}-{index}" for index in range(150))

    links = {}
    for sought, where in (("WAIT-149", "#waiting"), ("run-149", "#running"), ("gpu-1999", "#nodes")):
        page.fill("#search", sought)
        page.wait_for_selector(f"{where} .range:text-is('1 found')")
        links[sought] = page.locator(f"{where} a").evaluate("(link) => link.href")
    for sought, words in (
        ("WAIT-149", "podgroup/wait-149"),
        ("gpu-1999", "gpu-rack-99"),
        ("run-149", "bound"),
    ):
        page.goto("about:blank")
        page.goto(links[sought])
        wait(page, "#explanation", words)
    page.click("#related a:has-text('gpu-149')")
    page.click("#related a:has-text('pod default/run-149-0')")
    wait(page, "#explanation pre", "NodeResourcesFit", "gpu-149")


def test_two_gangs_on_one_node_are_both_shown_and_the_tooltip_follows_them(live, page):
    page.goto(live.address)
    page.click("#by-gang")
    hover_over_the_first_node(page)
    wait(page, "#tip", "gpu-0 in gpu-rack-0", "0 of 8 GPUs")
    live.create(*gang("older", 2, gpus=2, **on("gpu-0")))
    wait(page, "#tip", "4 of 8 GPUs, 2 pods")
    (older,) = colours(page, "gpu-0") - {FREE}
    live.create(*gang("newer", 1, gpus=4, **on("gpu-0")))
    wait(page, "#tip", "8 of 8 GPUs", "default/older: 2 pods, 4 GPUs", "default/newer: 1 pod, 4 GPUs")
    assert older in colours(page, "gpu-0") and len(colours(page, "gpu-0") - {FREE}) >= 2
    live.delete(resources.PODS, "older-0")
    wait(page, "#tip", "6 of 8 GPUs")
    wait(page, "#running a", "default/older", "short of its minimum")


def test_reserved_nodes_look_reserved_and_say_for_whom(live, page):
    rack = {"nodeSelector": {"cortex/topology-rack": "gpu-rack-0"}}
    live.create(
        pod("blocker", 8, nodeName="gpu-1", activeDeadlineSeconds=3600), *gang("big", 20, gpus=8, **rack)
    )
    page.goto(live.address)
    wait(page, "#holds a", "reserved for default/big", "20 nodes", "should start by")
    assert [colours(page, name) for name in ("gpu-0", "gpu-1", "gpu-20")] == [
        {FREE, HELD},
        {USED, FREE, HELD},
        {FREE},
    ]
    hover_over_the_first_node(page)
    wait(page, "#tip", "reserved for default/big: 1 pod")
    live.delete(resources.PODS, "blocker")
    page.wait_for_selector("#holds a", state="detached")
    assert colours(page, "gpu-0") == {USED}


def test_the_keyboard_alone_reaches_everything(live, page):
    live.create(*gang("runs", 1, **on("gpu-1")), *gang("waits", 1, gpus=9))
    page.goto(live.address)
    wait(page, "#running a", "runs")
    wait(page, "#waiting a", "waits")
    press = page.keyboard.press

    def tab_to(selector):
        for _ in range(12):
            press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not lead to {selector}")

    tab_to("#by-gang")
    press("Enter")
    assert page.get_attribute("#by-gang", "aria-pressed") == "true"
    tab_to("#map")
    press("ArrowRight")
    wait(page, "#tip", "gpu-1 in", "default/runs")
    press("Enter")
    wait(page, "#related a", "default/runs")
    tab_to("#related a")
    press("Enter")
    wait(page, "#explanation", "podgroup/runs")
    press("Escape")
    assert page.evaluate("document.activeElement.id") == "map" and page.is_hidden("#details")

    tab_to("#waiting a")
    live.create(*gang("first", 1, gpus=9, priority=5))  # The focus stays on its row when the list changes.
    wait(page, "#waiting a:first-child", "default/first")
    press("Enter")
    wait(page, "#explanation", "podgroup/waits")
    press("/")
    tab_to("[data-skip=nodes]")
    press("Enter")
    tab_to("#nodes button:last-of-type")
    press("Enter")
    page.wait_for_selector("#nodes .range:text-is('101 to 200 of 2,000')")
    press("/")
    page.keyboard.type("gpu-1999")
    page.wait_for_selector("#waiting .range:text-is('none found')")
    press("Enter")
    press("Enter")
    wait(page, "#explanation", "gpu-1999")


@pytest.mark.long
def test_gpus_of_any_vendor_count_and_so_do_devices(live, page):
    amd = node("amd", 0) | {"status": {"allocatable": {"amd.com/gpu": "4", "pods": "10"}}}
    container = {"name": "c", "image": "i", "resources": {"limits": {"amd.com/gpu": 3}}}
    live.create(amd, pod("on-amd", containers=[container]))
    live.create(device_class(), *node_with("dra", 2), claim("one"), *gang("shares", 2, **naming("one")))
    try:
        page.goto(f"{live.address}#node=dra")
        page.wait_for_selector("#use-label:text-is('4 of 16,006 GPUs in use')")
        wait(page, "#explanation", "1 of 2 GPUs, 2 pods", "gpu.example.com: 1 of 2 allocated")
    finally:
        live.delete(resources.RESOURCE_SLICES, "dra")
        live.delete(resources.NODES, "amd", "dra")


@pytest.mark.long
def test_teams_show_their_use_of_quota_their_share_their_waits_and_their_evictions(live, page):
    def submit(name, queue):
        live.create(*(queued(item, queue) for item in gang(name, 1, gpus=8)))

    def row(name, *expected):
        """Waits for these cells, from the second on. None stands for any."""
        cells = "".join(
            f":has(td:nth-child({index}) span:text-is('{text}'))"
            for index, text in enumerate(expected, 2)
            if text is not None
        )
        return page.wait_for_selector(f"#teams tr[data-key={name}]{cells}")

    page.goto(live.address)
    page.wait_for_selector("#node-count:text-is('2,000')")
    assert page.is_hidden("#teams")
    shared = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    live.create(flavor(), *team("a", 8, **shared), *team("b", 8, **shared))
    row("a", "0 of 8 GPUs", None, "-", "0", "0", "-", "0")
    for name in ("b1", "b2", "b3"):
        submit(name, "b")
    assert "borrows 8" in row("b", "16 of 8 GPUs", None, "100%", "2", "1", None, "0").inner_text()
    submit("a1", "a")
    assert re.search(r"\d s", row("a", "8 of 8 GPUs", None, "50%", "1", "0", None, "0").inner_text())
    row("b", "8 of 8 GPUs", None, "50%", "1", "1", None, "1")
    over_time = page.evaluate(
        "teamTrends.get('b').filter(([, used]) => used !== null).map(([, used]) => used)"
    )
    assert (over_time[0], max(over_time), over_time[-1]) == (0, 16, 8)
    live.inject("pause", "controllers")
    row("b", "8 of 8 GPUs", None, "50%", "1", "?", "?", "?")
