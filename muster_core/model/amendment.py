"""An amendment is what a plan writes to one of its own pods, along with the node."""

import msgspec

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest


class Amendment(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    annotations: dict[str, str] = {}
    tolerations: tuple[Manifest, ...] = ()  # added when the pod is bound

    def annotated(self, pod: Pod) -> Pod:
        return msgspec.structs.replace(pod, annotations=pod.annotations | self.annotations)

    def marked(self, annotations: dict[str, str]) -> "Amendment":
        return Amendment(self.annotations | annotations, self.tolerations)

    def spec_changes(self, manifest: Manifest) -> Manifest:
        had = manifest["spec"].get("tolerations") or []
        missing = [item for item in self.tolerations if item not in had]
        return {"tolerations": had + missing} if missing else {}


NO_AMENDMENT = Amendment()
