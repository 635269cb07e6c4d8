"""Label selectors, node selector terms, taints and tolerations."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from muster_core.model.resources import Manifest

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value, None when the label is absent, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


# All requirements must hold: () selects everything. Where a selector is optional, None selects nothing.
Selector = tuple[Requirement, ...]


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(term.accepts(labels.get(term.key)) for term in selector)


def requirements(expressions: Iterable[Manifest] | None) -> Selector:
    return tuple(
        Requirement(item["key"], item["operator"], tuple(item.get("values") or ()))
        for item in expressions or ()
    )


def equality_selector(labels: Mapping[str, str] | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def label_selector(manifest: Manifest | None) -> Selector | None:
    if manifest is None:
        return None
    return equality_selector(manifest.get("matchLabels")) + requirements(manifest.get("matchExpressions"))


class NodeTerm(NamedTuple):
    """A node selector term. An empty one matches no node."""

    labels: Selector
    fields: Selector  # metadata.name is the only field

    @classmethod
    def parse(cls, term: Manifest) -> "NodeTerm":
        return cls(requirements(term.get("matchExpressions")), requirements(term.get("matchFields")))

    def accepts(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.labels or self.fields)
            and matches(self.labels, labels)
            and all(field.accepts(name) for field in self.fields)
        )


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


UNSCHEDULABLE_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str
    seconds: int | None

    @classmethod
    def parse(cls, item: Manifest) -> "Toleration":
        key, operator, value, effect = (
            item.get(name) or "" for name in ("key", "operator", "value", "effect")
        )
        return cls(key, operator, value, effect, item.get("tolerationSeconds"))

    def manifest(self) -> Manifest:
        fields = {"key": self.key, "operator": self.operator, "value": self.value, "effect": self.effect}
        seconds = {} if self.seconds is None else {"tolerationSeconds": self.seconds}
        return {name: value for name, value in fields.items() if value} | seconds

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def repels(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> bool:
    """Whether some taint forbids scheduling a pod with these tolerations."""
    return any(taint.effect != "PreferNoSchedule" and not tolerated(taint, tolerations) for taint in taints)
