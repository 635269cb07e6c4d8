"""Random gangs with roles, in the dialects that have them, and Jobs that run in waves."""

import json
from collections.abc import Callable

from muster.fuzz.dice import Dice
from muster.fuzz.objects import manifest_of, policy
from muster.fuzz.pods import BLOCK, RACK
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest

_KUEUE = "kueue.x-k8s.io/"
MakePods = Callable[[str, int, Manifest], list[Manifest]]  # from a name, a count, and their metadata


def gang_with_roles(dice: Dice, name: str, namespace: str, make_pods: MakePods) -> list[Manifest]:
    dialect = dice.one_of("kueue", "kueue", "volcano", "kai", "yunikorn", "koordinator")
    sizes = {"lead": dice.one_of(1, 1, 2), "work": dice.one_of(2, 2, 3, 4)}
    least = {role: size - (size > 1 and dice.chance(0.3)) for role, size in sizes.items()}
    minimum = dice.randint(sum(least.values()), sum(sizes.values()))
    listed = [{"name": role, "minMember": count} for role, count in least.items()]
    found: list[Manifest] = []
    if dialect == "volcano":
        spec: Manifest = {"minMember": minimum, "minTaskMember": least}
        found.append(manifest_of(resources.VOLCANO_GROUPS, name, namespace, spec=spec))
    elif dialect == "kai":
        listed[1]["topologyConstraint"] = {"requiredTopologyLevel": dice.one_of(RACK, BLOCK, "")}
        spec = {"minMember": minimum, "subGroups": listed}
        found.append(manifest_of(resources.KAI_GROUPS, name, namespace, spec=spec))
    for role, size in sizes.items():
        labels, annotations = {}, {}
        match dialect:
            case "kueue":
                wishes = {"pod-group-name": name, "pod-group-total-count": str(sum(sizes.values()))}
                annotations = {_KUEUE + key: value for key, value in wishes.items()}
            case "volcano":
                annotations = {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": role}
            case "kai":
                labels, annotations = {"kai.scheduler/subgroup-name": role}, {"pod-group-name": name}
            case "yunikorn":
                labels = {"applicationId": name}
                wishes = {"task-group-name": role, "task-groups": json.dumps(listed)}
                annotations = {f"yunikorn.apache.org/{key}": value for key, value in wishes.items()}
            case "koordinator":
                wishes = {"name": name, "min-available": str(minimum)}
                annotations = {
                    f"gang.scheduling.koordinator.sh/{key}": value for key, value in wishes.items()
                }
        if dice.chance(0.7 if dialect == "kueue" else 0.2):
            annotations |= _topology(dice) | {_KUEUE + "role-hash": role}
        found += make_pods(f"{name}-{role}", size, {"labels": labels, "annotations": annotations})
    return found


def job_in_waves(dice: Dice, name: str, namespace: str, template: Manifest) -> list[Manifest]:
    size = dice.one_of(2, 2, 3)
    template["spec"]["restartPolicy"] = "Never"
    annotations = template["metadata"]["annotations"]
    annotations["muster/run-for"] = dice.one_of("2s", "5s")
    spec = {"parallelism": size, "completions": size + dice.randint(1, size + 1), "template": template}
    match dice.one_of("own group", "own group", "topology", "koordinator"):
        case "own group":
            spec["scheduling"] = {"schedulingPolicy": policy(size)}
        case "topology":
            annotations |= _topology(dice)
        case "koordinator":
            annotations["gang.scheduling.koordinator.sh/name"] = name
            annotations["gang.scheduling.koordinator.sh/min-available"] = str(size)
    spec["podReplacementPolicy"] = dice.one_of("Failed", "TerminatingOrFailed")
    return [manifest_of(resources.JOBS, name, namespace, spec=spec)]


def _topology(dice: Dice) -> dict[str, str]:
    layers = json.dumps(
        [{"topology": BLOCK, "size": 4}, {"topology": dice.one_of(RACK, HOSTNAME), "size": 2}]
    )
    key, value = dice.one_of(
        ("podset-required-topology", RACK),
        ("podset-required-topology", BLOCK),
        ("podset-preferred-topology", RACK),
        ("podset-slice-required-topology-constraints", layers),
    )
    return {_KUEUE + key: value}
