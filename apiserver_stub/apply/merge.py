"""What an applied configuration does to an object's values. Nothing here changes its arguments."""

from typing import Any

from apiserver_stub.apply.fields import Path, describe, parts_of, step_to
from apiserver_stub.apply.layout import Layout
from muster_core.model.errors import ApiError


def unfit(why: str) -> ApiError:
    """Kubernetes answers a configuration that does not fit the kind with a 500 that has no reason."""
    return ApiError(500, "", f"failed to create typed patch object: {why}")


def check_keys(value: Any, layout: Layout, path: Path = ()) -> None:
    """Each item of a keyed list must have a key of its own. Raises ApiError."""
    parts = parts_of(value, layout)
    if parts is None:
        return
    if isinstance(value, list):
        if len(parts) < len(value):
            raise unfit(f"{describe(path)[:300]}: duplicate entries for a key")
        needed = [name for name in layout.keys or () if name not in layout.key_defaults]
        if needed and not all(isinstance(item, dict) and item.keys() & needed for item in value):
            raise unfit(f"{describe(path)[:300]}: an element omits the key fields {needed}")
    for step, (item, inner) in parts.items():
        check_keys(item, inner, (*path, step))


def merged(live: Any, applied: Any, layout: Layout) -> Any:
    if isinstance(live, dict) and isinstance(applied, dict) and not layout.atomic:
        return live | {
            name: merged(live.get(name), item, layout.child(name)) for name, item in applied.items()
        }
    if isinstance(live, list) and isinstance(applied, list) and layout.keys is not None:
        return _merged_list(live, applied, layout)
    if applied is None and parts_of(live, layout):
        return live  # A null claims none of what is inside, so it takes nothing from other managers.
    return applied


def _merged_list(live: list[Any], applied: list[Any], layout: Layout) -> list[Any]:
    """The applied items come in the applied order. The others stay behind the items that they followed."""
    wanted = {step_to(item, layout): item for item in applied}
    present = {step_to(item, layout): item for item in live}
    waiting, result = list(reversed(wanted)), []
    shared = [step for step in waiting if step in present]
    for item in live:
        step = step_to(item, layout)
        if step not in wanted:
            result.append(item)
        elif shared and step == shared[-1]:
            shared.pop()
            while (earlier := waiting.pop()) != step:
                result.append(wanted[earlier])
            result.append(merged(item, wanted[step], layout))
    return result + [merged(present.get(step), wanted[step], layout) for step in reversed(waiting)]


class Removal:
    """Takes out the fields that a manager has stopped applying, unless someone still owns them."""

    def __init__(self, released: set[Path], owned: set[Path]) -> None:
        self._doomed = released - owned
        self._above_doomed = _ancestors(self._doomed)
        self._owned = owned
        self._above_owned = _ancestors(owned)

    def of(self, value: Any, layout: Layout, path: Path = ()) -> Any:
        if path not in self._above_doomed or parts_of(value, layout) is None:
            return value
        if isinstance(value, list):
            items = [(item, (*path, step_to(item, layout))) for item in value]
            return [self.of(item, layout, where) for item, where in items if where not in self._doomed]
        kept = {}
        for name, item in value.items():
            where = (*path, f"f:{name}")
            rest = self.of(item, layout.child(name), where)
            if name in (layout.keys or ()) or not self._goes(where, rest):
                kept[name] = rest
        return kept

    def _goes(self, path: Path, rest: Any) -> bool:
        if path in self._owned or path in self._above_owned:
            return False
        if path in self._doomed and not (rest and path in self._above_doomed):
            return True
        if path not in self._above_doomed:
            return False
        # Inside a spec, what nobody owns is a default. Elsewhere a component may have written it.
        return not rest or (path[0] == "f:spec" and len(path) > 1 and isinstance(rest, dict))


def _ancestors(paths: set[Path]) -> set[Path]:
    found: set[Path] = set()
    for path in paths:
        while path and (path := path[:-1]) not in found:
            found.add(path)
    return found
