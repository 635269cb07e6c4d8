"""What a simulation gives back."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from muster.checker.history import save_history
from muster.experiments.results import text
from muster.experiments.results.files import job_table, write_text
from muster.experiments.scenario import runner
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.measuring import measure, run_json
from muster.inputs.documents import brief, nearest
from muster.tracing.chrome import chrome_json
from muster.tracing.spans import Trace
from muster_core.model.errors import BadInput
from muster_core.model.quantity import unit_of

if TYPE_CHECKING:
    import pandas

TableName = Literal["jobs", "usage", "spans"]
_Table = tuple[list[str], Iterable[list[Any]]]


class Result:
    """The figures and the verdict of one simulation."""

    def __init__(self, scenario: Scenario, played: runner.Result) -> None:
        self._played = played
        self._run = measure(scenario, played)

    @property
    def ok(self) -> bool:
        """Whether the checker found no violation, and every expectation was met."""
        return self._played.ok

    def to_dict(self) -> dict[str, Any]:
        """What `muster run --sim --json` prints."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(run_json(self._run, self._played)))
        return plain

    def rows(self, table: TableName = "jobs") -> list[dict[str, Any]]:
        """A table as plain data, which any data frame library takes."""
        columns, rows = self._table(table)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def to_frame(self, table: TableName = "jobs") -> "pandas.DataFrame":
        """The same table for pandas."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise ModuleNotFoundError("to_frame needs pandas: install it, or use rows()") from None
        columns, rows = self._table(table)
        frame = pandas.DataFrame(list(rows), columns=columns)
        return frame.astype({name: float for name in columns if name.endswith("_s")})

    def write_report(self, path: str | PathLike[str], *gangs: str) -> None:
        """The HTML report, with the trace of each of these gangs."""
        from muster.experiments.report import run_report  # matplotlib is slow to import

        if gangs and (missing := self._trace().missing(gangs)):
            raise BadInput(missing[0])
        write_text(Path(path), run_report(replace(self._run, traced_gangs=gangs)))

    def write_trace(self, path: str | PathLike[str]) -> None:
        """For Perfetto."""
        write_text(Path(path), chrome_json(self._trace()))

    def write_history(self, path: str | PathLike[str]) -> None:
        """For `muster check` and `muster explain --history`."""
        if not self._played.history:
            raise BadInput("this simulation kept no history: give its scenario `check: true`")
        save_history(Path(path), self._played.history)

    def __repr__(self) -> str:
        run = self._run
        lines = [f"{run.name}: {text.outcome(run).lower()}, {text.headline(run)}"]
        lines += [f"{label:<13}{fact}" for label, fact in text.facts(run)]
        for label, found in (("unmet", run.unmet), ("refused", self._played.refusals), ("note", run.notes)):
            lines += [f"{label:<13}{line}" for line in found]
        return "\n".join(lines)

    def _trace(self) -> Trace:
        if self._run.trace is None:
            raise BadInput("this simulation was not traced: run it with trace=True")
        return self._run.trace

    def _table(self, name: str) -> _Table:
        tables = {"jobs": lambda: job_table(self._run), "usage": self._usage, "spans": self._spans}
        if name not in tables:
            raise BadInput(f"there is no table {brief(name)}; {nearest(name, tables)}")
        return tables[name]()

    def _usage(self) -> _Table:
        series, unit = self._run.series, unit_of(self._run.results["usage"]["resource"])

        def rows() -> Iterator[list[Any]]:
            for index, one in enumerate(series.levels):
                amounts = (one.capacity, one.working, one.held, one.stranded, one.down)
                yield [index * series.step_s, *(amount / unit for amount in amounts), one.waiting]

        return ["time_s", "capacity", "used", "held_idle", "fragmented", "not_ready", "waiting_pods"], rows()

    def _spans(self) -> _Table:
        told = ["pod", "node", "result", "message", "unfinished"]
        rows = (
            [
                *(span.process, str(span.kind), span.gang),
                *(span.start_us / 1e6, span.end_us / 1e6, (span.end_us - span.start_us) / 1e6),
                *map(span.details.get, told),
            ]
            for span in self._trace().spans
        )
        return ["process", "kind", "gang", "start_s", "end_s", "took_s", *told], rows
