"""What a Job's podFailurePolicy, backoffLimitPerIndex and successPolicy make of the pods that have ended."""

from collections.abc import Iterable

from muster.controllers.ownership import exit_codes
from muster_core.model.admission.schema import INT32_MAX
from muster_core.model.pod import Pod
from muster_core.model.ranges import Ranges
from muster_core.model.resources import Manifest


class Failures:
    """Those that a Job's status has counted, and those of the `failed` pods, each given with its index."""

    def __init__(self, job: Manifest, failed: Iterable[tuple[Pod, int | None]], completed: Ranges) -> None:
        spec, status = job["spec"], job["status"]
        self.count: int = status.get("failed", 0)
        self.fatal = ""  # why the Job has to fail at once
        by_index: dict[str, int] = dict(status.get("indexFailures", {}))
        limit, lost = spec.get("backoffLimitPerIndex"), []
        for pod, index in failed:
            action, number = _action_for(pod, spec.get("podFailurePolicy", {}).get("rules", ()))
            if action == "Ignore":
                continue
            self.count = min(self.count + 1, INT32_MAX)
            if action == "FailJob":
                self.fatal = f"Pod {pod.key} failed matching FailJob rule at index {number}"
            if limit is not None and index is not None and index not in completed:
                by_index[str(index)] = by_index.get(str(index), 0) + 1
                if action == "FailIndex" or by_index[str(index)] > limit:
                    lost.append(index)
        self.indexes = Ranges(status.get("failedIndexes", ""), lost)
        self.by_index = {  # of those that are still tried
            index: count
            for index, count in by_index.items()
            if int(index) not in self.indexes and int(index) not in completed
        }


def meets_success_policy(spec: Manifest, completed: Ranges) -> bool:
    for rule in spec.get("successPolicy", {}).get("rules", ()):
        end = spec["completions"]
        named = Ranges(rule.get("succeededIndexes", f"0-{end - 1}"))
        either = Ranges(f"{named},{completed}")
        both = named.count_below(end) + completed.count_below(end) - either.count_below(end)
        if both >= max(1, rule.get("succeededCount", named.count_below(end))):
            return True
    return False


def _action_for(pod: Pod, rules: Iterable[Manifest]) -> tuple[str, int]:
    """Of the first rule that matches, with its position."""
    found = ((rule["action"], number) for number, rule in enumerate(rules) if _matches(rule, pod))
    return next(found, ("Count", -1))


def _matches(rule: Manifest, pod: Pod) -> bool:
    if (wanted := rule.get("onExitCodes")) is None:
        conditions = rule["onPodConditions"]
        return any((pod.condition(one["type"]) or {}).get("status") == one["status"] for one in conditions)
    return any(
        (code in wanted["values"]) == (wanted["operator"] == "In")
        for name, code in exit_codes(pod.manifest()).items()
        if wanted.get("containerName", name) == name
    )
