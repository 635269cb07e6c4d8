"""`muster schedule`, but the process is killed before the last bind of a gang."""

import asyncio
import os
import signal
import sys
from functools import partial
from pathlib import Path

from muster.kube import second_scheduler
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster_core.config import ClusterConfig


async def checkpoint(point):
    if point == "between-binds":
        os.kill(os.getpid(), signal.SIGKILL)


async def main():
    async with connect(partial(load_credentials, Path(sys.argv[1]))) as rest:
        config = second_scheduler.for_real_cluster(ClusterConfig())
        await second_scheduler.serve(rest, config, "kube-system/muster", 60, checkpoint)


if __name__ == "__main__":
    asyncio.run(main())
