"""The binds of a run, by whoever stored them."""

from contextlib import contextmanager

import pytest

from apiserver_stub.storage.store import Store
from muster.experiments.lockstep.ledger import Ledger
from muster_core.rpc.plans import Plan


@contextmanager
def recorded_binds():
    """Two lists of the time, pod and node of each: the API server's, and the ledger's."""
    by_services, by_ledger, append, commit = [], [], Store.append, Ledger._apply

    def spy_on_store(self, resource, key, old, stored, verb, node, *more, **options):
        if verb == "bind":
            by_services.append((round(self.origin.time_s, 4), key, node))
        append(self, resource, key, old, stored, verb, node, *more, **options)

    def spy_on_ledger(self, plan, now_s):
        if plan.action == Plan.BIND:
            by_ledger.extend((round(now_s, 4), *pair) for pair in zip(plan.pods, plan.nodes, strict=True))
        commit(self, plan, now_s)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "append", spy_on_store)
        patch.setattr(Ledger, "_apply", spy_on_ledger)
        yield by_services, by_ledger
