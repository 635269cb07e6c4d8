import tracemalloc

import pytest

from muster_core.model import parsing
from muster_core.model.errors import BadInput
from muster_core.model.parsing import parse_documents


@pytest.mark.parametrize("value", ["[]", "{}", "0", '""', "[[[[]]]]"])
def test_json_of_tiny_values_is_refused_before_they_are_built(value):
    text = f"[{f'{value},' * 3_000_000}0]"
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"big: has more than [\d,]+ values"):
            parse_documents(text, "big")
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()


def test_commas_in_strings_are_no_values():
    text = "1," * 2_000_000
    assert parse_documents(f'["\\"{text}"]', "csv") == [[f'"{text}']]


def test_yaml_is_held_to_the_same_limits(monkeypatch):
    monkeypatch.setattr(parsing, "_DENSE_VALUES", 100)
    monkeypatch.setattr(parsing, "MAX_VALUES", 5000)
    assert len(parse_documents("- a long text\n" * 1000, "sparse")[0]) == 1000
    with pytest.raises(BadInput, match=r"dense: line 1: has more than \d+ values"):
        parse_documents(f"a: [{'[],' * 1000}]", "dense")
    with pytest.raises(BadInput, match="long: has more than 5,000 values"):
        parse_documents("- a long text\n" * 5001, "long")
