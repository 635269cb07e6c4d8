"""What a verdict says, and that every invariant can be broken."""

from importlib import import_module
from pathlib import Path

from muster.checker import INVARIANTS
from tests.muster.checker.pairs import COVERED
from tests.muster.checker.script import Script
from tests.support import node, pod


def test_every_invariant_has_a_broken_history():
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"tests.muster.checker.{path.stem}")
    assert set(INVARIANTS) == COVERED


def test_a_violation_tells_the_story_of_its_objects():
    script = Script()
    script.create(node("n0"), pod("a"), pod("b"), pod("bystander"))
    script.bind({"a": "n0"})
    script.wait(2)
    script.bind({"b": "n0"})
    assert str(script.verdict().violations[0]).splitlines() == [
        "room: pod default/b was bound to node n0, whose pods now request 2 of 1 nvidia.com/gpu"
        " (version 6, at 2.000s)",
        "      0.000s  v1  node n0: create [client]",
        "      0.000s  v2  pod default/a: created [client]",
        "      0.000s  v3  pod default/b: created [client]",
        "      0.000s  v5  pod default/a: bound to n0 [scheduler-0/a]",
        "      2.000s  v6  pod default/b: bound to n0 [scheduler-0/a]",
    ]
