"""What the checker found, and the stories that explain it."""

from collections import Counter, OrderedDict
from dataclasses import asdict, dataclass, field
from typing import Any

from muster.checker.history import Write

INVARIANTS = {
    "ordered-log": "versions only grow, and each write follows from the object's last one",
    "acknowledged-writes": "no acknowledged write is lost",
    "bound-once": "a pod is bound at most once, and only while it may be scheduled",
    "fencing": "a scheduler commits nothing for a unit that has been given to another",
    "room": "no bind overcommits a node",
    "host-ports": "no two pods on a node use the same host port",
    "node-rules": "a pod's node exists, matches its selector and affinity, and has no untolerated taint",
    "anti-affinity": "required anti-affinity holds in both directions",
    "pod-affinity": "required pod affinity held in a state that the scheduler could have seen",
    "spreading": "required spreading held in a state that the scheduler could have seen",
    "whole-gang": "an atomic bind leaves every gang that it touches at or above its minimum",
    "partial-gang": "a gang that is bound pod by pod is completed or rolled back in time",
    "topology": "the members of a group share one domain of its required topology",
    "slices": "each slice of a group lies in one domain",
    "victim-priority": "victims have a lower priority than a preemptor that may preempt",
    "useful-eviction": "evictions come with a plan that fitted",
    "whole-disruption": "a queued gang or an `all` group is evicted whole, and released if it stays broken",
    "needless-victim": "no victim could have stayed with the preemptor's placement still valid",
    "victim-budgets": "victims break no disruption budget if others would have done",
    "lowest-victims": "no victim has a higher priority than was needed",
    "held-room": "no nomination or reservation outlives its owner, its use or its time",
    "needless-hold": "what holds room does not go on holding it while it fits",
    "nominated-room": "no equal or lower priority takes nominated room",
    "lapsed-nomination": "a nomination is not given up to others while a victim is within its grace period",
    "reserved-room": "nothing that would delay its holder takes reserved room",
    "priority-order": "no lower priority takes the room of a higher one that was waiting and fitted",
    "minimums-first": "no member beyond its gang's minimum takes the room of a waiting minimum",
    "fifo-order": "in fifo order nothing passes an entry that waits",
    "preferred-topology": "a gang is not spread wider than it prefers if a narrower domain had room",
    "quota-limit": "no bind exceeds a queue's or a cohort's limit, or is charged elsewhere",
    "quota-victim": "a queue evicts only what its policies allow, and nobody who is within quota",
    "quota-in-vain": "evictions free enough quota for their preemptor, and nobody else takes it",
    "quota-livelock": "no queues evict each other again and again while nothing else changes",
    "quota-progress": "what has quota and room, or can reclaim them, does not stay waiting",
    "device-once": "no device is given twice, or beyond its capacity or its counters",
    "device-fit": "a bound pod's claims hold the devices that they ask for, within its node's reach",
    "device-leak": "a claim gives its devices back once its pods have ended",
    "device-hoarding": "no device stays with a gang that did not start",
    "device-progress": "what has devices and room, or can evict for them, does not stay waiting",
    "eviction-budget": "the eviction API breaks no disruption budget",
    "silent-nodes": "nothing is evicted for its node's silence while every node is silent",
    "pool-maximum": "the autoscaler takes no pool above its maximum",
    "busy-node": "the autoscaler removes no node that a pod works on",
    "replicas": "a workload keeps no more pods than it asks for, and one for each ordinal",
    "job-index": "a Job runs no index twice at once",
    "group-phase": "a coscheduling PodGroup does not stay Finished while one of its pods waits",
    "volume-once": "no volume is given to two claims, and no ReadWriteOncePod claim to two pods",
    "volume-reach": "each claim of a bound pod has a volume that the pod's node can use",
    "attach-limit": "no bind gives a node more volumes of a driver than its CSINode allows",
    "volumes-whole": "a plan takes storage for a whole gang, or for none of it",
    "volume-leak": "in the end no volume or ephemeral claim is left over, and no binding half done",
    "volume-progress": "what has both room and storage does not stay waiting",
    "no-livelock": "nothing evicts or is rolled back again and again while nothing else changes",
    "progress": "what fits does not stay waiting",
    "at-rest": "in the end every component is up, nothing is assumed or leased, and caches equal the API",
}
MAX_VIOLATIONS_EACH = 10
_STORY_LINES = 8
_STORY_OBJECTS = 6
_REMEMBERED_DELETIONS = 20_000

Subject = tuple[str, str]  # resource and key


@dataclass(frozen=True)
class Violation:
    invariant: str
    message: str
    version: int  # of the last write before it showed
    time: float  # seconds since the first write
    story: list[str]

    @property
    def headline(self) -> str:
        return f"{self.invariant}: {self.message} (version {self.version}, at {self.time:.3f}s)"

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"  {line}" for line in self.story)])


@dataclass
class Verdict:
    violations: list[Violation] = field(default_factory=list)  # the first few of each invariant
    broken: Counter[str] = field(default_factory=Counter)  # all of them, by invariant
    counts: Counter[str] = field(default_factory=Counter)  # what the history exercised
    notes: list[str] = field(default_factory=list)  # what could not be judged, and why

    @property
    def ok(self) -> bool:
        return not self.violations

    def to_plain(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "violations": [asdict(violation) for violation in self.violations],
            "broken": dict(self.broken),
            "counts": dict(sorted(self.counts.items())),
            "notes": self.notes,
        }


class Reporter:
    """Keeps the last few events of each object, and turns a finding into a Violation."""

    def __init__(self) -> None:
        self.verdict = Verdict()
        self.counts = self.verdict.counts
        self.version = 0
        self.now_s = 0.0
        self.start_s: float | None = None
        self._events: dict[Subject, list[tuple[int, float, str, str]]] = {}
        self._deleted: OrderedDict[Subject, None] = OrderedDict()

    def record(self, write: Write, what: str) -> None:
        subject = (write.resource, write.key)
        events = self._events.setdefault(subject, [])
        events.append((write.version, write.time, write.writer, what))
        if len(events) > _STORY_LINES:
            del events[1]  # The first event stays: it says where the object came from.
        if write.deleted:
            self._deleted[subject] = None
            if len(self._deleted) > _REMEMBERED_DELETIONS:
                del self._events[self._deleted.popitem(last=False)[0]]
        elif write.verb == "create":
            self._deleted.pop(subject, None)

    def note(self, text: str) -> None:
        if text not in self.verdict.notes:
            self.verdict.notes.append(text)

    def violation(self, invariant: str, message: str, *subjects: Subject) -> None:
        assert invariant in INVARIANTS
        self.verdict.broken[invariant] += 1
        if self.verdict.broken[invariant] > MAX_VIOLATIONS_EACH:
            return
        start_s = self.now_s if self.start_s is None else self.start_s
        events = sorted(
            (*event, f"{resource.partition('.')[0].removesuffix('s')} {key}")
            for resource, key in list(dict.fromkeys(subjects))[:_STORY_OBJECTS]
            for event in self._events.get((resource, key), ())
        )
        story = [
            f"{time - start_s:9.3f}s  v{version}  {name}: {what} [{writer}]"
            for version, time, writer, what, name in events
        ]
        self.verdict.violations.append(
            Violation(invariant, message, self.version, self.now_s - start_s, story)
        )
