import time

import uvloop

from muster_core.rpc.clock import stopwatch


def test_the_stopwatch_moves_during_synchronous_work_on_the_actors_loop():
    async def measure():
        clock = stopwatch()
        before = clock()
        time.sleep(0.002)
        return clock() - before

    assert uvloop.run(measure()) > 0
