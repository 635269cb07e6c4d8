"""What Kubernetes adds to CEL for device selectors: the `device` variable, quantities and versions.

The CEL library takes new types as protobuf messages, and its overloads cannot tell two messages apart. So
one message serves for both. It holds its value in one spelling, so that CEL's `==` compares values.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings  # type: ignore[import-untyped]
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from muster_core.model.quantity import parse_quantity

_NAME = "QuantityOrSemver"
_NUMBER = "(?:0|[1-9][0-9]{0,18})"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-[-0-9A-Za-z.]+)?)(?:\+[-0-9A-Za-z.]+)?")


@cache
def _message() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="muster/cel.proto", package="muster", syntax="proto3")
    fields = file.message_type.add(name=_NAME).field
    for number, name in enumerate(("quantity", "version"), 1):
        fields.add(name=name, number=number, type=descriptor_pb2.FieldDescriptorProto.TYPE_STRING)
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name[_NAME])


def quantity(value: Fraction) -> Any:
    return _message()(quantity=str(value))


def semver(text: str) -> Any:
    """Raises ValueError."""
    if (match := _SEMVER.fullmatch(text)) is None:
        raise ValueError(f"{text[:64]!r} is not a version such as 1.2.3")
    return _message()(version=match[1])


def _amount(value: Any) -> Fraction:
    if not re.fullmatch("-?[0-9]+(/[0-9]+)?", value.quantity):
        raise ValueError("no such overload: expected a quantity")
    return Fraction(value.quantity)


def _precedence(value: Any) -> tuple[Any, ...]:
    if not value.version:
        raise ValueError("no such overload: expected a version")
    numbers, _, early = value.version.partition("-")
    parts = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in early.split(".")]
    return *map(int, numbers.split(".")), not early, parts


def _compare(one: Any, other: Any) -> int:
    key: Callable[[Any], Any] = _precedence if one.version else _amount
    return int(key(one) > key(other)) - int(key(one) < key(other))


def _as_integer(value: Any) -> int:
    if (amount := _amount(value)).denominator != 1 or abs(amount) >= 2**63:
        raise ValueError("cannot convert value to integer")
    return int(amount)


def _succeeds(function: Callable[[Any], object]) -> Callable[[Any], bool]:
    def attempt(argument: Any) -> bool:
        try:
            function(argument)
        except ValueError:
            return False
        return True

    return attempt


@cache
def environment() -> cel.Env:
    ours = cel.Type(_message().DESCRIPTOR.full_name)
    text, boolean, integer = cel.Type.STRING, cel.Type.BOOL, cel.Type.INT
    overloads: dict[str, list[cel.Overload]] = {}

    def define(name: str, takes: list[cel.Type], gives: cel.Type, body: Callable[..., object]) -> None:
        known, is_method = overloads.setdefault(name, []), takes[0] is ours
        known.append(cel.Overload(f"{name}_{len(known)}", gives, takes, is_method, body))

    define("quantity", [text], ours, lambda given: quantity(parse_quantity(given)))
    define("isQuantity", [text], boolean, _succeeds(parse_quantity))
    define("semver", [text], ours, semver)
    define("isSemver", [text], boolean, _succeeds(semver))
    define("compareTo", [ours, ours], integer, _compare)
    define("isGreaterThan", [ours, ours], boolean, lambda one, other: _compare(one, other) > 0)
    define("isLessThan", [ours, ours], boolean, lambda one, other: _compare(one, other) < 0)
    define("isInteger", [ours], boolean, _succeeds(_as_integer))
    define("asInteger", [ours], integer, _as_integer)
    define("asApproximateFloat", [ours], cel.Type.DOUBLE, lambda one: float(_amount(one)))
    define("sign", [ours], integer, lambda one: (_amount(one) > 0) - (_amount(one) < 0))
    define("add", [ours, ours], ours, lambda one, other: quantity(_amount(one) + _amount(other)))
    define("add", [ours, integer], ours, lambda one, other: quantity(_amount(one) + other))
    define("sub", [ours, ours], ours, lambda one, other: quantity(_amount(one) - _amount(other)))
    define("sub", [ours, integer], ours, lambda one, other: quantity(_amount(one) - other))
    define("major", [ours], integer, lambda one: _precedence(one)[0])
    define("minor", [ours], integer, lambda one: _precedence(one)[1])
    define("patch", [ours], integer, lambda one: _precedence(one)[2])
    return cel.NewEnv(
        descriptor_pool.Default(),
        variables={
            "device.driver": text,
            "device.allowMultipleAllocations": boolean,
            "device.attributes": cel.Type.Map(text, cel.Type.Map(text, cel.Type.DYN)),
            "device.capacity": cel.Type.Map(text, cel.Type.Map(text, ours)),
        },
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[cel.FunctionDecl(name, known) for name, known in overloads.items()],
    )
