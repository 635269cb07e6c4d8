"""A plugin for each extension point, written against the released docs/plugins.md and nothing else.

Each call is reported on standard error. scenario.yaml gives each plugin pods of its own to act on.
"""

import asyncio
import json
import sys

from muster.plugins import (
    Bind,
    Filter,
    Permit,
    PlacementGenerate,
    PlacementScore,
    PostFilter,
    PreEnqueue,
    PreFilter,
    QueueSort,
    Reads,
    Rejection,
    Reserve,
    Score,
    Wake,
)


def report(method, **seen):
    print("called", json.dumps({"method": method, **seen}), file=sys.stderr)


class Gate(PreEnqueue):
    name = "Gate"

    def __init__(self, args):
        if "annotation" not in args:
            raise ValueError("annotation is required")
        self.annotation = args["annotation"]

    def pre_enqueue(self, pod):
        report(
            "pre_enqueue",
            key=pod.key,
            name=pod.name,
            uid=pod.uid,
            labels=dict(pod.labels),
            annotations=dict(pod.annotations),
            node=pod.node,
            containers=pod.manifest()["spec"]["containers"],
        )
        return pod.annotations.get(self.annotation)


class SmallestFirst(QueueSort):
    name = "SmallestFirst"

    def sort_key(self, entry):
        report("sort_key", pods=entry.pods, priority=entry.priority, running=entry.running)
        return entry.pods, -entry.priority, not entry.running, entry.age


class Ban(PreFilter):
    name = "Ban"
    reads = Reads.CLUSTER
    wake_on = Wake.ANYTHING

    def pre_filter(self, pod, snapshot):
        report("pre_filter")
        return "the pod is banned" if pod.name.startswith("banned") else None


class NotHot(Filter):
    name = "NotHot"
    reads = Reads.NODES
    wake_on = Wake.ROOM

    def filter(self, pod, nodes):
        report("filter")
        yield Rejection(nodes.map_label("muster/pool", lambda pool: pool == "hot"), "node(s) were too hot")


class SpareSeat(Filter):
    name = "SpareSeat"
    reads = Reads.ROOM
    wake_on = Wake.ROOM

    def filter(self, pod, nodes):
        free = nodes.allocatable("example.com/seat") - nodes.requested("example.com/seat")
        return [Rejection(free == 1, "node(s) kept their last seat", resolvable=True)]


class Cheapest(Score):
    name = "Cheapest"

    def score(self, pod, nodes):
        report("score")
        return nodes.map_label("example.com/price", lambda price: int(price or 0))

    def normalize(self, scores):
        report("normalize")
        return 100 - 100 * scores // max(int(scores.max()), 1)


class NeverEvict(PostFilter):
    name = "NeverEvict"

    def post_filter(self, unit, placer, gone_by_s):
        report("post_filter")
        return "nobody is evicted here"


class Licence(Reserve):
    name = "Licence"

    def reserve(self, pod, node):
        report("reserve", name=pod.name, node=node)
        return "no licence is left" if pod.name.startswith("unlicensed") else None

    def unreserve(self, pod, node):
        report("unreserve", name=pod.name, node=node)


class Approval(Permit):
    name = "Approval"

    async def permit(self, pod, node):
        report("permit", name=pod.name, node=node)
        if pod.name.startswith("unapproved"):
            await asyncio.sleep(1)
            return "nobody approved"
        return None


class SlowBinder(Bind):
    name = "SlowBinder"

    async def bind(self, plan, commit):
        report("bind")
        await asyncio.sleep(0.5)
        return await commit(plan)


class NoTrios(PlacementGenerate):
    name = "NoTrios"

    def placements(self, unit, rows, wanted, placer):
        report("placements", wanted=wanted)
        if wanted != 3:
            yield rows


class Roomiest(PlacementScore):
    name = "Roomiest"

    def score_placements(self, candidates):
        capacity = candidates.capacity
        report("score_placements", domains=len(candidates.codes), wanted=candidates.wanted)
        return 100 * capacity // capacity.max()
