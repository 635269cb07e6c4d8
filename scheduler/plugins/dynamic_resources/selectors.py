"""CEL device selectors. Each is compiled once, and evaluated once for each kind of device."""

import math
import re
from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache
from typing import Any

from muster_core.model.devices.slices import Device, full_name

MAX_ITERATIONS = 10_000  # the library's own limit
MAX_COST = 1_000_000
_MAX_KINDS = 100_000
_MAX_ABSENT_DOMAINS = 16

_TEXT = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_LOOKUP = re.compile(
    rf"""\b(?:attributes|capacity)\s*\[\s*{_TEXT}\s*\]\s*(?:\.\??\s*(\w+)\b(?!\s*\()|\[\s*["'](\w+)["']\s*\])"""
)
_LOOPS = "all|exists|exists_one|existsOne|filter|map"
_VARIABLE = re.compile(rf"\b(bind|optMap|optFlatMap|{_LOOPS})\s*\(\s*(\w+)")
_COMMENT = re.compile(r"//.*")
_ABSENT = re.compile(r'Key not found in map : "(.*)"')


class SelectorError(Exception):
    pass


class Selector:
    def __init__(self, expression: str) -> None:
        self.evaluations = 0
        self._answers: dict[Hashable, bool | str] = {}
        self._fatal = ""  # why it is not to be run again
        # A serial number makes each device unique. So kinds differ only in what the expression names.
        lookups = _LOOKUP.findall(expression)
        by_name = len(lookups) == len(re.findall(r"\b(?:attributes|capacity)\b", expression))
        self._names = {dotted or quoted for dotted, quoted in lookups} if by_name else None
        self.problem = self._compile(expression)  # why it cannot be used at all

    def _compile(self, expression: str) -> str:
        from scheduler.plugins.dynamic_resources.cel_types import environment  # 50 MB that few clusters need

        try:
            self._program = environment().compile(expression)
        except RuntimeError as error:
            return f"CEL compile error: {_plain(str(error))}"
        if (gives := self._program.return_type().name()) not in ("BOOL", "DYN"):
            return f"CEL compile error: must evaluate to bool, not {gives.lower()}"
        if _worst_cost(expression) > MAX_COST:
            return f"CEL compile error: too complex, its estimated cost exceeds the budget of {MAX_COST:,}"
        return ""

    def matches(self, device: Device) -> bool:
        """Raises SelectorError."""
        attributes = tuple(item for item in device.attributes.items() if self._reads(item[0]))
        capacity = tuple((name, has.value) for name, has in device.capacity.items() if self._reads(name))
        kind = (device.id[0], device.shareable, attributes, capacity)
        answer = self._answers.get(kind)
        if answer is None:
            if len(self._answers) >= _MAX_KINDS:
                self._answers.clear()
            answer = self._answers[kind] = self.problem or self._fatal or self._evaluate(*kind)
        if isinstance(answer, str):
            raise SelectorError(answer)
        return answer

    def _reads(self, name: str) -> bool:
        return self._names is None or name.rpartition("/")[2] in self._names

    def _evaluate(self, driver: str, shareable: bool, attributes: Any, capacity: Any) -> bool | str:
        from scheduler.plugins.dynamic_resources.cel_types import quantity, semver

        self.evaluations += 1
        try:
            values = _by_domain(
                {name: semver(it) if of == "version" else it for name, (of, it) in attributes}
            )
        except ValueError as error:
            return f"CEL runtime error: {error}"
        amounts = _by_domain({full_name(name, driver): quantity(Fraction(it, 1000)) for name, it in capacity})
        data = {
            "device.driver": driver,
            "device.allowMultipleAllocations": shareable,
            "device.attributes": values,
            "device.capacity": amounts,
        }
        for _ in range(_MAX_ABSENT_DOMAINS):
            try:
                result = self._program.eval(data=data)
            except RuntimeError as error:
                why = f"it exceeded the budget of {MAX_ITERATIONS:,} iterations"
                self._fatal = f"CEL runtime error: {why if 'budget' in str(error) else _plain(str(error))}"
                return self._fatal
            if (kind := result.type().name()) == "BOOL":
                return bool(result.value())
            if kind != "ERROR":
                return f"CEL runtime error: the result is of type {kind.lower()}, not bool"
            absent = _ABSENT.search(result.value())
            if absent is None:
                break
            if absent[1] in values and absent[1] in amounts:
                return f"CEL runtime error: no such key: {absent[1][:64]}"
            # In Kubernetes, a domain that the device lacks is an empty map. The library has no such maps.
            values.setdefault(absent[1], {})
            amounts.setdefault(absent[1], {})
        return f"CEL runtime error: {_plain(result.value())}"


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Selector:
    return Selector(expression)


def _by_domain(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        domain, _, rest = name.partition("/")
        nested.setdefault(domain, {})[rest] = value
    return nested


def _worst_cost(expression: str) -> float:
    """The library bounds loops, but not sizes. A value grows by each use of a variable, and by `replace`."""
    texts = (expression, _COMMENT.sub("", expression))  # A comment can stand between any two tokens.
    longest = max([64, *map(len, re.findall(_TEXT, expression))])
    costs = []
    for text in texts:
        variables = _VARIABLE.findall(text)
        growth = len(re.findall(r"\b(?:replace|join|format)\b", text)) * math.log(longest)
        for name, declared in Counter(name for _, name in variables).items():
            uses = len(re.findall(rf"\b{name}\b", text)) - declared
            growth += declared * math.log(max(uses / declared, 1))
        loops = any(re.fullmatch(_LOOPS, macro) for macro, _ in variables)
        costs.append(longest * (100 if loops else 1) * math.exp(min(growth, 50)))
    return max(costs)


def _plain(error: str) -> str:
    """The library's first line, without its status codes."""
    line = error.partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:)?| \[[A-Z_]+\]$| \(in container ''\)", "", line)[:200]
