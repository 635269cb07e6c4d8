"""A failure here on a new Python means that asyncio's internals have changed: virtual_loop.py must follow."""

import asyncio
from contextvars import ContextVar, copy_context

import pytest

from muster_core.rpc.virtual_loop import Deadlock, run_virtual

YEAR_S = 365 * 86400.0


def test_asyncio_still_has_the_private_method():
    assert hasattr(asyncio.BaseEventLoop, "_run_once")


def test_timers_of_one_moment_fire_in_the_order_they_were_set_among_cancelled_ones():
    async def main():
        loop, fired = asyncio.get_running_loop(), []
        for index in range(1000):
            loop.call_later(1, fired.append, index)
            loop.call_later(index % 3, fired.append, "cancelled").cancel()
        await asyncio.sleep(2)
        return fired

    assert run_virtual(main()) == list(range(1000))


def test_the_clock_jumps_and_short_timers_still_fire_after_years():
    async def main():
        await asyncio.sleep(10 * YEAR_S)
        await asyncio.sleep(0.001)
        return asyncio.get_running_loop().time() - 10 * YEAR_S

    assert run_virtual(main()) == pytest.approx(0.001, abs=1e-6)


def test_waiting_for_nothing_is_a_deadlock():
    with pytest.raises(Deadlock):
        run_virtual(asyncio.Event().wait())


def test_a_parked_task_stands_still_until_it_is_unparked():
    paused, parked, woke = ContextVar("paused", default=False), [], {}

    async def sleeper(name):
        await asyncio.sleep(1)
        woke[name] = asyncio.get_running_loop().time()

    async def main():
        loop, context = asyncio.get_running_loop(), copy_context()
        context.run(paused.set, True)
        tasks = [loop.create_task(sleeper("paused"), context=context), loop.create_task(sleeper("other"))]
        await asyncio.sleep(0.5)
        loop.set_parking_rule(lambda context: parked if context.get(paused) else None)
        await asyncio.sleep(4.5)
        loop.set_parking_rule(None)
        loop.unpark(parked)
        await asyncio.gather(*tasks)

    run_virtual(main())
    assert woke == {"other": 1, "paused": 5}
