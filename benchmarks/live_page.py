"""Times the live page in Chromium, on a full cluster. Exits with 1 if a step's median is over a second."""

import argparse
import asyncio
import shutil
import signal
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

from playwright.async_api import Page, async_playwright

from muster.inputs.cluster_config import parse_config
from muster.runtime.launcher import Cluster, launch
from muster.web.address import page_address
from muster_core.model.resources import Manifest

_GPU = "nvidia.com/gpu"
_GPUS_A_NODE = 8
_RUNNING = 0.7  # the part of the gangs that fits
_LIMIT_S = 1.0
_PATIENCE_S = 300
_POLL_S = 0.02
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def _gang(name: str, size: int, gpus: int) -> list[Manifest]:
    group = {
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"schedulingPolicy": {"gang": {"minCount": size}}},
    }
    container = {"name": "main", "image": "worker", "resources": {"limits": {_GPU: gpus}}}
    spec = {"schedulingGroup": {"podGroupName": name}, "containers": [container]}
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"{name}-{n}"}, "spec": spec}
        for n in range(size)
    ]
    return [group, *pods]


async def _fill(cluster: Cluster, page: Page, nodes: int, gangs: int) -> tuple[int, int]:
    """Gangs of pods with 1, 2, 4 and 8 GPUs fill the cluster, and the others wait. Returns both counts."""
    running = int(gangs * _RUNNING)
    gpus_a_gang = nodes // running * _GPUS_A_NODE
    for gpus in (8, 4, 2, 1):
        names = [f"run-{index}" for index in range(running) if 2 ** (index % 4) == gpus]
        await cluster.client.create(
            *(item for name in names for item in _gang(name, gpus_a_gang // gpus, gpus))
        )
    await page.goto(page_address(cluster.url, cluster.state.token()))
    await _shown(page, f"#running .range:text-matches('(^| ){running:,}$')")
    # A member that no node can hold keeps a gang waiting, whatever room is left.
    await cluster.client.create(
        *(item for index in range(gangs - running) for item in _gang(f"wait-{index}", 8, 9))
    )
    await _shown(page, f"#queues:has-text('{gangs - running:,} unschedulable')")
    return running, gangs - running


async def _shown(page: Page, selector: str) -> None:
    """Playwright's own waiting looks only every half second after the first few tries."""
    async with asyncio.timeout(_PATIENCE_S):
        while not await page.locator(selector).count():
            await asyncio.sleep(_POLL_S)


async def _round(cluster: Cluster, page: Page, nodes: int, running: int, waiting: int) -> dict[str, float]:
    times = {}

    async def timed(step: str, action: Callable[[], Awaitable[object]], *selectors: str) -> None:
        started_s = time.monotonic()
        await action()
        for selector in selectors:
            await _shown(page, selector)
        times[step] = time.monotonic() - started_s

    address = page_address(cluster.url, cluster.state.token())
    await page.goto("about:blank")
    await timed("Open the page", lambda: page.goto(address), "#running a", "#waiting a")
    await timed("Colour by gang", lambda: page.click("#by-gang"), "#by-gang[aria-pressed=true]")
    for step, name, where, sign in (
        ("a waiting gang", f"wait-{waiting - 1}", "#waiting", "Would fit"),
        ("a running gang", f"run-{running - 1}", "#running", "bound"),
        ("a node", f"gpu-{nodes - 1}", "#nodes", f"gpu-{nodes - 1}"),
    ):
        row = f"{where} a:only-child:has-text('{name}')"
        await timed(f"Find {step}", partial(page.fill, "#search", name), row)
        await timed(
            f"Open {step}", partial(page.click, row), f"#explanation:has-text('{name}'):has-text('{sign}')"
        )
    await timed(
        "Notice a paused API server",
        lambda: cluster.send_signal("apiserver", signal.SIGSTOP),
        "#link:text-is('stale')",
    )
    await cluster.send_signal("apiserver", signal.SIGCONT)
    return times


async def _measure(browser_path: str, options: argparse.Namespace) -> list[dict[str, float]]:
    pool = {"name": "gpu", "count": options.nodes, "nodesPerRack": 20, "resources": {_GPU: _GPUS_A_NODE}}
    async with (
        launch(parse_config({"nodePools": [pool]}, "the benchmark")) as cluster,
        async_playwright() as playwright,
    ):
        browser = await playwright.chromium.launch(executable_path=browser_path, args=_QUIET)
        page = await browser.new_page(ignore_https_errors=True)
        gangs = await _fill(cluster, page, options.nodes, options.gangs)
        print(
            f"{await page.inner_text('#pods')} pods, {await page.inner_text('#use-label')}", file=sys.stderr
        )
        return [await _round(cluster, page, options.nodes, *gangs) for _ in range(options.repeats)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live_page", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, metavar="N", help="default: 5000")
    parser.add_argument("--gangs", type=int, default=1000, metavar="N", help="default: 1000")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="default: 5")
    options = parser.parse_args()
    if not 10 <= options.gangs <= options.nodes or options.repeats < 1:
        parser.error("--gangs must be from 10 to --nodes, and --repeats at least 1")
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if found is None:
        parser.error("Chromium is not on PATH")
    rounds = asyncio.run(_measure(found, options))
    print("| Step | Median | Slowest |\n| --- | --- | --- |")
    medians = {step: statistics.median(one[step] for one in rounds) for step in rounds[0]}
    for step, median in medians.items():
        print(f"| {step} | {median:.2f} s | {max(one[step] for one in rounds):.2f} s |")
    sys.exit(max(medians.values()) > _LIMIT_S)


if __name__ == "__main__":
    main()
