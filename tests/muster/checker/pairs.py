"""Pairs of histories: a right one, and with `broken` a wrong one that differs as little as possible."""

import pytest

from tests.muster.checker.script import Script

COVERED = set()  # the invariants that some pair breaks


def pair(invariant, **settings):
    """Makes a test of a function that writes either history. Only the broken one may be caught."""
    COVERED.add(invariant)

    def make_test(write):
        @pytest.mark.parametrize("broken", [False, True], ids=["right", "broken"])
        def test(broken):
            script = Script(**settings)
            write(script, broken)
            verdict = script.verdict()
            story = "\n".join(map(str, verdict.violations))
            assert set(verdict.broken) == ({invariant} if broken else set()), story

        return test

    return make_test
