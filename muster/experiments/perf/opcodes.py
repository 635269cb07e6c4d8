"""The operations of a workload, once their parameters are filled in."""

from typing import Annotated, Any, Literal

import msgspec

from muster_core.config import Duration, Section

MAX_OBJECTS = 1_000_000

Amount = Annotated[int, msgspec.Meta(ge=0, le=MAX_OBJECTS)]


class _Opcode(
    Section, frozen=True, kw_only=True, tag_field="opcode", tag=lambda name: name[0].lower() + name[1:]
):
    pass


class LabelStrategy(Section, frozen=True, kw_only=True):
    label_key: str
    label_values: Annotated[list[str], msgspec.Meta(min_length=1)]


class UniqueLabelStrategy(Section, frozen=True, kw_only=True):
    label_key: str


class CreateNodes(_Opcode, frozen=True, kw_only=True):
    count: Amount
    node_template_path: str = ""
    template_params: dict[str, Any] = {}
    label_node_prepare_strategy: LabelStrategy | None = None
    unique_node_label_strategy: UniqueLabelStrategy | None = None


class CreateNamespaces(_Opcode, frozen=True, kw_only=True):
    prefix: str
    count: Amount
    namespace_template_path: str = ""


class CreatePods(_Opcode, frozen=True, kw_only=True):
    count: Amount
    count_multiplier: Amount = 1
    namespace: str = ""
    pod_template_path: str = ""
    template_params: dict[str, Any] = {}
    collect_metrics: bool = False
    skip_wait_to_completion: bool = False
    signature_batch_size: Amount = 0


class CreatePodSets(_Opcode, frozen=True, kw_only=True):
    count: Annotated[int, msgspec.Meta(ge=0, le=10_000)]
    namespace_prefix: str
    create_pods_op: CreatePods


class CreateAny(_Opcode, frozen=True, kw_only=True):
    template_path: str
    count: Amount = 1
    namespace: str = ""
    template_params: dict[str, Any] = {}


class CreatePodGroups(CreateAny, frozen=True, kw_only=True):
    pass


class CreateCompositePodGroups(CreateAny, frozen=True, kw_only=True):
    pass


class WaitForPodGroups(_Opcode, frozen=True, kw_only=True):
    namespace: str
    count: Amount


class DeletePods(_Opcode, frozen=True, kw_only=True):
    namespace: str
    label_selector: dict[str, str] = {}
    delete_pods_per_second: Amount = 0
    skip_wait_to_completion: bool = False


class Churn(_Opcode, frozen=True, kw_only=True):
    template_paths: list[str]
    mode: Literal["create", "recreate"] = "create"
    number: Amount = 0
    interval_milliseconds: Amount = 500
    namespace: str = ""


class Barrier(_Opcode, frozen=True, kw_only=True):
    namespaces: list[str] = []
    label_selector: dict[str, str] = {}
    stage_requirement: Literal["Scheduled", "Attempted"] = "Scheduled"


class Sleep(_Opcode, frozen=True, kw_only=True):
    duration: Duration


Opcode = (
    CreateNodes
    | CreateNamespaces
    | CreatePods
    | CreatePodSets
    | CreateAny
    | CreatePodGroups
    | CreateCompositePodGroups
    | WaitForPodGroups
    | DeletePods
    | Churn
    | Barrier
    | Sleep
)
