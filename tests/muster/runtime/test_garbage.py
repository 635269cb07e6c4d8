import asyncio
import gc
import weakref

from muster.runtime.garbage import lazy_collection, sweep_young
from tests.support import simulated


class Call:
    def __init__(self):
        self.itself = self


@simulated
async def test_a_trickle_of_cycles_does_not_pile_up():
    gc.collect()
    with lazy_collection():
        sweeping = asyncio.create_task(sweep_young())
        call = weakref.ref(Call())
        await asyncio.sleep(1)
        assert call() is not None
        await asyncio.sleep(10)
        assert call() is None
        sweeping.cancel()
