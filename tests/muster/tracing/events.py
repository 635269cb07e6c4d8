"""Reads a trace file by the rules of Chrome's trace event format, and asserts that it keeps them."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(eq=False)
class Slice:
    process: str
    kind: str
    name: str
    start: int
    end: int
    args: dict
    causes: list = field(default_factory=list)

    @property
    def gang(self):
        return self.args.get("gang")

    def story(self):
        """The kinds of the spans that arrows lead here from, oldest first."""
        return [*(self.causes[0].story() if self.causes else []), self.kind]


def read_trace(path):
    events = json.loads(path.read_text())["traceEvents"]
    assert {event["ph"] for event in events} <= {"M", "X", "i", "s", "f"}
    processes = {one["pid"]: one["args"]["name"] for one in events if one["name"] == "process_name"}
    threads = {one["tid"]: one["pid"] for one in events if one["name"] == "thread_name"}
    on_thread, ends = defaultdict(list), defaultdict(dict)
    for event in events:
        if event["ph"] == "X":
            start, end = event["ts"], event["ts"] + event["dur"]
            assert 0 <= start < end and threads[event["tid"]] == event["pid"], event
            found = Slice(
                processes[event["pid"]], event["cat"], event["name"], start, end, event.get("args", {})
            )
            on_thread[event["tid"]].append(found)
        elif event["ph"] in "sf":
            assert event["ph"] not in ends[event["id"]] and (event["ph"] == "s" or event["bp"] == "e")
            (enclosing,) = [one for one in on_thread[event["tid"]] if one.start <= event["ts"] < one.end]
            ends[event["id"]][event["ph"]] = enclosing, event
    for slices in on_thread.values():
        assert all(one.end <= other.start for one, other in pairwise(slices)), "spans of one thread overlap"
    for arrow in ends.values():
        (cause, tail), (effect, head) = arrow["s"], arrow["f"]
        assert (tail["name"], tail["cat"]) == (head["name"], head["cat"]) and tail["ts"] < head["ts"]
        assert cause.gang == effect.gang
        effect.causes.append(cause)
    return sorted((one for slices in on_thread.values() for one in slices), key=lambda one: one.start)


def pick(slices, kind, gang=None):
    return [one for one in slices if one.kind == kind and gang in (None, one.gang)]
