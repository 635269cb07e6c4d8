"""What quota counts of a pod besides the requests in its spec: the devices that its claims ask for."""

from collections.abc import Collection, Mapping

from muster_core.model.devices.claims import most_devices, specs_of
from muster_core.model.devices.gpus import is_gpu, is_gpu_driver
from muster_core.model.pod import Pod
from muster_core.model.resources import DEVICE_CLASSES, Manifest

QUOTA_RESOURCE = "muster/quota-resource"  # on a DeviceClass


def extra_requests(
    pod: Pod, objects: Mapping[str, Mapping[str, Manifest]], covered: Collection[str]
) -> dict[str, int]:
    """By the names under which a queue covers them. `objects` are by resource and key."""
    classes = objects.get(DEVICE_CLASSES, {})
    return dict(
        most_devices(specs_of(pod, objects), lambda name: _charged_as(name, classes.get(name), covered))
    )


def _charged_as(name: str, device_class: Manifest | None, covered: Collection[str]) -> str:
    metadata, spec = ((device_class or {}).get(part) or {} for part in ("metadata", "spec"))
    if chosen := (metadata.get("annotations") or {}).get(QUOTA_RESOURCE):
        return str(chosen)
    names = [name, spec.get("extendedResourceName")]
    if is_gpu_driver(name):
        gpus = list(filter(is_gpu, covered))
        names += [f"{name.removeprefix('gpu.')}/gpu", *(gpus if len(gpus) == 1 else ())]
    return str(next((one for one in names if one in covered), name))
