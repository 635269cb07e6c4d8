"""Watches wait only while single writes pour in."""

import asyncio

import pytest

from apiserver_stub.watch_pace import TICK_S, WatchPace
from tests.support import simulated


async def write(pace, count, per_second):
    for _ in range(count):
        await asyncio.sleep(1 / per_second)
        pace.note_write()


@pytest.mark.parametrize(("count", "per_second"), [(33, 100_000), (1000, 500)])
@simulated
async def test_a_small_burst_or_a_slow_stream_delays_nothing(count, per_second):
    pace = WatchPace()
    await write(pace, count, per_second)
    assert pace.delay_s() == 0


@simulated
async def test_in_a_flood_polls_wait_for_the_same_tick_and_afterwards_not_at_all():
    pace = WatchPace()
    await write(pace, 110, 2000)
    first_s = pace.delay_s()
    assert 0 < first_s <= TICK_S
    await asyncio.sleep(first_s / 2)
    assert pace.delay_s() == pytest.approx(first_s / 2)
    await asyncio.sleep(0.1)
    assert pace.delay_s() == 0
