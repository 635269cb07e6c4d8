"""The JSONPath of printer columns: fields, indexes, wildcards and filters on equality."""

import re
from typing import Any, NamedTuple

MAX_CHARACTERS = 1024
_STEP = re.compile(
    r"""\.(?P<field>(?:\\.|[^.\[\]\\])++)
      | \.?\[(?: '(?P<quoted>[^']*+)' | (?P<index>-?[0-9]{1,9}) | (?P<all>\*)
          | \?\(\s*+@\.(?P<left>[\w./-]++)\s*+
            (?:(?P<compare>==|!=)\s*+(?P<right>"[^"]*+"|'[^']*+'|[\w.-]++)\s*+)?\)
        )\]""",
    re.VERBOSE,
)


class JsonPath(NamedTuple):
    steps: tuple[re.Match[str], ...]

    @classmethod
    def parse(cls, text: str) -> "JsonPath | None":
        """None for a path that uses more of the language than this."""
        steps: list[re.Match[str]] = []
        position = 0
        while position < len(text):
            if len(text) > MAX_CHARACTERS or (step := _STEP.match(text, position)) is None:
                return None
            steps.append(step)
            position = step.end()
        return cls(tuple(steps))

    def first(self, value: Any) -> Any:
        found = [value]
        for step in self.steps:
            found = [inner for outer in found for inner in _follow(step, outer)]
        return found[0] if found else None


def value_at(value: Any, dotted: str) -> Any:
    for name in dotted.strip(".").split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _follow(step: re.Match[str], value: Any) -> list[Any]:
    if isinstance(value, dict):
        if step["all"] or step["field"] == "*":
            return list(value.values())
        name = (step["field"] or step["quoted"] or "").replace("\\", "")
        return [value[name]] if name in value else []
    if not isinstance(value, list):
        return []
    if step["index"]:
        return value[int(step["index"]) :][:1]
    if step["left"]:
        return [item for item in value if _selects(step, value_at(item, step["left"]))]
    return value if step["all"] else []


def _selects(step: re.Match[str], found: Any) -> bool:
    if found is None or not step["compare"]:
        return found is not None
    text = str(found).lower() if isinstance(found, bool) else str(found)
    return (text == step["right"].strip("\"'")) == (step["compare"] == "==")
