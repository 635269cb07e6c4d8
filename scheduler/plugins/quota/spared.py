"""The running pods that a workload under a queue may not evict by pod priority."""

import math
from functools import cached_property

from muster_core.model.quota.record import ADMISSION
from muster_core.model.quota.routes import Route
from muster_core.model.quota.specs import NEVER, NEWER_EQUAL, Usage
from muster_core.model.state import ClusterState


class Spared:
    """Holds the keys of two kinds of pod.

    Those under a queue, even one that has been deleted since, give way only by the queues' policies.

    Those that outrank a rival, which is a workload that could evict this one for quota, would take the
    rival's room. The rival would evict this workload, which would evict them again, and so on for ever.
    """

    def __init__(self, state: ClusterState, route: Route, priority: int, usage: Usage) -> None:
        self._state, self._route, self._priority, self._usage = state, route, priority, usage

    def __contains__(self, key: object) -> bool:
        pod = self._state.pods.get(str(key))
        if pod is None or key in self._state.quotas.ledger.holdings or ADMISSION in pod.annotations:
            return True
        return pod.shape.priority > self._lowest_rival

    @cached_property
    def _lowest_rival(self) -> float:
        """The lowest pod priority of a rival, if it is below this workload's."""
        below = (pod for pod in self._state.pods.values() if pod.shape.priority < self._priority)
        routes = ((pod, self._state.quotas.route(pod)) for pod in below if not pod.finished)
        rivals = (pod for pod, route in routes if route and not route.problem and self._could_evict(route))
        return min((pod.shape.priority for pod in rivals), default=math.inf)

    def _could_evict(self, rival: Route) -> bool:
        accounts = self._state.quotas.accounts
        own, other = accounts[self._route.queue], accounts[rival.queue]
        if other is own:
            if own.spec.within_queue == NEWER_EQUAL and rival.priority == self._route.priority:
                return rival.created < self._route.created
            return own.spec.within_queue != NEVER and rival.priority > self._route.priority
        borrows = any(own.borrowed(key, amount) for key, amount in self._usage.items())
        return borrows and other.root is own.root and other.spec.reclaim != NEVER and own.spec.reclaimable
