"""The Lease on kube-apiserver is kept through hangs, and nothing is written once it is lost."""

import asyncio
import time

import pytest

from muster.kube.election import Election
from muster_core.rpc.transport import Unavailable
from tests.muster.kube.clusters import LEASE, PODS, nodes, pod, until
from tests.muster.kube.interceptor import intercepted

pytestmark = pytest.mark.cluster


@pytest.mark.slow
async def test_a_hung_renewal_does_not_lose_the_lease(kube, caplog):
    renewals = []

    async def hang_the_first_renewal(request):
        if request.method == "PUT" and request.path == LEASE:
            renewals.append(request)
            if len(renewals) == 1:
                await asyncio.Future()

    async with intercepted(kube, hang_the_first_renewal) as seen, seen.scheduling(lease_s=6):
        await until(lambda: len(renewals) >= 4)
    assert "lost the Lease" not in caplog.text


@pytest.mark.slow
async def test_the_lease_outlasts_a_cycle_that_blocks_the_event_loop(kube, caplog):
    kube.create(*nodes(1), pod("before", 0))
    async with kube.scheduling(lease_s=3):
        await until(kube.bound)
        busy_until_s = time.monotonic() + 4
        while time.monotonic() < busy_until_s:
            pass
        kube.create(pod("after", 0))
        await until(lambda: kube.bound("after"))
    assert "lost the Lease" not in caplog.text


async def test_leadership_ends_on_time_while_the_event_loop_is_blocked(kube):
    async with intercepted(kube, lambda request: asyncio.sleep(0)) as seen, seen.connect() as rest:
        election = Election(rest, "kube-system/muster", "one", 1)
        await election.acquire()
        time.sleep(0.8)  # The proxy runs on this loop, so no renewal is answered.
        assert not election.is_leader()
        await election.release()


async def test_a_write_that_waited_for_its_connection_is_not_sent_once_the_lease_is_lost(kube):
    kube.create(pod("a"))
    answers = iter([True, False])
    async with kube.connect() as rest:
        with pytest.raises(Unavailable):
            await rest.request("DELETE", f"{PODS}/a", {}, only_while=lambda: next(answers, False))
    assert list(kube.pods()) == ["a"]
