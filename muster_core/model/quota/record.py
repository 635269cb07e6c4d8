"""What a pod was admitted under. The commit that binds it writes this down, so usage outlives any process."""

from functools import lru_cache
from typing import Annotated

import msgspec

from muster_core.model.amendment import Amendment
from muster_core.model.pod import Pod
from muster_core.model.quota.specs import Usage

ADMISSION = "muster/admission"


class Admission(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    queue: str
    workload: str  # the key of its gang's root, or "pods/<namespace>/<name>"
    flavors: dict[str, str]  # by resource
    local_queue: str = ""  # "<namespace>/<name>"
    priority: int = 0
    created: str = ""  # the workload's timestamp
    at: int = 0  # Unix microseconds
    chain: int = 0  # if it evicted for quota: one more than the longest chain of its victims
    extra: dict[str, Annotated[int, msgspec.Meta(ge=0)]] = {}  # what it takes beyond its spec: devices

    def usage(self, pod: Pod) -> Usage:
        requests, extra = pod.shape.requests, self.extra
        return {
            (flavor, name): requests.get(name, 0) + extra.get(name, 0)
            for name, flavor in self.flavors.items()
        }

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()


def admission_of(pod: Pod | Amendment) -> Admission | None:
    text = pod.annotations.get(ADMISSION)
    return None if text is None else read_admission(text)


@lru_cache(maxsize=4096)
def read_admission(text: str) -> Admission | None:
    """None if it is malformed: anyone can write an annotation."""
    try:
        return msgspec.json.decode(text, type=Admission)
    except msgspec.DecodeError:
        return None
