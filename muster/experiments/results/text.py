"""A run's figures in words and tables, which the terminal and the report share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from muster.experiments.results.goodput import PARTS
from muster.experiments.results.summary import WAIT_FIGURES, Run

_UNITS = ((172_800, 86_400, "d"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s"))


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def time_unit(seconds: float) -> tuple[float, str]:
    return next(((size, name) for least, size, name in _UNITS if seconds >= least), (0.001, "ms"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 5e-5:
        return "0"
    size, name = time_unit(seconds)
    return f"{number(seconds / size)} {name}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def rate(per_s: float | None) -> str:
    if per_s is None:
        return "-"
    return f"{number(per_s)}/s" if per_s >= 1 else f"{number(per_s * 3600)}/h"


def resource_word(resource: str) -> str:
    return "CPU" if resource == "cpu" else "GPU"


def headline(run: Run) -> str:
    kind = "virtual" if run.virtual else "real"
    return f"{duration(run.results['seconds'])} of {kind} time, seed {run.seed}"


def verdict(run: Run) -> str:
    if run.checker is None:
        return "not run"
    broken = ", ".join(f"{count} of {name}" for name, count in run.checker["broken"].items())
    return f"violations: {broken}" if broken else "no violations"


def outcome(run: Run) -> str:
    """In a word or two. Only a whole run that the checker has judged can pass."""
    if run.interrupted:
        return "Interrupted"
    if not run.ok:
        return "Failed"
    if not run.measured:
        return "Nothing measured"
    return "Not checked" if run.checker is None else "Passed"


def facts(run: Run) -> list[tuple[str, str]]:
    """A figure that the run gives no ground for is left out."""
    results = run.results
    usage, evictions, went = results["usage"], results["evictions"], results["time_went_pod_s"]
    word, waited_s = resource_word(usage["resource"]), sum(went.values())
    lines = {
        "jobs": [f"{count:,} {state}" for state, count in results["jobs"].items() if state != "started"],
        "throughput": [
            f"{counted(results['pods']['bound'], 'pod')} bound",
            *_known("{}", rate, results["throughput"]["pods_per_s"]),
        ],
        "time went": [
            f"{percent(seconds / waited_s)} {phase}"
            for phase, seconds in went.items()
            if seconds > waited_s / 2000
        ],
        f"{word} use": [
            *_known("{} over the run", percent, usage["utilisation"]),
            *_known("{} while jobs arrived", percent, usage["utilisation_while_arriving"]),
            *_known("{} of all were on nodes that were not ready", percent, usage["not_ready"] or None),
        ],
        "goodput": _goodput(results, word) if wastes_time(results) else [],
        "failures": _failures(results["failures"]) if "failures" in results else [],
        "idle room": [
            *_known("{} of it on partly used nodes", percent, usage["fragmentation"]),
            *_known(f"{{}} of all {word}s held for waiting pods", percent, usage["held_idle"]),
        ],
        "gang spread": [
            f"{percent(found['in_one'])} in one {level.rpartition('/')[2].removeprefix('topology-')}"
            f" (mean {number(found['mean_domains'])})"
            for level, found in results["topology"].items()
        ],
        "evictions": [
            f"{counted(evictions['pods'], 'pod')} ({evictions['wasted']:,} in vain)",
            counted(evictions["resubmits"], "resubmission"),
            f"{number(evictions['lost_resource_s'] / 3600)} {word}-hours lost",
        ],
        "cost": [
            f"{number(one['cost'])} for {number(one['node_hours'])} node-hours of {pool}"
            for pool, one in results.get("cost", {}).get("by_pool", {}).items()
        ],
        "checker": [verdict(run)],
    }
    return [(label, ", ".join(parts)) for label, parts in lines.items() if parts]


def _goodput(results: dict[str, Any], word: str) -> list[str]:
    usage = results["usage"]
    return [
        f"{percent(usage['goodput'])} of {number(results['held_time']['hours'])} {word}-hours held",
        *_known(f"{{}} of all {word} time", percent, usage["useful_utilisation"]),
    ]


def _failures(failures: dict[str, Any]) -> list[str]:
    return [counted(failures["outages"], "outage"), f"{failures['node_down_s'] / 86400:,.1f} node-days down"]


def wastes_time(results: dict[str, Any]) -> bool:
    """Whether the held time is worth splitting up."""
    goodput = results["usage"]["goodput"]
    return goodput is not None and (goodput < 0.9995 or "failures" in results)


def held_rows(results: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    rows = [("all jobs", results["held_time"])]
    for label, key in (("class", "by_class"), ("size", "by_size"), ("team", "by_team")):
        if len(results[key]) > 1:
            rows += [(f"{label} {name}", one["held_time"]) for name, one in results[key].items()]
    return [(label, one) for label, one in rows if one["hours"]]


def held_time(results: dict[str, Any]) -> Table:
    parts = [part for part in PARTS if part != "slowdown" or results["held_time"]["parts"][part]]
    rows = [
        [label, number(one["hours"]), *(percent(one["parts"][part] / one["hours"]) for part in parts)]
        for label, one in held_rows(results)
    ]
    hours = f"{resource_word(results['usage']['resource'])}-hours"
    return Table(["Held", hours, *map(str.capitalize, parts)], rows)


def teams(results: dict[str, Any]) -> Table:
    rows = [
        [
            name,
            number(one["quota"]),
            number(one["peak"]),
            percent(one["use_of_quota"]),
            number(one["borrowed_hours"]),
            percent(one["share"]),
            *(duration(one["job_wait_s"][key]) for key in ("mean", "p95")),
            f"{one['evicted_pods']:,}",
        ]
        for name, one in results["by_team"].items()
    ]
    header = ["Team", "Quota", "Peak", "Use of quota", "Hours borrowed", "Share"]
    return Table([*header, "Mean wait", "p95 wait", "Pods evicted"], rows)


def _known(template: str, show: Callable[[float], str], value: float | None) -> list[str]:
    return [] if value is None else [template.format(show(value))]


def waits(results: dict[str, Any]) -> Table:
    parts = [("all jobs", results["job_wait_s"]), ("all pods", results["pod_wait_s"])]
    if both := results.get("recorded_wait_s"):
        labels = {"recorded": "as recorded", "replayed": "those jobs, replayed"}
        parts += [(label, both[key] | {"count": both["count"]}) for key, label in labels.items()]
    for label, key in (("class", "by_class"), ("size", "by_size"), ("team", "by_team")):
        if len(results[key]) > 1:
            parts += [(f"{label} {name}", one["job_wait_s"]) for name, one in results[key].items()]
    rows = [
        [
            label,
            f"{one['count']:,}",
            *(duration(one[key]) for key in WAIT_FIGURES),
            str(one.get("never_started") or ""),
        ]
        for label, one in parts
    ]
    return Table(["Wait", "Started", *WAIT_FIGURES, "Never started"], rows)
