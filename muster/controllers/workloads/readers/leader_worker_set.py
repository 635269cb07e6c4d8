"""LeaderWorkerSet: replicas of a leader with its workers. Each is a gang, and is replaced as a whole."""

from collections.abc import Mapping
from functools import partial

from muster.controllers.workloads.gang import Gang
from muster.controllers.workloads.plan import Child, Plan, Reader, Role, Workload
from muster.controllers.workloads.readers.stateful_set import claims_for, give_identity
from muster.controllers.workloads.roster import LIVE, STATES, State
from muster.controllers.workloads.status import condition
from muster.controllers.workloads.templates import alone_in_domain, name_hash, revisions_of, share_of
from muster_core.model import resources
from muster_core.model.dialects.kueue import KUEUE_REQUIRED
from muster_core.model.resources import Manifest

_LABEL = "leaderworkerset.sigs.k8s.io/"


class _Replica:
    def __init__(self, workload: Workload, index: int, revisions: tuple[str, ...]) -> None:
        self.index = index
        self._rosters = workload.pods(f"{index}/leader"), workload.pods(f"{index}/worker")
        self.has_running_leader = self._rosters[0].count("running") > 0
        self.has_workers = self._rosters[1].count(*STATES) > 0
        self.is_updated = sum(pods.updated(revisions) for pods in self._rosters) == self.count(*LIVE)
        self.size: int = workload.spec["leaderWorkerTemplate"]["size"]
        self.is_ready = self.count("running") >= self.size

    def count(self, *states: State) -> int:
        return sum(pods.count(*states) for pods in self._rosters)

    def has_lost_a_pod(self, starts_with_leader: bool) -> bool:
        """All of a gang exists before any of it is bound, so one that is bound and short has lost some."""
        if self.count("terminating", "failed", "succeeded"):
            return True
        gang = self._rosters[1:] if starts_with_leader else self._rosters
        return any(pods.count("starting", "running") for pods in gang) and self.count(*LIVE) < self.size


class LeaderWorkerSet(Reader):
    resource = resources.LEADER_WORKER_SETS
    owns = (resources.VOLCANO_GROUPS, resources.STATEFUL_SETS)
    role_label = ""

    def role_of(self, labels: Mapping[str, str]) -> str:
        role = "leader" if labels.get(_LABEL + "worker-index") == "0" else "worker"
        return f"{labels.get(_LABEL + 'group-index')}/{role}"

    def plan(self, workload: Workload) -> Plan:
        if workload.children[resources.STATEFUL_SETS]:
            return workload.unchanged()  # It came from another cluster, with the sets that keep its pods.
        spec, given = workload.spec, workload.spec["leaderWorkerTemplate"]
        revisions, remembered = revisions_of(workload, given)
        replicas = [_Replica(workload, index, revisions) for index in range(spec["replicas"])]
        ready = sum(replica.is_ready for replica in replicas)
        limits = spec["rolloutStrategy"]["rollingUpdateConfiguration"]
        at_once = max(1, share_of(limits["maxUnavailable"], len(replicas), round_up=False))
        rolls, waits = at_once - (len(replicas) - ready), spec["startupPolicy"] == "LeaderReady"
        restarts = given["restartPolicy"].startswith("RecreateGroup")
        roles: list[Role] = []
        groups: list[Child] = []
        for replica in reversed(replicas):
            is_due = not replica.is_updated and replica.index >= limits["partition"]
            if is_due and (rolls > 0 or not replica.is_ready):
                rolls -= replica.is_ready
            elif not (restarts and replica.is_updated and replica.has_lost_a_pod(waits)):
                gang = Gang(workload, str(replica.index))
                roles += _roles(workload, replica, gang, revisions)
                groups += gang.children(annotations=_domain(workload))
        updated = sum(replica.is_updated and replica.count(*LIVE) > 0 for replica in replicas)
        is_available = ready == updated == len(replicas)
        status = {
            "observedGeneration": workload.metadata["generation"],
            "replicas": sum(replica.count(*STATES) > 0 for replica in replicas),
            "readyReplicas": ready or None,
            "updatedReplicas": updated or None,
            "hpaPodSelector": f"{_LABEL}name={workload.name},{_LABEL}worker-index=0",
            "conditions": [
                condition("Progressing", not is_available, "GroupsProgressing", "Replicas are progressing"),
                condition("Available", is_available, "AllGroupsReady", "All replicas are ready"),
            ],
        }
        return Plan(roles[::-1], groups[::-1], status | remembered)


def _domain(workload: Workload) -> dict[str, str]:
    topology = workload.annotations.get(_LABEL + "exclusive-topology")
    return {KUEUE_REQUIRED: topology} if topology else {}


def _roles(workload: Workload, replica: _Replica, gang: Gang, revisions: tuple[str, ...]) -> list[Role]:
    given, index = workload.spec["leaderWorkerTemplate"], replica.index
    waits = workload.spec["startupPolicy"] == "LeaderReady"
    complete = partial(_complete, workload, index, revisions[0])
    role = partial(Role, replaces_ended=True, complete=complete, revisions=revisions)
    leader = given.get("leaderTemplate") or given["workerTemplate"]
    roles = [
        role(
            f"{index}/leader",
            leader if waits else gang.join("leader", leader, 1),
            1,
            workload.name,
            first=index,
        )
    ]
    if replica.size > 1 and (not waits or replica.has_running_leader or replica.has_workers):
        template = gang.join("worker", given["workerTemplate"], replica.size - 1)
        roles.append(role(f"{index}/worker", template, replica.size - 1, f"{workload.name}-{index}", first=1))
    return roles


def _complete(workload: Workload, index: int, revision: str, pod: Manifest, ordinal: str) -> list[Manifest]:
    given, leader = workload.spec["leaderWorkerTemplate"], f"{workload.name}-{index}"
    is_leader, key = pod["metadata"]["name"] == leader, name_hash(workload, leader)
    labels = {
        "name": workload.name,
        "group-index": str(index),
        "worker-index": "0" if is_leader else ordinal,
        "group-key": key,
        "template-revision-hash": revision,
    }
    annotations = {"size": str(given["size"])} | ({} if is_leader else {"leader-name": leader})
    pod["metadata"]["labels"] |= {_LABEL + name: value for name, value in labels.items()}
    pod["metadata"]["annotations"] |= {_LABEL + name: value for name, value in annotations.items()}
    is_unique = workload.spec.get("networkConfig", {}).get("subdomainPolicy") == "UniquePerReplica"
    give_identity(pod, ordinal, leader if is_unique else workload.name)
    for topology in _domain(workload).values():
        pod["spec"] = alone_in_domain(pod, topology, _LABEL + "group-key", key)["spec"]
    return claims_for(pod, given.get("volumeClaimTemplates", []), {_LABEL + "name": workload.name})
