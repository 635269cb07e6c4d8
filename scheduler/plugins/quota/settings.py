"""The arguments of both plugins. They default to the `quota` section of cluster.yaml."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from muster_core.config import QuotaSettings, Section
from muster_core.model.quota.transformations import Transformation


class Args(Section, frozen=True):
    fair_sharing: bool = False
    usage_half_life_seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    transformations: tuple[Transformation, ...] = ()


def read_args(args: Mapping[str, Any]) -> Args:
    return msgspec.convert(args, Args)


def default_args(settings: QuotaSettings) -> dict[str, Any]:
    half_life_s = None if settings.usage_half_life is None else float(settings.usage_half_life)
    return {
        "fairSharing": settings.fair_sharing,
        "usageHalfLifeSeconds": half_life_s,
        "transformations": msgspec.to_builtins(settings.transformations),
    }
