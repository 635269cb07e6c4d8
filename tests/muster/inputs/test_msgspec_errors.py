"""A failure here means that msgspec has reworded an error, and msgspec_errors.py must follow."""

from typing import Literal

import msgspec
import pytest

from muster.inputs.msgspec_errors import read_error


class Pool(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    order: Literal["fifo"] = "fifo"
    counts: dict[str, list[int]] = {}


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ({"name": "a", "nmae": 1}, {"path": (0,), "unknown_key": "nmae"}),
        ({}, {"path": (0,), "missing_key": "name"}),
        ({"name": "a", "order": "lifo"}, {"path": (0, "order"), "not_a_choice": True}),
        ({"name": 1}, {"path": (0, "name"), "message": "expected text, so put it in quotes"}),
        ({"name": "a", "counts": {"b": "c"}}, {"wrong_type": str, "message": "expected list, got text"}),
        ({"name": "a", "counts": {"b": [1, "c"]}}, {"path": (0, "counts", None, 1)}),
    ],
)
def test_each_sentence_of_msgspec_is_understood(pool, expected):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert([pool], list[Pool])
    problem = read_error(raised.value)
    assert {field: getattr(problem, field) for field in expected} == expected, str(raised.value)
