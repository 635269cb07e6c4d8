"""Random small workloads whose controllers make and replace the pods."""

from muster.fuzz.dice import Dice
from muster.fuzz.objects import manifest_of
from muster_core.model import resources
from muster_core.model.resources import Manifest


def controlled_workload(
    dice: Dice, name: str, namespace: str, template: Manifest
) -> tuple[Manifest, Manifest]:
    """The workload, and a patch that scales it."""
    resource = dice.one_of(resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.PYTORCH_JOBS)
    size, later = 2, dice.one_of(1, 1, 1, 3)
    if resource == resources.PYTORCH_JOBS:
        roles = {"Master": {"template": template}, "Worker": {"replicas": size, "template": template}}
        spec: Manifest = {"pytorchReplicaSpecs": roles, "runPolicy": {"backoffLimit": 2}}
        patch: Manifest = {"pytorchReplicaSpecs": {"Worker": {"replicas": later}}}
    else:
        # A pod that ended would be replaced for ever, and the run would never come to rest.
        template["metadata"]["annotations"].pop("muster/run-for", None)
        template["metadata"]["labels"]["set"] = name
        template["spec"].pop("activeDeadlineSeconds", None)
        template["spec"]["restartPolicy"] = "Always"
        spec = {"replicas": size, "selector": {"matchLabels": {"set": name}}, "template": template}
        patch = {"replicas": later}
    return manifest_of(resource, name, namespace, spec=spec), {"spec": patch}
