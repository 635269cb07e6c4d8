"""The sections that say what went wrong in a run: its verdict, its faults, and the gangs that they hurt."""

from muster.experiments.report.drawing import MAX_SHOWN_FAULTS
from muster.experiments.report.frame import Section
from muster.experiments.results import text
from muster.experiments.results.records import JobRecord
from muster.experiments.results.summary import Run

_MAX_SHORTFALLS = 20


def verdict(run: Run) -> Section:
    checker = run.checker or {}
    rows = [["Checker", text.verdict(run)]]
    rows += [[one["invariant"], one["message"]] for one in checker.get("violations", ())]
    rows += [["Not judged", note] for note in checker.get("notes", ())]
    rows += [["Unmet expectation", line] for line in run.unmet]
    steps = [run.settings, *run.settings.get("timeline", ())]
    if not (run.unmet or run.interrupted) and (count := sum(len(one.get("expect", ())) for one in steps)):
        rows.append(["Expectations", f"{count} of {count} met"])
    return Section(f"Verdict: {text.outcome(run).lower()}", table=text.Table([], rows), prose=True)


def faults(run: Run) -> Section:
    rows = [
        [
            str(number),
            fault["kind"],
            fault["target"],
            text.duration(fault["at_s"]),
            "never healed" if fault["until_s"] is None else text.duration(fault["until_s"]),
        ]
        for number, fault in enumerate(run.faults[:MAX_SHOWN_FAULTS], 1)
    ]
    return Section(
        "Faults",
        table=text.Table(["Number", "Fault", "Target", "From", "Until"], rows) if rows else None,
        note=f"The first {len(rows)} of {len(run.faults):,}." if len(rows) < len(run.faults) else "",
        prose=True,
    )


def shortfalls(run: Run) -> Section:
    end_s = run.results["seconds"]
    found = [(job, span[0], [*span, end_s][1]) for job in run.jobs for span in job.shortfalls]
    longest = sorted(found, key=lambda one: one[1] - one[2])[:_MAX_SHORTFALLS]
    rows = [
        [
            job.name,
            text.duration(from_s),
            _how_it_ended(job, from_s, until_s),
            text.duration(until_s - from_s),
        ]
        for job, from_s, until_s in sorted(longest, key=lambda one: one[1])
    ]
    note = "A pod counts as lost once it has ended, or the control plane has marked its node as not ready."
    return Section(
        "Running jobs that fell short of their minimum",
        table=text.Table(["Job", "From", "Then", "Short for"], rows) if rows else None,
        note=note + (f" These are the longest of {len(found):,}." if len(rows) < len(found) else ""),
        prose=True,
    )


def _how_it_ended(job: JobRecord, from_s: float, until_s: float) -> str:
    if [from_s] in job.shortfalls:
        return "still short at the end"
    stopped = any(span[1:] == [until_s] for span in job.runs)
    return f"{'stopped' if stopped else 'whole again'} at {text.duration(until_s)}"
