"""A gang scheduler and a cluster to try it on. docs/python.md is the guide to the names here."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from muster.experiments.interactive.result import Result
    from muster.experiments.interactive.simulation import Simulation, simulate
    from muster_core.model.errors import BadInput

__all__ = ["BadInput", "Result", "Simulation", "simulate"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every command and every component imports this package, and few of them need these."""
        if name not in __all__:
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        from muster.experiments.interactive import simulation

        return getattr(simulation, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
