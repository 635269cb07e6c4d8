"""Makes roles one gang. In Volcano's PodGroup, members may have roles and differ in priority."""

from typing import Any

from muster.controllers.names import Suffixes
from muster.controllers.workloads.plan import Child, Workload
from muster.controllers.workloads.templates import amended, marks_of
from muster_core.model import dialects, resources
from muster_core.model.dialects.kueue import POD_SET, POD_SET_GROUP
from muster_core.model.dialects.volcano import TASK, VOLCANO_ANNOTATIONS
from muster_core.model.resources import Manifest

GROUP_NAME = VOLCANO_ANNOTATIONS[0]
_KUEUE_TOPOLOGY = "kueue.x-k8s.io/podset-"


def asks_for_topology(template: Manifest) -> bool:
    return any(key.startswith(_KUEUE_TOPOLOGY) for key in marks_of(template)[1])


class Gang:
    """`part` tells the gangs of one workload apart."""

    def __init__(self, workload: Workload, part: str = "") -> None:
        suffix = Suffixes(workload.metadata["uid"]).of(0)
        self.name = "-".join(filter(None, (workload.name, part, suffix)))
        self._existing = workload.children[resources.VOLCANO_GROUPS]
        self._workload = workload
        self._minimum = 0
        self._outside = 0
        self._roles: dict[str, int] = {}
        self._is_joined = False

    def join(self, role: str, template: Manifest, minimum: int) -> Manifest:
        """The template for members, of which the gang needs `minimum`. One that names a group keeps that."""
        labels, annotations = marks_of(template)
        if dialects.named_group(labels, annotations) or {"schedulingGroup", "workloadRef"} & set(
            template["spec"]
        ):
            return template
        self._is_joined = True
        outside = self._workload.pods(role).outside(self.name)
        minimum = max(0, minimum - outside)
        self._outside += outside
        self._minimum += minimum
        joins = {GROUP_NAME: self.name}
        if POD_SET_GROUP not in annotations:  # Pod sets that share a domain cannot be in different tasks.
            self._roles[role] = self._roles.get(role, 0) + minimum
            joins[TASK] = role
        pod_set = {POD_SET: role} if asks_for_topology(template) and POD_SET not in labels else {}
        return amended(template, pod_set, joins)

    def children(
        self, minimum: int | None = None, annotations: dict[str, str] | None = None, **spec: Any
    ) -> list[Child]:
        """Its PodGroup. The `minimum` of the whole is by default the sum of the roles'."""
        if not self._is_joined:
            return []
        roles = {role: least for role, least in self._roles.items() if least}
        sizes = {
            "minMember": self._minimum if minimum is None else max(0, minimum - self._outside),
            "minTaskMember": roles,
        }
        before = self._existing.get(self.name, {}).get("spec", {}).get("minTaskMember") or {}
        holds = sizes | {"minTaskMember": dict.fromkeys(before) | roles}
        made = {"metadata": {"annotations": annotations}, "spec": spec | sizes}
        return [Child(resources.VOLCANO_GROUPS, self.name, lambda: made, {"spec": holds})]
