"""Keeps a real cluster under steady load, with jobs that finish and are deleted, and watches for growth.

    python -m benchmarks.steady [--seconds 300] [--pods-per-s 500]

Memory rises at first, while the watch window, the event ring and the recent placements fill. The last of them
holds 100,000 binds.
"""

import argparse
import asyncio
import sys
from typing import NamedTuple

import psutil

from muster.cli.terminal import print_table
from muster.experiments.load.classes import Arrivals, Distribution, JobClass
from muster.experiments.load.driver import Driver
from muster.experiments.load.synthetic import draw_jobs
from muster.runtime.launcher import Cluster, launch
from muster_core.config import ClusterConfig, Duration, NodePool
from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s
from muster_core.rpc.informer import Informer
from muster_core.rpc.transport import APISERVER

_GANG_SIZE = 16
_SAMPLES = 15
_BINDS_TO_FILL = 110_000
_MAX_GROWTH = 1.05


class Sample(NamedTuple):
    time_s: float
    submitted: int
    stored: int
    sizes: dict[str, int]  # in bytes: the database's files, and each process's resident memory


async def sample(cluster: Cluster, start_s: float, submitted: int) -> Sample:
    database = cluster.state.database
    sizes = {"database": sum(file.stat().st_size for file in database.parent.glob(f"{database.name}*"))}
    sizes |= {name: psutil.Process(pid).memory_info().rss for name, pid in cluster.pids().items()}
    objects = (await cluster.client.inspect(APISERVER, timeout_s=60))["objects"]
    return Sample(now_s() - start_s, submitted, objects.get(resources.PODS, 0), sizes)


async def experiment(seconds: float, pods_per_s: float) -> list[Sample]:
    def refuse(error: ApiError) -> None:
        raise error

    jobs = JobClass(
        name="steady",
        arrivals=Arrivals(kind="steady", rate=pods_per_s / _GANG_SIZE, duration=Duration(seconds)),
        size=_GANG_SIZE,
        requests={"nvidia.com/gpu": 1},
        run_for=Distribution(min=1, max=3),
    )
    pool = NodePool(name="gpu", count=max(int(pods_per_s), 16), resources={"nvidia.com/gpu": 8})
    async with launch(ClusterConfig(node_pools=[pool])) as cluster, asyncio.TaskGroup() as tasks:
        driver = Driver(
            cluster.client, draw_jobs([jobs], 0), kubelets=True, on_submit=lambda _: None, on_refusal=refuse
        )
        informer = Informer(cluster.transport, [resources.PODS], driver.on_changes, pause_s=0.05)
        start_s, samples = now_s(), []
        running = [tasks.create_task(informer.run()), tasks.create_task(driver.run(start_s))]
        for index in range(1, _SAMPLES + 1):
            await asyncio.sleep(start_s + seconds * index / _SAMPLES - now_s())
            samples.append(await sample(cluster, start_s, driver.submitted * _GANG_SIZE))
        for task in running:
            task.cancel()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pods-per-s", type=float, default=500)
    options = parser.parse_args()
    samples = asyncio.run(experiment(options.seconds, options.pods_per_s))
    rows = [
        [f"{one.time_s:.0f}", f"{one.submitted:,}", f"{one.stored:,}"]
        + [f"{size / 2**20:.1f}" for size in one.sizes.values()]
        for one in samples
    ]
    print_table(["SECONDS", "SUBMITTED", "STORED", *(f"{name} MiB" for name in samples[0].sizes)], rows)
    full = [one for one in samples if one.submitted - one.stored >= _BINDS_TO_FILL]
    if len(full) < 2:
        sys.exit("too few pods to fill the bounded buffers, so growth cannot be judged")
    growth = {name: full[-1].sizes[name] / size for name, size in full[0].sizes.items()}
    print(f"since {full[0].time_s:.0f}s:", ", ".join(f"{name} {by - 1:+.1%}" for name, by in growth.items()))
    sys.exit(max(growth.values()) > _MAX_GROWTH)


if __name__ == "__main__":
    main()
