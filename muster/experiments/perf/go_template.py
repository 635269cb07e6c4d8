"""The part of Go's text/template that scheduler_perf templates use, compiled to functions of the index."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from muster.inputs.documents import brief, nearest
from muster_core.model.parsing import MAX_DEPTH

Expression = Callable[[int], Any]

_ACTION = re.compile(r"\{\{(-\s)?(.*?)(\s-)?\}\}", re.DOTALL)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[()]|[^\s()]+')


def _fold(combine: Callable[[float, float], float], result: Callable[[float], Any]) -> Callable[..., Any]:
    def fold(first: Any, *others: Any) -> Any:
        value = float(first)
        for other in others:
            value = combine(value, float(other))
        return result(value)

    return fold


_ARITHMETIC = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"{name}Int": _fold(combine, int) for name, combine in _ARITHMETIC.items()},
    **{f"{name}Float": _fold(combine, float) for name, combine in _ARITHMETIC.items()},
    "Mod": lambda left, right: int(math.fmod(int(left), int(right))),
    "Int": lambda value: int(float(value)),
    "JSON": lambda value: msgspec.json.encode(value).decode(),
    "eq": lambda left, *others: left in others,
    "not": operator.not_,
    **{name: getattr(operator, name) for name in ("ne", "lt", "le", "gt", "ge")},
}


@dataclass
class _Branch:
    condition: Expression
    then: list["_Node"] = field(default_factory=list)
    otherwise: list["_Node"] = field(default_factory=list)


_Node = str | Expression | _Branch


def show(value: Any) -> str:
    """As Go prints it."""
    if value is None:
        return "<no value>"
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class GoTemplate:
    """Raises ValueError for bad syntax. Expressions raise ValueError, TypeError or ArithmeticError."""

    def __init__(self, text: str, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self._constants: set[Expression] = set()
        self._nodes = self._parse(text)
        self.branches_on_index = any(isinstance(node, _Branch) for node in self._nodes)

    def parts(self, index: int) -> list[str | Expression]:
        """Text, and the expressions that depend on the index, along the branches that this index takes."""
        return list(_flatten(self._nodes, index))

    def render(self, index: int) -> str:
        return "".join(part if isinstance(part, str) else show(part(index)) for part in self.parts(index))

    def _parse(self, text: str) -> list[_Node]:
        nodes: list[_Node] = []
        # For each open `if`: the branch, the list that holds it, and whether it was an `else if`.
        stack: list[tuple[_Branch, list[_Node], bool]] = []
        position, trim = 0, False
        for match in _ACTION.finditer(text):
            before = text[position : match.start()]
            before = before.lstrip() if trim else before
            nodes.append(before.rstrip() if match[1] else before)
            position, trim, words = match.end(), bool(match[3]), _TOKEN.findall(match[2])
            if match[2].startswith("/*"):
                continue
            if words[:1] in (["else"], ["end"]) and not stack:
                raise ValueError(f"{brief(match[0])} has no {{{{if}}}}")
            if chained := words[:1] == ["else"]:
                nodes, words = stack[-1][0].otherwise, words[1:]
            if words[:1] == ["if"]:
                branch = _Branch(self._compile(words[1:]))
                stack.append((branch, nodes, chained))
                nodes = branch.then
                if len(stack) > MAX_DEPTH:
                    raise ValueError(f"{{{{if}}}} is nested more than {MAX_DEPTH} levels deep")
            elif words == ["end"]:
                chained = True
                while chained:
                    branch, nodes, chained = stack.pop()
                    nodes += self._settle(branch)
            elif not chained:
                expression = self._compile(words)
                nodes.append(show(expression(0)) if expression in self._constants else expression)
        if stack or "{{" in text[position:]:
            raise ValueError("an {{if}} has no {{end}}" if stack else "a {{ is never closed")
        return [*nodes, text[position:].lstrip() if trim else text[position:]]

    def _settle(self, branch: _Branch) -> list[_Node]:
        if branch.condition not in self._constants:
            return [branch]
        return branch.then if branch.condition(0) else branch.otherwise

    def _compile(self, words: list[str]) -> Expression:
        if words.count("(") != words.count(")") or words.count("(") > MAX_DEPTH:
            raise ValueError(f"{brief(' '.join(words))} has unbalanced or too many parentheses")
        return self._command(iter(words))

    def _command(self, words: Iterator[str]) -> Expression:
        function = None
        arguments: list[Expression] = []
        for word in words:
            if word == ")":
                break
            if word in _FUNCTIONS and not (function or arguments):
                function = _FUNCTIONS[word]
            else:
                arguments.append(self._command(words) if word == "(" else self._operand(word))
        if function is not None:
            return self._call(function, arguments)
        if len(arguments) != 1:
            raise ValueError("an action needs one value, or a function and its arguments")
        return arguments[0]

    def _call(self, function: Callable[..., Any], arguments: list[Expression]) -> Expression:
        def call(index: int) -> Any:
            return function(*[argument(index) for argument in arguments])

        # A failure waits until rendering: the call may sit in a branch that is not taken.
        if all(argument in self._constants for argument in arguments):
            try:
                return self._constant(call(0))
            except (ValueError, TypeError, ArithmeticError):
                pass
        if len(arguments) == 2:  # the usual case, and evaluated once a pod
            left, right = arguments
            return lambda index: function(left(index), right(index))
        return call

    def _operand(self, word: str) -> Expression:
        if word == ".Index":
            return int
        if word.startswith("."):
            return self._constant(self._variables.get(word[1:]))
        try:
            return self._constant(msgspec.json.decode(word))
        except msgspec.DecodeError:
            raise ValueError(f"unknown function {brief(word)}; {nearest(word, _FUNCTIONS)}") from None

    def _constant(self, value: Any) -> Expression:
        def constant(index: int) -> Any:
            return value

        self._constants.add(constant)
        return constant


def _flatten(nodes: list[_Node], index: int) -> Iterator[str | Expression]:
    for node in nodes:
        if isinstance(node, _Branch):
            yield from _flatten(node.then if node.condition(index) else node.otherwise, index)
        else:
            yield node
