"""Sets of fields, as paths in the notation of managedFields: "f:name", "k:{keys}" and "v:value"."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from apiserver_stub.apply.layout import Layout
from apiserver_stub.custom.schema import canonical
from muster_core.model.resources import Manifest

Path = tuple[str, ...]
Parts = dict[str, tuple[Any, Layout]]  # by the step that leads to each


def parts_of(value: Any, layout: Layout) -> Parts | None:
    """None for a value that is owned as a whole."""
    if isinstance(value, dict) and not layout.atomic:
        return {f"f:{name}": (item, layout.child(name)) for name, item in value.items()}
    if isinstance(value, list) and layout.keys is not None:
        return {step_to(item, layout): (item, layout) for item in value}
    return None


def step_to(item: Any, layout: Layout) -> str:
    if not layout.keys or not isinstance(item, dict):
        return f"v:{canonical(item).decode()}"
    key = {name: item.get(name, layout.key_defaults.get(name)) for name in layout.keys}
    return f"k:{canonical(key).decode()}"


def _inside(step: str, value: Any, layout: Layout) -> Parts | None:
    return None if step.startswith("v:") else parts_of(value, layout)


def mentioned(value: Any, layout: Layout, path: Path = ()) -> Iterator[Path]:
    """What applying the value lays claim to. A field that merely leads to others is not claimed."""
    for step, (item, inner) in (parts_of(value, layout) or {}).items():
        parts = _inside(step, item, inner)
        leads_on = isinstance(item, list) or (parts and step.startswith("f:") and layout.declares(step[2:]))
        if parts is None or not leads_on:
            yield (*path, step)
        if parts:
            yield from mentioned(item, inner, (*path, step))


class Difference:
    """Between two versions of an object."""

    def __init__(self, old: Manifest, new: Manifest, layout: Layout) -> None:
        self.changed: set[Path] = set()  # added, or given another value
        self.removed: set[Path] = set()
        self._compare(parts_of(old, layout) or {}, parts_of(new, layout) or {}, ())

    def _compare(self, old: Parts, new: Parts, path: Path) -> None:
        for step in old | new:
            if step in old and step in new and old[step][0] == new[step][0]:
                continue
            before = _inside(step, *old[step]) if step in old else None
            after = _inside(step, *new[step]) if step in new else None
            if step not in new:
                self.removed.add((*path, step))
            elif before is None or after is None:
                self.changed.add((*path, step))
            if before or after:
                self._compare(before or {}, after or {}, (*path, step))


def to_tree(paths: Iterable[Path]) -> Manifest:
    """The form of `fieldsV1`, in which "." marks a member that has members inside it."""
    root: Manifest = {}
    for path in sorted(paths):
        node, is_leaf = root, False
        for step in path:
            if is_leaf:
                node["."] = {}
            is_leaf = node.get(step) == {}
            node = node.setdefault(step, {})
    return root


def from_tree(tree: Any, path: Path = ()) -> Iterator[Path]:
    """Raises ValueError."""
    if not isinstance(tree, dict):
        raise ValueError("fieldsV1 must be made of objects")
    if path and (not tree or "." in tree):
        yield path
    for step, inner in tree.items():
        if step[:2] in ("f:", "k:", "v:", "i:"):
            yield from from_tree(inner, (*path, step))
        elif step != ".":
            raise ValueError("not a step of a path")


def describe(path: Path) -> str:
    """As conflicts name it: .spec.containers[name="main"].image"""
    return "".join(map(_describe_step, path))


def _describe_step(step: str) -> str:
    if step.startswith("f:"):
        return f".{step[2:]}"
    if step.startswith("v:"):
        return f"[={step[2:]}]"
    key = msgspec.json.decode(step[2:])
    return f"[{','.join(f'{name}={canonical(value).decode()}' for name, value in key.items())}]"
