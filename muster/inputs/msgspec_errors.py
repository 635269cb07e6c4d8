"""Reads msgspec's validation errors. They carry only a sentence, and nothing else depends on its wording."""

import re
from dataclasses import dataclass

import msgspec

# msgspec's words for what a file holds: ours, and the type that has it.
_KINDS = {
    "object": ("mapping", dict),
    "array": ("list", list),
    "str": ("text", str),
    "int": ("integer", int),
    "float": ("number", float),
    "bool": ("boolean", bool),
    "null": ("null", type(None)),
}


@dataclass(frozen=True, kw_only=True)
class Problem:
    message: str  # in YAML's words
    # The fields and indexes that lead to the value. None is a key of a mapping, which msgspec does not name.
    path: tuple[str | int | None, ...] = ()
    unknown_key: str | None = None
    missing_key: str | None = None
    not_a_choice: bool = False
    wrong_type: type | None = None  # the type that the value has


def read_error(error: msgspec.ValidationError) -> Problem:
    sentence, _, path = str(error).partition(" - at `$")
    steps = re.findall(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]", path.removesuffix("`"))
    unknown = re.fullmatch("Object contains unknown field `(.*)`", sentence, re.DOTALL)
    missing = re.fullmatch("Object missing required field `(.*)`", sentence)
    got = re.search(r", got `(\w+)`$", sentence)
    return Problem(
        message=_in_yaml_words(sentence),
        path=tuple(int(index) if index else field or None for field, index in steps),
        unknown_key=unknown[1] if unknown else None,
        missing_key=missing[1] if missing else None,
        not_a_choice=sentence.startswith(("Invalid enum value", "Invalid value")),
        wrong_type=_KINDS[got[1]][1] if got and got[1] in _KINDS else None,
    )


def _in_yaml_words(sentence: str) -> str:
    def translate(kinds: re.Match[str]) -> str:
        return " or ".join(_KINDS[one][0] if one in _KINDS else one for one in kinds[1].split(" | "))

    if re.fullmatch("Expected `str`, got `(int|float|bool)`", sentence):
        return "expected text, so put it in quotes"
    sentence = re.sub("`([^`]*)`", translate, sentence)
    return sentence[:1].lower() + sentence[1:]
