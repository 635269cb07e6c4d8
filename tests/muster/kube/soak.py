"""`make soak`: kube-scheduler and two copies of `muster schedule` on one real server, under faults.

Two schedulers may take the same room at once, which Kubernetes leaves to the kubelet. So each has nodes of
its own, and they take turns on the shared ones: kube-scheduler fills those, and Muster's gang preempts.
"""

import argparse
import asyncio
import http.client
import itertools
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.control_plane import kube_scheduler
from benchmarks.proxy import distant
from muster.checker import check
from muster.checker.history import load_history
from muster_core.model.pod import BINDING
from muster_core.model.times import parse_duration
from tests.apiserver_stub.samples import priority_class
from tests.muster.kube.clusters import GROUPS, PODS, gang, pod
from tests.muster.kube.operating import READS, Audited, Command
from tests.support import node

POOLS = {"muster": 8, "shared": 4, "kube": 2}  # nodes, of two GPUs each
# Short, so that the checker's time limits can run out between two faults.
SETTINGS = {"queue": {"maxBackoff": 2, "leaseTimeout": 5}, "scheduling": {"partialGangTimeout": 10}}
LEASE_S = 5
ROUND_TRIP_S = 0.1  # between Muster and the server, so that a kill can land between a gang's binds
KILL_EVERY_S = 45
PATIENCE_S = 120
THEIRS = "default-scheduler"
MUSTER_ACCOUNT = "system:serviceaccount:kube-system:muster"


def placed(pool, scheduler="muster", urgent=False):
    options = {"nodeSelector": {"pool": pool}, "schedulerName": scheduler}
    return options | ({"priorityClassName": "urgent"} if urgent else {})


class Soak:
    """Each `..._round` is one part of the load, which a thread repeats. Every pod has a name of its own."""

    def __init__(self, kube, copies, duration_s, seed):
        self.kube, self.copies, self.seed = kube, copies, seed
        self.ends_s = time.monotonic() + duration_s
        self.restart_at_s = self.ends_s - duration_s / 2
        self.kill_every_s = min(KILL_EVERY_S, duration_s / 4)
        self.kill_at_s = time.monotonic() + self.kill_every_s / 2
        self.stopped = threading.Event()
        self.done = Counter()
        self.their_pods = {}  # by name: the user agent or account that may evict it, or None

    def until(self, what, check, pause_s=0.3):
        """Outlasts the server's restart."""
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            with suppress(OSError, http.client.HTTPException, AssertionError):
                if result := check():
                    return result
            if self.stopped.wait(pause_s) or time.monotonic() > deadline_s:
                raise TimeoutError(f"waited in vain for {what}")

    def create(self, manifests, evictor=None):
        for manifest in manifests:
            name, path = manifest["metadata"]["name"], PODS if manifest["kind"] == "Pod" else GROUPS
            if manifest["spec"].get("schedulerName") == THEIRS:
                self.their_pods[name] = evictor
            self.send("POST", path, manifest)

    def send(self, method, path, body=None):
        """A repeat finds the object there already, or gone."""
        self.until(
            f"{method} {path}", lambda: self.kube.rest.call(method, path, body).code in (200, 201, 404, 409)
        )

    def start(self, name, manifests, evictor=None):
        self.create(manifests, evictor)
        self.wait_bound(name, sum(manifest["kind"] == "Pod" for manifest in manifests))

    def wait_bound(self, name, size):
        self.until(f"{size} pods of {name} to be bound", lambda: len(self.kube.bound(f"{name}-")) == size)

    def remove(self, *names):
        for name in names:
            left = self.until("a list", lambda name=name: [self.kube.pods(f"{name}-")])[0]
            for member in left:
                self.send("DELETE", f"{PODS}/{member}")
            self.send("DELETE", f"{GROUPS}/{name}")

    def muster_round(self, number, dice):
        """A gang starts, and an urgent one that does not fit beside it preempts."""
        low, high, room = f"low{number}", f"high{number}", 2 * POOLS["muster"]
        low_size, dialects = dice.randint(6, room), dice.sample(["kueue", "coscheduling"], 2)
        high_size = dice.randint(max(2, room - low_size + 1), room)
        for name, size, dialect in ((low, low_size, dialects[0]), (high, high_size, dialects[1])):
            victim = self.active_copy() if time.monotonic() > self.kill_at_s and dice.random() < 0.5 else None
            self.create(gang(dialect, name, size, **placed("muster", urgent=name == high)))
            if victim:
                self.kill(victim, name, size)
            self.wait_bound(name, size)
            self.done["gangs bound"] += 1
            self.stopped.wait(1)
        self.remove(high, low)

    def shared_round(self, number, dice):
        """kube-scheduler fills the nodes, and Muster's gang evicts some of its pods."""
        filler, urgent, room = f"filler{number}", f"urgent{number}", 2 * POOLS["shared"]
        self.start(filler, gang("kueue", filler, room, **placed("shared", THEIRS)), MUSTER_ACCOUNT)
        size = dice.randint(2, room - 1)
        self.start(urgent, gang("kueue", urgent, size, **placed("shared", urgent=True)))
        self.done["gangs bound"] += 1
        self.stopped.wait(3)
        self.remove(urgent, filler)

    def kube_round(self, number, dice):
        """kube-scheduler preempts for a pod of its own."""
        plain, rush = f"plain{number}", f"rush{number}"
        pods = [pod(f"{plain}-{index}", **placed("kube", THEIRS)) for index in range(2 * POOLS["kube"])]
        self.start(plain, pods, "kube-scheduler")
        self.start(rush, [pod(f"{rush}-0", **placed("kube", THEIRS, urgent=True))])
        self.stopped.wait(3)
        self.remove(rush, plain)

    def active_copy(self):
        return self.until("an active copy", lambda: next(filter(Command.is_active, self.copies), None))

    def kill(self, copy, name, size):
        self.until(f"the first bind of {name}", lambda: self.kube.bound(f"{name}-"), 0.01)
        copy.stop()
        self.stopped.wait(2 * ROUND_TRIP_S)  # for what it had sent to land
        bound = self.until("a list", lambda: [self.kube.bound(f"{name}-")])[0]
        self.done["kills of the active copy"] += 1
        self.done["kills that left a gang partly bound"] += len(bound) < size
        self.kill_at_s = time.monotonic() + self.kill_every_s
        copy.start()

    def restart_server(self):
        if not self.stopped.wait(self.restart_at_s - time.monotonic()):
            self.kube.server.restart_apiserver()
            self.done["restarts of the server"] += 1

    def repeat(self, one_round):
        dice = random.Random(f"{self.seed} {one_round.__name__}")
        for number in itertools.takewhile(lambda _: time.monotonic() < self.ends_s, itertools.count()):
            one_round(number, dice)

    async def run(self):
        # Another scheduler's gang below its minimum, whose manifests were copied from a gang of Muster's.
        strays = gang(
            "kueue", "stray", 3, gpus=0, nodeName="shared-0", **placed("shared", THEIRS, urgent=True)
        )
        for stray in strays:
            stray["metadata"]["annotations"] = stray["metadata"]["annotations"] | {BINDING: "partial@1"}
        self.create(strays[:2])
        lanes = (self.muster_round, self.shared_round, self.kube_round)
        try:
            await asyncio.gather(
                asyncio.to_thread(self.restart_server),
                *(asyncio.to_thread(self.repeat, one) for one in lanes),
            )
        finally:
            self.stopped.set()


def judge_audit_log(entries, their_pods):
    """Returns who evicted how many of kube-scheduler's pods, and every write to them that was not allowed."""
    marked, deleted, wrong = set(), set(), []
    for entry in entries:
        target, account = entry.get("objectRef", {}), entry["user"].get("username")
        who = "kube-scheduler" if entry.get("userAgent", "").startswith("kube-scheduler") else account
        name = target.get("name")
        if (
            who == "admin"
            or entry["verb"] in READS
            or target.get("resource") != "pods"
            or name not in their_pods
        ):
            continue
        if entry["verb"] == "delete" or target.get("subresource") == "eviction":
            deleted.add((who, name))
        elif "PreemptionByScheduler" in json.dumps(entry.get("requestObject")):
            marked.add((who, name))
        elif who == MUSTER_ACCOUNT and ("requestObject" in entry or target.get("subresource") != "status"):
            wrong.append(
                f"Muster wrote to {name}, which is not its own: {entry['verb']} {entry['requestURI']}"
            )
    for who, name in sorted(deleted):
        if (who, name) not in marked or their_pods[name] != who:
            wrong.append(f"{who} deleted {name}, which was not its victim")
    return Counter(who for who, _ in deleted), wrong


async def soak(directory, duration_s, seed):
    """Returns the figures, and what went wrong."""
    config, history = directory / "cluster.yaml", directory / "history.jsonl.gz"
    config.write_text(json.dumps(SETTINGS))
    with Audited.started(directory) as kube, ExitStack() as running:
        kube.create(priority_class("urgent", 100))
        kube.create(
            *(node(f"{pool}-{n}", 2, labels={"pool": pool}) for pool in POOLS for n in range(POOLS[pool]))
        )
        options = ["--config", config, "--kubeconfig"]
        recorder = Command("record", directory, "record", history, *options, kube.reader_kubeconfig)
        running.enter_context(recorder).wait_for("recording to")
        running.enter_context(kube_scheduler(directory, kube.server.kubeconfig, json_client=False))
        async with distant(kube.server.url, ROUND_TRIP_S) as url:
            kube.kubeconfig.write_text(kube.kubeconfig.read_text().replace(kube.server.url, url))
            arguments = ["schedule", f"--lease-duration={LEASE_S}", *options, kube.kubeconfig]
            copies = [running.enter_context(Command(f"muster-{n}", directory, *arguments)) for n in range(2)]
            load = Soak(kube, copies, duration_s, seed)
            await load.run()
            for command in (*copies, recorder):
                await asyncio.to_thread(command.wait_for, "recording to|/readyz are at")
                await asyncio.to_thread(command.finish)
        evicted, wrong = judge_audit_log(kube.audited(), load.their_pods)
    verdict = check(load_history(history))
    figures = dict(load.done) | {
        "pods of kube-scheduler's": len(load.their_pods),
        "of them, evicted by Muster": evicted[MUSTER_ACCOUNT],
        "of them, evicted by kube-scheduler": evicted["kube-scheduler"],
    }
    figures |= {f"in the history: {what}": count for what, count in verdict.counts.items() if count}
    needed = ("kills of the active copy", "restarts of the server", "of them, evicted by Muster")
    wrong += [f"the run was too short: it has no {what}" for what in needed if not figures.get(what)]
    return figures, [*wrong, *map(str, verdict.violations)]


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--for", dest="duration_s", metavar="TIME", type=parse_duration, default="10m")
    parser.add_argument("--seed", type=int, default=0, help="of the gangs' sizes")
    arguments = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="muster-soak-"))
    print(f"The logs and the history are in {directory}", flush=True)
    figures, wrong = asyncio.run(soak(directory, arguments.duration_s, arguments.seed))
    print("\n".join(f"{count:8,}  {what}" for what, count in figures.items()))
    print(
        "\n".join(wrong) or "No invariant is broken, and kube-scheduler's pods were deleted only as victims."
    )
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
