"""The bugs that `make mutants` plants: each a name, a file, a text that it has once, and what replaces that.

Add one with each new guarantee. If no seed catches it, improve the generator or the checker, and keep it.
"""

from tests.mutants.devices import DEVICES
from tests.mutants.mutant import Mutant
from tests.mutants.quota import QUOTA
from tests.mutants.volumes import VOLUMES

QUEUE = [
    Mutant(
        "the queue's order is reversed",
        "scheduler/plugins/queue_orders.py",
        "(-entry.priority, entry.extra, not entry.running, *entry.age)",
        "(entry.priority, entry.extra, not entry.running, *entry.age)",
    ),
    Mutant(
        "a lower priority passes a woken entry that is backing off",
        "scheduler/queue/line.py",
        "woken.order < entry.order and _outranks(woken, entry)",
        "False",
    ),
    Mutant(
        "a node that a pod has left is looked up by its old room",
        "scheduler/cache/snapshot.py",
        "fingerprints[row] -= fingerprint",
        "pass",
    ),
    Mutant(
        "a gang's extras do not wait for others' minimums",
        "scheduler/queue/line.py",
        "if entry.has_extras and",
        "if False and",
    ),
    Mutant(
        "under fifo a later job passes a waiting one",
        "scheduler/queue/line.py",
        "_IN_LINE = (ACTIVE, BACKOFF, UNSCHEDULABLE)",
        "_IN_LINE = (ACTIVE, BACKOFF)",
    ),
    Mutant(
        "freed room wakes nobody",
        "scheduler/queue/hints.py",
        "if wake_on & Wake.ROOM:",
        "if wake_on & Wake.ROOM and events.nodes_changed:",
    ),
    Mutant(
        "a shortage lasts until there is room to spare",
        "scheduler/queue/shortages.py",
        "(slots >= pods)",
        "(slots > pods)",
    ),
    Mutant(
        "events during an attempt are lost",
        "scheduler/queue/core.py",
        "self._in_flight.add(events)",
        "pass",
    ),
    Mutant(
        "a forgotten assumption wakes nobody",
        "scheduler/queue_client.py",
        "self._room_freed = True",
        "pass",
    ),
    Mutant(
        "an event wakes only the first of equal entries",
        "scheduler/queue/states.py",
        'self.wake(equals, "EquivalentEntryLeft", now_s)',
        "pass",
    ),
    Mutant(
        "a partial gang is not rolled back",
        "scheduler/queue/watchdog.py",
        "unsettled = len(self._unsettled(key)) if short else 0",
        "unsettled = 0",
    ),
    Mutant(
        "another scheduler's group is released",
        "scheduler/queue/watchdog.py",
        "if any(pod.shape.scheduler_name not in self._scheduler_names for pod in pods):",
        "if False:",
    ),
    Mutant(
        "a broken group is not released",
        "scheduler/queue/watchdog.py",
        "broken = short and lost and bool(state.disruption_group(key))",
        "broken = False",
    ),
    Mutant(
        "the queue lets no nomination expire",
        "scheduler/queue/observer.py",
        "self._cleanup.nomination_changed(key, pod)",
        "pass",
    ),
]

CYCLE = [
    Mutant(
        "an earlier wave counts toward the next",
        "muster_core/model/waves.py",
        "starting = bool(succeeded) and",
        "starting = False and",
    ),
    Mutant(
        "a role's topology is lost",
        "scheduler/framework/unit.py",
        "if slices or part.parts or part.role.has_topology:",
        "if slices or part.parts:",
    ),
    Mutant(
        "a single kind of taint is ignored",
        "scheduler/plugins/taint_toleration.py",
        "len(_taint_sets(snapshot).names) > 1",
        "len(_taint_sets(snapshot).names) > 2",
    ),
    Mutant(
        "pod affinity is ignored",
        "scheduler/plugins/inter_pod_affinity.py",
        "own = pod.shape.affinity or pod.shape.anti_affinity",
        "own = pod.shape.anti_affinity",
    ),
    Mutant(
        "spreading is ignored",
        "scheduler/plugins/pod_topology_spread.py",
        "return bool(self._constraints(pod, snapshot, required=True))",
        "return False",
    ),
    Mutant(
        "racks are told apart by name alone",
        "scheduler/cache/topology.py",
        "wider = keys[: keys.index(key)] if key in keys else ()",
        "wider = []",
    ),
    Mutant(
        "a preferred topology is ignored",
        "scheduler/plugins/topology_placement.py",
        "return bool(unit.required_topology or unit.preferred_topology)",
        "return bool(unit.required_topology)",
    ),
    Mutant(
        "an equal priority takes nominated room",
        "scheduler/cache/nominator.py",
        "self.priority <= nomination.priority",
        "self.priority < nomination.priority",
    ),
    Mutant(
        "a refused plan stays assumed",
        "scheduler/binding/binding_cycle.py",
        "forget(outcome, self._cache)\n        self._room_freed()",
        "self._room_freed()",
    ),
]

PREEMPTION = [
    Mutant(
        "a pod evicts every lower priority on its node",
        "scheduler/preemption/for_pod.py",
        "if min(left) >= 0:",
        "if False:",
    ),
    Mutant(
        "no victim is reprieved",
        "scheduler/preemption/reprieve.py",
        "if not all(map(slack.admits, placed)):",
        "if True:",
    ),
    Mutant(
        "victims are chosen without regard to budgets",
        "scheduler/preemption/victims.py",
        "if self._state.budgets else None",
        "if False else None",
    ),
    Mutant(
        "the highest priorities are evicted first",
        "scheduler/preemption/victims.py",
        "return -victim.priority, -victim.standing",
        "return victim.priority, -victim.standing",
    ),
    Mutant(
        "preemptionPolicy Never is ignored for a lone pod",
        "scheduler/plugins/default_preemption.py",
        "self._known) if unit.may_preempt else _NEVER",
        "self._known)",
    ),
    Mutant(
        "disruption modes are ignored",
        "muster_core/model/state.py",
        "if item.disrupt_all",
        "if False",
    ),
    Mutant(
        "a preemptor keeps its nomination although it fits elsewhere",
        "scheduler/cycle/cycle.py",
        "has_evicted=True))\n        if outcome := self._place(unit, None, minimal):",
        "has_evicted=True))\n        if outcome := None:",
    ),
    Mutant(
        "a nomination lapses within a victim's grace period",
        "scheduler/cache/nominator.py",
        "max(reason.since_s + timeout_s, victims_gone_by_s + STUCK_AFTER_S)",
        "reason.since_s + timeout_s",
    ),
    Mutant(
        "a nomination that has become unusable is kept",
        "scheduler/cycle/cycle.py",
        "victims = self._awaited_victims(unit, rows)",
        "victims = self._awaited_victims(unit, rows) or []",
    ),
]

RESERVATIONS = [
    Mutant(
        "a reservation's plan is kept although a pod has left early",
        "scheduler/reservation/forecast.py",
        "np.count_nonzero(changed & (self.rows >= 0) & (self.at_s > now_s))",
        "False",
    ),
    Mutant(
        "backfill may end after the holder's expected start",
        "scheduler/cache/nominator.py",
        " and self.ends_at_s <= reason.expected_start_s",
        "",
    ),
    Mutant(
        "a reservation counts on pods that never end",
        "scheduler/reservation/forecast.py",
        '~pods["may_end"] | (give_up_at_s <= now_s)',
        "give_up_at_s <= now_s",
    ),
    Mutant(
        "reserved room is lent to pods that a budget covers",
        "scheduler/cycle/cycle.py",
        " and not any(map(budgets.covering, representatives(unit.pods)))",
        "",
    ),
]

COMMIT = [
    Mutant(
        "dead schedulers are not fenced",
        "apiserver_stub/commit/committer.py",
        "self.fenced.check(session)",
        "pass",
    ),
    Mutant(
        "room is not rechecked",
        "muster_core/commit/recheck.py",
        "if total > allocatable.get(resource, 0):",
        "if amount > allocatable.get(resource, 0):",
    ),
    Mutant(
        "ports are rechecked only within the plan",
        "muster_core/commit/recheck.py",
        "[*bound.values(), *_on_their_way(node, cluster)]",
        "_on_their_way(node, cluster)",
    ),
    Mutant(
        "a changed node is not noticed",
        "muster_core/commit/recheck.py",
        "if index.node_changed_at.get(node, version + 1) > version:",
        "if node not in index.node_changed_at:",
    ),
    Mutant(
        "a pod that was made again is taken for the old one",
        "muster_core/commit/recheck.py",
        "if pod is None or pod.uid != uids[len(pods)]:",
        "if pod is None:",
    ),
    Mutant(
        "rivals' pod rules are not rechecked",
        "muster_core/commit/recheck.py",
        "and shares_a_pod_rule(pod, rivals):",
        "and False:",
    ),
    Mutant(
        "a gang's minimum is not rechecked",
        "muster_core/commit/recheck.py",
        'if (plan.whole or plan.binding == "whole") and',
        'if plan.binding == "whole" and',
    ),
    Mutant(
        "a plan does not fall with one that it counted on",
        "muster_core/commit/recheck.py",
        "if after_refusal and plan.dependent:",
        "if False:",
    ),
    Mutant(
        "writes are acknowledged before they are on disk",
        "apiserver_stub/storage/store.py",
        "waiters = self._waiters if self._has_news() else self._writing",
        "waiters = None",
    ),
]

CONTROLLERS = [
    Mutant(
        "the eviction API ignores budgets",
        "apiserver_stub/registry/registry.py",
        ".disruptions_allowed == 0",
        ".disruptions_allowed < 0",
    ),
    Mutant(
        "a Job runs one index twice at once",
        "muster/controllers/job.py",
        "taken, room = set(map(index_of.get, kept)), wanted - len(kept)",
        "kept = tally.active[:wanted]\n        taken, room = set(), wanted - len(kept)",
    ),
    Mutant(
        "a workload that is scaled down keeps its last pod",
        "muster/controllers/workloads/syncers.py",
        "return 0 <= self._rank(slot) < self._role.count",
        "return 0 <= self._rank(slot) <= self._role.count",
    ),
    Mutant(
        "pods are evicted while every node is silent",
        "muster/controllers/eviction_pace.py",
        "if any(zone.not_ready for zone in zones) and not any(zone.ready for zone in zones):",
        "if False:",
    ),
    Mutant(
        "a coscheduling group is Finished while a pod waits",
        "muster/controllers/group_status.py",
        '>= minimum and all(pod.finished for pod in pods):\n        return "Finished"',
        '>= minimum and not phases["Running"]:\n        return "Finished"',
    ),
    Mutant(
        "the autoscaler does not count starting nodes toward the maximum",
        "muster/autoscaler/offers.py",
        "max - len(nodes)",
        'max - sum(node["status"]["allocatable"]["pods"] != "0" for node in nodes)',
    ),
    Mutant(
        "the autoscaler removes an idle node without tainting it first",
        "muster/autoscaler/controller.py",
        "marks.remove(node) if is_tainted else",
        "marks.remove(node) if True else",
    ),
    Mutant(
        "taints evict before their toleration has run out",
        "muster/controllers/taint_eviction.py",
        "since_s + toleration.seconds",
        "since_s",
    ),
]

MUTANTS = [*QUEUE, *CYCLE, *PREEMPTION, *RESERVATIONS, *COMMIT, *CONTROLLERS, *QUOTA, *VOLUMES, *DEVICES]
