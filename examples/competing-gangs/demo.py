"""`make run`: three gangs compete for a real cluster. Every command shown is one that you can type."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from muster.cluster_config import load_config
from muster.launcher import Cluster, launch

GANGS = os.path.relpath(Path(__file__).with_name("gangs.yaml"))
PATIENCE_S = 60


def muster(cluster: Cluster, *arguments: str) -> None:
    print(f"\n$ muster {' '.join(arguments)}", flush=True)
    environment = os.environ | {"MUSTER_STATE": str(cluster.state.path)}
    subprocess.run([sys.executable, "-m", "muster", *arguments], env=environment, check=True)


async def running_pods(cluster: Cluster, until: Callable[[Counter[str]], bool]) -> Counter[str]:
    """By gang, once the condition holds."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            pods = [pod for pod in await cluster.client.list("pods") if pod["status"]["phase"] == "Running"]
            running = Counter(pod["spec"]["schedulingGroup"]["podGroupName"] for pod in pods)
            if until(running):
                return running
            await asyncio.sleep(0.1)


async def main() -> None:
    print("Starting a cluster of 16 GPU nodes and 4 CPU nodes...", flush=True)
    async with launch(load_config(None)) as cluster:
        muster(cluster, "status")
        muster(cluster, "apply", "-f", GANGS)
        running = await running_pods(cluster, until=lambda running: running.total() >= 12)
        first, second = ("language", "vision") if running["language"] else ("vision", "language")
        muster(cluster, "get", "pods", "-o", "wide")
        print(f"\n{first} runs on {running[first]} nodes, and {second} holds {running[second]}. Why?")
        muster(cluster, "explain", f"podgroup/{second}")

        print(f"\nWhen {first} goes, {second} starts whole.")
        muster(cluster, "delete", f"job/{first}", f"podgroup/{first}")
        await running_pods(cluster, until=lambda running: running[second] == 10)
        muster(cluster, "get", "podgroups")
    print("\nThe cluster has stopped. For one that stays: .venv/bin/muster up --detach")


if __name__ == "__main__":
    asyncio.run(main())
