"""Judges a history from its raw manifests, with no code of the components that made it."""

from muster.checker.judge import check
from muster.checker.verdict import INVARIANTS, Verdict, Violation

__all__ = ["INVARIANTS", "Verdict", "Violation", "check"]
