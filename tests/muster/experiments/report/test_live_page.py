import json
import re
import ssl
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests.support import gang

pytestmark = pytest.mark.cluster

MARKUP = "<img src=x>"
BLUE_PIXELS = """() => {
  const map = document.getElementById("map");
  const { data } = map.getContext("2d").getImageData(0, 0, map.width, map.height);
  return data.filter((value, index) => index % 4 === 2 && value === 255).length;
}"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A cluster of 5,000 nodes: a function that runs a command on it, the page's address, and its folder."""
    folder = tmp_path_factory.mktemp("live")

    def muster(*arguments):
        command = [sys.executable, "-m", "muster", *arguments, "--state", str(folder / "state")]
        return subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder).stdout

    pool = {"name": "gpu", "count": 5000, "nodesPerRack": 20, "resources": {"nvidia.com/gpu": 8}}
    (folder / "cluster.yaml").write_text(json.dumps({"nodePools": [pool], "nodeAgents": 1}))
    try:
        yield (
            muster,
            re.search(r"live page +(\S+)", muster("up", "--detach", "-c", "cluster.yaml"))[1],
            folder,
        )
    finally:
        muster("down")


def test_page_needs_a_token_and_its_own_opens_nothing_else(live):
    _, address, folder = live
    root, token = address.split("/ui?token=")
    tls = ssl.create_default_context(cafile=folder / "state" / "ca.crt")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )

    def status(path, bearer=""):
        request = urllib.request.Request(root + path, headers={"Authorization": f"Bearer {bearer}"})
        try:
            return opener.open(request).status
        except urllib.error.HTTPError as error:
            return error.code

    for path in ("/ui", "/ui/state", "/ui/explain"):
        assert [status(path + query) for query in ("", "?token=", "?token=%C3%A9")] == [401] * 3
        assert status(f"{path}?token={token}") == 200
    assert status("/ui", (folder / "state" / "token").read_text().strip()) == 200
    assert status(f"/api/v1/pods?token={token}", token) == 401


def test_page_follows_the_cluster_and_explains_a_waiting_gang(live, page):
    muster, address, folder = live
    page.goto(address)
    page.wait_for_selector("#node-count:text-is('5,000')")
    assert page.evaluate(BLUE_PIXELS) == 0

    items = gang("fits", 100, gpus=8) + gang("stuck", 21, gpus=8, topology="cortex/topology-rack")
    (folder / "gangs.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    muster("apply", "-f", "gangs.json")
    page.wait_for_selector("#use-label:text-is('800 of 40,000 GPUs in use')")
    assert page.evaluate(BLUE_PIXELS) > 100
    page.click("#by-gang")
    assert page.evaluate(BLUE_PIXELS) == 0
    page.hover("#map", position={"x": 3, "y": 3})
    assert "gpu-0 in gpu-rack-0" in page.inner_text("#tip")

    # The page asks once for each click, so the gang must be whole and tried by then.
    page.click("#waiting button:has-text('default/stuck'):has-text('21 pods'):has-text('unschedulable')")
    page.wait_for_selector("#explanation b:text-is('Would fit') + span:has-text('20 now, of 21 needed')")
    assert page.inner_text("#explanation p").startswith("podgroup/stuck in namespace default")

    muster("fault", "inject", "refuse-pods", f"name={MARKUP}")
    page.wait_for_selector("#faults li")
    assert MARKUP in page.inner_text("#faults") and page.locator("img").count() == 0
    muster("fault", "inject", "pause", "controllers")
    page.wait_for_selector("#components .down:has-text('controllers')")
    muster("fault", "heal")
    page.wait_for_selector("#faults li", state="detached")
    assert all(url.startswith(address.partition("?")[0]) for url in page.requested)
