"""`muster schedule`, but the process is killed between the second and the third bind of a gang."""

import asyncio
import itertools
import os
import signal
import sys
from functools import partial
from pathlib import Path

from muster.kube import second_scheduler
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster_core.config import ClusterConfig

binds = itertools.count(1)


async def checkpoint(point):
    if point == "between-binds" and next(binds) == 2:
        os.kill(os.getpid(), signal.SIGKILL)


async def main():
    async with connect(partial(load_credentials, Path(sys.argv[1]))) as rest:
        config = second_scheduler.for_real_cluster(ClusterConfig())
        await second_scheduler.serve(rest, config, "kube-system/muster", 60, checkpoint)


if __name__ == "__main__":
    asyncio.run(main())
