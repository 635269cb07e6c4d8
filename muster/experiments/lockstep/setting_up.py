"""Whether a cluster can run in lockstep, and the ledger that takes over from its API server."""

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.store import Origin
from muster.experiments.lockstep.ledger import Ledger
from muster.experiments.lockstep.rechecker import Rechecker
from muster.experiments.lockstep.writes import ObjectWrite
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.resources import Manifest
from scheduler.configuration import load_profiles, watched_resources
from scheduler.framework.profile import Profile


def suits_lockstep(config: ClusterConfig) -> bool:
    """False if it needs kubelets, a history, the autoscaler, a second scheduler, a wait or a recheck."""
    if config.node_agents or config.api_server.history or config.autoscaled_pools or config.schedulers != 1:
        return False
    gates = config.feature_gates
    if not (gates.generic_workload and gates.gang_scheduling and gates.workload_scheduling_cycle):
        return False
    return all(map(_plans_go_as_they_are, load_profiles(config).values()))


def _plans_go_as_they_are(profile: Profile) -> bool:
    """The ledger waits for nothing, writes no claims, and as a rule refuses no plan."""
    if profile.permit or not profile.binder.only_commits:
        return False
    return not any(
        plugin.needs_recheck for plugin in (*profile.claimers, *profile.admit, *profile.post_filters)
    )


def ledger_of(server: ApiServer, config: ClusterConfig, now_s: float, *, rechecks: bool) -> Ledger:
    """With what the server has now. It must recheck plans if nodes fail, or jobs withdraw waiting pods."""

    def admit(resource: str, manifest: Manifest) -> Manifest:
        server.store.begin(Origin("client", now_s))
        try:
            return server.registry.create(resource, manifest).manifest
        finally:
            server.store.rollback()

    objects = [
        ObjectWrite(resource, key, stored.manifest)
        for resource in watched_resources(load_profiles(config))
        for key, stored in server.store.objects.get(resource, {}).items()
        if resource != resources.PODS
    ]
    rechecker = Rechecker(config.feature_gates) if rechecks else None
    return Ledger(objects, list(server.index.state.pods.values()), admit, rechecker)
